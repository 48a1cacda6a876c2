"""The predictions for an unfinished file, saved so that a rerun need not make them again.

A journal is a folder of segments that never change. Each holds the outcome of a range of rows,
about a second's work, and is named for that range. So it does not matter how a rerun cuts the file
into batches, and several processes can fill one journal with different ranges.
"""

import io
import json
import re
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np

from scorer.jobs.counts import Counts, ModelCounts
from scorer.model.tasks.task import Outcome
from scorer.storage.places import Place

SEGMENT_SECONDS = 1.0
SEGMENT_BYTES = 2**23  # A segment ends early at this size, since it is copied as it is written.
CACHED_SEGMENTS = 2  # Threads work on neighbouring batches, which seldom span more segments.


class ScoredRows(NamedTuple):
    """The predictions for some consecutive rows."""

    outcomes: list[Outcome]  # There is one for each of the scorer's members.
    counts: Counts

    @staticmethod
    def join(parts: Sequence["ScoredRows"]) -> "ScoredRows":
        if len(parts) == 1:
            return parts[0]
        outcomes = [
            {key: np.concatenate([outcome[key] for outcome in own]) for key in own[0]}
            for own in zip(*(part.outcomes for part in parts), strict=True)
        ]
        return ScoredRows(outcomes, Counts.total([part.counts for part in parts]))

    def cut(self, start: int, stop: int) -> "ScoredRows":
        """Return a slice. Counts cannot be split, so the slice that starts at 0 gets them all."""
        outcomes = [
            {key: values[start:stop] for key, values in outcome.items()}
            for outcome in self.outcomes
        ]
        return ScoredRows(outcomes, Counts() if start else self.counts)


class Journal:
    """Rows are numbered from 0, as in the output."""

    def __init__(self, folder: Place | None, key: str, inputs: Sequence[Place] = ()) -> None:
        """`key` is a hash of everything that affects a row's result, such as the input's signature.

        The segments get no wider permissions than `inputs`.
        """
        self._folder = folder
        self._key = key
        self._inputs = inputs
        self._is_on_disk = bool(folder and folder.is_folder())
        self._segments = _segments_in(folder.files(), key) if folder and self._is_on_disk else []
        self._loading = threading.Lock()
        self._cached: dict[range, ScoredRows] = {}
        self._is_intact: dict[range, bool] = {}
        self._pending: list[ScoredRows] = []
        self._pending_rows = range(0)
        self._pending_bytes = 0
        self._flushed = time.monotonic()
        self._writer: ThreadPoolExecutor | None = None
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._writer:
            self._writer.shutdown()
        if failure:
            with suppress(OSError):
                self._write(self._pending_rows, self._pending)

    @property
    def has_rows(self) -> bool:
        return bool(self._segments)

    def find(self, rows: range) -> Iterator[tuple[int, ScoredRows | None]]:
        """Cut some rows into runs. Yield each one's length, and its saved predictions or None."""
        at = rows.start
        first = bisect_right(self._segments, at, key=lambda segment: segment.stop)
        for segment in self._segments[first:]:
            if segment.start >= rows.stop:
                break
            scored = self._load(segment)
            if scored is None:
                continue
            start, stop = max(at, segment.start), min(rows.stop, segment.stop)
            if start > at:
                yield start - at, None
            yield stop - start, scored.cut(start - segment.start, stop - segment.start)
            at = stop
        if at < rows.stop:
            yield rows.stop - at, None

    def add(self, start: int, scored: ScoredRows) -> None:
        """Add the predictions for the rows from `start`. One thread adds them, in order."""
        if start != self._pending_rows.stop:
            self._flush()
        first = self._pending_rows.start if self._pending else start
        self._pending_rows = range(first, start + scored.counts.rows)
        self._pending.append(scored)
        self._pending_bytes += sum(a.nbytes for own in scored.outcomes for a in own.values())
        is_due = time.monotonic() - self._flushed >= SEGMENT_SECONDS
        if is_due or self._pending_bytes >= SEGMENT_BYTES:
            self._flush()

    def save(self) -> None:
        """Put every row on the disk, for another process to find."""
        self._flush()
        if self._writing:
            self._writing.result()

    def delete(self) -> None:
        self._pending = []
        if self._writer:
            self._writer.shutdown()
        if self._folder and self._is_on_disk:
            self._folder.delete()

    def _flush(self) -> None:
        if not self._pending:
            return
        if self._writing:
            self._writing.result()
        parts = self._pending
        self._pending = []
        self._pending_bytes = 0
        self._flushed = time.monotonic()
        # Another thread writes the segment, so that scoring does not wait for the disk.
        self._writer = self._writer or ThreadPoolExecutor(1)
        self._writing = self._writer.submit(self._write, self._pending_rows, parts)

    def _place_of(self, rows: range) -> Place:
        assert self._folder
        return self._folder / f"{self._key}-{rows.start}-{rows.stop}.npz"

    def _write(self, rows: range, parts: list[ScoredRows]) -> None:
        if not (parts and self._folder):
            return
        scored = ScoredRows.join(parts)
        arrays: dict[str, Any] = {"counts": np.array(json.dumps(scored.counts.models).encode())}
        for member, outcome in enumerate(scored.outcomes):
            arrays |= {f"{member}-{key}": values for key, values in outcome.items()}
        if self._folder.signature() and not self._folder.is_folder():
            self._folder.delete()  # A file has taken the name of the journal's folder.
        self._is_on_disk = True
        with self._place_of(rows).published(self._inputs) as file:
            np.savez(file, **arrays)

    def _load(self, segment: range) -> ScoredRows | None:
        """Read a segment, or delete it and return None if it is damaged.

        If it was intact earlier in this run, damage is an error: its counts may be in the totals
        already, so scoring its other rows again would count them twice.
        """
        with self._loading:
            if segment in self._cached or self._is_intact.get(segment) is False:
                return self._cached.get(segment)
            try:
                scored = _read(self._place_of(segment), len(segment))
            except Exception:  # Whatever the damage, scoring these rows again repairs it.
                if self._is_intact.setdefault(segment, False):
                    raise
                self._place_of(segment).delete()
                return None
            self._is_intact[segment] = True
            if len(self._cached) == CACHED_SEGMENTS:
                del self._cached[next(iter(self._cached))]
            self._cached[segment] = scored
            return scored


def _segments_in(names: list[str], key: str) -> list[range]:
    """List the segments in order. Of two that overlap, as after two runs at once, one is kept."""
    matches = (re.fullmatch(rf"{key}-(\d+)-(\d+)\.npz", name) for name in names)
    segments: list[range] = []
    for start, stop in sorted((int(match[1]), int(match[2])) for match in matches if match):
        if start < stop and (not segments or start >= segments[-1].stop):
            segments.append(range(start, stop))
    return segments


def _read(place: Place, rows: int) -> ScoredRows:
    with place.open() as file:
        arrays = dict(np.load(io.BytesIO(file.read())))
    counts = Counts([ModelCounts(*numbers) for numbers in json.loads(arrays.pop("counts").item())])
    if counts.rows != rows or any(len(values) != rows for values in arrays.values()):
        raise ValueError("The segment does not hold the rows that it is named for.")
    outcomes: list[Outcome] = [{} for _ in counts.models]
    for name, values in arrays.items():
        member, _, key = name.partition("-")
        outcomes[int(member)][key] = values
    return ScoredRows(outcomes, counts)
