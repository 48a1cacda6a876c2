"""The model's work on an unfinished file, kept so that a rerun need not do it again.

A journal is a folder of segments that never change. Each holds the outcome of about a second's
batches, with each batch's number and a hash of its texts. A damaged segment is ignored.
"""

import io
import json
import re
import threading
import time
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from scorer.compute.arrays import Array, byte_ranges, codes_of
from scorer.jobs.counts import Counts, ModelCounts
from scorer.model.tasks.task import Outcome
from scorer.storage.places import Place

SEGMENT_SECONDS = 1.0


class ScoredBatch(NamedTuple):
    texts: str  # This is their hash.
    outcomes: list[Outcome]  # There is one for each of the scorer's members.
    counts: Counts


def hash_texts(columns: Sequence[pa.Array]) -> str:
    digest = xxhash.xxh3_128()
    for column in columns:
        if pa.types.is_dictionary(column.type):  # The fingerprint covers the joined file's texts.
            digest.update(codes_of(column).data)
        elif len(column):
            data, starts, stops = byte_ranges(column)
            digest.update((stops - starts).data)
            digest.update(data[starts[0] : stops[-1]].data)
    return digest.hexdigest()


class Journal:
    """Batches are numbered from 0. The same file is always cut into the same batches."""

    def __init__(
        self, folder: Place | None, fingerprint: str, inputs: Sequence[Place] = ()
    ) -> None:
        """The segments get no wider permissions than `inputs`."""
        self._folder = folder
        self._fingerprint = fingerprint
        self._inputs = inputs
        self._is_on_disk = bool(folder and folder.is_folder())
        self._segments: list[tuple[range, str]] = []
        for name in folder.files() if folder and self._is_on_disk else []:
            if span := re.fullmatch(rf"{fingerprint}-(\d+)-(\d+)\.npz", name):
                self._segments.append((range(int(span[1]), int(span[2]) + 1), name))
        self._segments.sort(key=lambda segment: segment[0].start)
        self._pending: dict[int, ScoredBatch] = {}
        self._flushed = time.monotonic()
        self._writer: ThreadPoolExecutor | None = None
        self._writing: Future[None] | None = None
        self._loading = threading.Lock()
        self._load = lru_cache(maxsize=2)(self._read) if self._segments else self._read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._writer:
            self._writer.shutdown()
        if failure:
            with suppress(OSError):
                self._write(self._pending)
        elif self._folder and self._is_on_disk:
            self._folder.delete()

    def find(self, batch: int, texts: str) -> ScoredBatch | None:
        after = bisect_right(self._segments, batch, key=lambda segment: segment[0].start)
        if not after or batch not in self._segments[after - 1][0]:
            return None
        with self._loading:
            scored = self._load(self._segments[after - 1][1]).get(batch)
        return scored if scored and scored.texts == texts else None

    def add(self, batch: int, scored: ScoredBatch) -> None:
        self._pending[batch] = scored
        if time.monotonic() - self._flushed >= SEGMENT_SECONDS:
            if self._writing:
                self._writing.result()
            batches = self._pending
            self._pending = {}
            self._flushed = time.monotonic()
            # A segment waits for the disk, so it is written beside the run and not in its way.
            self._writer = self._writer or ThreadPoolExecutor(1)
            self._writing = self._writer.submit(self._write, batches)

    def _write(self, batches: dict[int, ScoredBatch]) -> None:
        if not (batches and self._folder):
            return
        index = [(batch, scored.texts, scored.counts.models) for batch, scored in batches.items()]
        arrays: dict[str, Any] = {"index": np.array(json.dumps(index).encode())}
        by_member = zip(*(scored.outcomes for scored in batches.values()), strict=True)
        for member, outcomes in enumerate(by_member):
            for key in outcomes[0]:
                arrays[f"{member}-{key}"] = np.concatenate([outcome[key] for outcome in outcomes])
        name = f"{self._fingerprint}-{min(batches)}-{max(batches)}.npz"
        if not self._folder.is_folder():
            self._folder.delete()  # A file of this name is damaged state.
        self._is_on_disk = True
        with (self._folder / name).published(self._inputs) as file:
            np.savez(file, **arrays)

    def _read(self, name: str) -> dict[int, ScoredBatch]:
        assert self._folder
        try:
            with (self._folder / name).open() as file:
                return _unpacked(dict(np.load(io.BytesIO(file.read()))))
        except Exception:  # Whatever the damage, scoring these rows again repairs it.
            return {}


def _unpacked(arrays: dict[str, Array]) -> dict[int, ScoredBatch]:
    """Cut a segment's arrays back into its batches."""
    batches = {}
    start = 0
    for batch, texts, models in json.loads(arrays.pop("index").item()):
        counts = Counts([ModelCounts(*numbers) for numbers in models])
        outcomes: list[Outcome] = [{} for _ in models]
        for name, values in arrays.items():
            member, _, key = name.partition("-")
            outcomes[int(member)][key] = values[start : start + counts.rows]
        batches[batch] = ScoredBatch(texts, outcomes, counts)
        start += counts.rows
    return batches
