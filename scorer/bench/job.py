"""The rate of `score run` on the start of a file, and where its time goes."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.stream import score_stream
from scorer.model import Model
from scorer.places import Place
from scorer.tables.extensions import parse_name
from scorer.tables.formats import open_reader
from scorer.tables.reader import Chunk
from scorer.tables.view import View, open_join

T = TypeVar("T")


class _TimeIsUp(Exception):
    pass


class Job:
    """Scores a file as a run does, into a scratch file of the same format."""

    def __init__(self, source: Place, options: Options) -> None:
        self.source, self.options, self.join = source, options, open_join(options)
        self._spent: dict[str, float] = defaultdict(float)

    def rate(self, model: Model, seconds: float) -> float:
        """Return the rows per second. A short file is scored several times."""
        started, rows = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            rows += self._score(model, started + seconds)
        return rows / (time.perf_counter() - started)

    def stages(self, model: Model, seconds: float) -> dict[str, float]:
        """Return each stage's microseconds for a row. The model must have one thread."""
        self._spent.clear()
        for engine in (part.engine for part in (model, model.second) if part):
            timed = {"encode": partial(self._timed, "tokenize", engine.encode)}
            vars(engine).update(timed, infer=partial(self._timed, "model", engine.infer))
        started = time.perf_counter()
        rows = self.rate(model, seconds) * (total := time.perf_counter() - started)
        spent = {name: self._spent[name] for name in ("read", "tokenize", "model")}
        spent["write"] = total - sum(spent.values())
        return {name: 1e6 * taken / rows for name, taken in spent.items()}

    def _score(self, model: Model, stop: float) -> int:
        options, counts = self.options, [0]
        with (
            open_reader(self.source, options, options.text or model.manifest.columns) as reader,
            tempfile.TemporaryFile() as file,
            Journal(None, "") as journal,
            suppress(_TimeIsUp),
        ):
            vars(reader)["chunks"] = partial(self._chunks_until, stop, reader.chunks)
            view, target = View(reader, self.join), (file, parse_name(self.source.name))
            score_stream(
                view,
                model,
                options,
                journal,
                target,
                model.threads,
                lambda _, rows: counts.append(rows),
            )
        return counts[-1]

    def _chunks_until(
        self, stop: float, chunks: Callable[..., Iterator[Chunk]], *arguments: Any
    ) -> Iterator[Chunk]:
        """Stop the reading, so that the batches in hand are finished and counted."""
        source = chunks(*arguments)
        while chunk := self._timed("read", next, source, None):
            yield partial(self._timed, "read", chunk)
            if time.perf_counter() > stop:
                raise _TimeIsUp

    def _timed(self, stage: str, work: Callable[..., T], *arguments: Any) -> T:
        started = time.perf_counter()
        result = work(*arguments)
        self._spent[stage] += time.perf_counter() - started
        return result
