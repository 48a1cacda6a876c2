"""What the files of one data set know of each other. Nothing is read until it is asked for."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from threading import RLock
from typing import Any, NamedTuple

from scorer.errors import ScoreError
from scorer.tables.formats import open_file
from scorer.tables.kinds import Survey
from scorer.tables.reader import EmptyFile, Request
from scorer.tables.source import Source


class _Surveyed(NamedTuple):
    survey: Survey
    # Each file's signature when it was read, or why it could not be, by its address.
    outcomes: dict[str, list[int | str] | Exception | None]


class Siblings:
    """It serves one job, whose files are all opened with the same options and columns."""

    def __init__(self, sources: Sequence[Source], token: str | None = None) -> None:
        self._sources = sources
        self._token = token or uuid.uuid4().hex
        self._lock = RLock()
        self._surveys: dict[frozenset[str] | None, _Surveyed] = {}
        self._examples: dict[str, Source | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets a copy with each file, and must survey them only once."""
        return _in_this_process, ([source.portable() for source in self._sources], self._token)

    def survey(self, request: Request, only: frozenset[str] | None) -> Survey:
        """Find the kinds of value that some columns, or all, hold in any of the files."""
        with self._lock:
            if only not in self._surveys:
                self._surveys[only] = self._surveys.get(None) or self._survey(request, only)
            survey, outcomes = self._surveys[only]
        place = request.source.place
        outcome = outcomes[place.address]
        if isinstance(outcome, Exception):
            raise outcome
        if outcome != place.signature():
            raise ScoreError(f"{place} changed while it was read; run this again.")
        return survey

    def example(self, request: Request) -> Source | None:
        """Find a file that has columns, and if possible the format of the one in `request`."""
        form = request.source.name.format
        with self._lock:
            if form not in self._examples:
                self._examples[form] = next(self._readable(request, form), None)
            return self._examples[form]

    def _readable(self, request: Request, form: str) -> Iterator[Source]:
        for source in sorted(self._sources, key=lambda source: source.name.format != form):
            try:
                open_file(self._request_for(source, request)).close()
            except Exception:  # The file reports its fault in its own turn.
                continue
            yield source

    def _survey(self, request: Request, only: frozenset[str] | None) -> _Surveyed:
        total = Survey({})
        outcomes: dict[str, list[int | str] | Exception | None] = {}
        for source in self._sources:
            address = source.place.address
            try:
                outcomes[address] = source.place.signature()
                with open_file(self._request_for(source, request)) as reader:
                    found = reader.survey(only)
            except EmptyFile:
                continue
            except Exception as error:
                outcomes[address] = error
                continue
            total = total.add(found, "The input")
        return _Surveyed(total, outcomes)

    def _request_for(self, source: Source, request: Request) -> Request:
        return Request(replace(source, siblings=self), request.reading, request.expected, {}, True)


_latest: dict[str, Siblings] = {}


def _in_this_process(sources: Sequence[Source], token: str) -> Siblings:
    if token not in _latest:
        _latest.clear()
        _latest[token] = Siblings(sources, token)
    return _latest[token]
