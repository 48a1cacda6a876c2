"""The model's work on an unfinished file, kept so that a rerun need not do it again.

A journal is a folder of segments that never change. Each holds the outcome of about a second's
batches, with each batch's number and a hash of its texts. A damaged segment is ignored.
"""

import io
import json
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from scorer.compute.arrays import byte_ranges, codes_of, offsets_of
from scorer.jobs.counts import Counts
from scorer.model.decision import Outcome
from scorer.storage.places import Place

SEGMENT_SECONDS = 1.0


class Record(NamedTuple):
    texts: str  # their hash
    outcome: Outcome
    counts: Counts


def hash_texts(columns: Sequence[pa.Array]) -> str:
    digest = xxhash.xxh3_128()
    for column in columns:
        if pa.types.is_dictionary(column.type):  # of a joined file, which the fingerprint covers
            digest.update(codes_of(column).data)
        elif len(column):
            data, starts, stops = byte_ranges(column)
            digest.update((stops - starts).data)
            digest.update(data[starts[0] : stops[-1]].data)
    return digest.hexdigest()


class Journal:
    """Batches are numbered from 0. The same file is always cut into the same batches."""

    def __init__(self, folder: Place | None, fingerprint: str) -> None:
        self._folder, self._fingerprint = folder, fingerprint
        self._segments: dict[int, str] = {}
        for name in folder.files() if folder and folder.is_folder() else []:
            if name.startswith(fingerprint):
                first, last = map(int, name.removesuffix(".npz").split("-")[1:])
                self._segments |= dict.fromkeys(range(first, last + 1), name)
        self._pending: dict[int, Record] = {}
        self._flushed = time.monotonic()
        # A segment waits for the disk, so it is written beside the run and not in its way.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._loading, self._load = threading.Lock(), lru_cache(maxsize=2)(self._read)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._writer.shutdown()
        if failure:
            with suppress(OSError):
                self._write(self._pending)
        elif self._folder:
            self._folder.delete()

    def find(self, batch: int, texts: str) -> Record | None:
        if batch not in self._segments:
            return None
        with self._loading:
            record = self._load(self._segments[batch]).get(batch)
        return record if record and record.texts == texts else None

    def add(self, batch: int, record: Record) -> None:
        self._pending[batch] = record
        if time.monotonic() - self._flushed >= SEGMENT_SECONDS:
            if self._writing:
                self._writing.result()
            records, self._pending, self._flushed = self._pending, {}, time.monotonic()
            self._writing = self._writer.submit(self._write, records)

    def _write(self, records: dict[int, Record]) -> None:
        if not (records and self._folder):
            return
        index = [(batch, record.texts, record.counts) for batch, record in records.items()]
        columns = zip(*(record.outcome for record in records.values()), strict=True)
        name = f"{self._fingerprint}-{min(records)}-{max(records)}.npz"
        with (self._folder / name).published() as file:
            np.savez(file, np.array(json.dumps(index).encode()), *map(np.concatenate, columns))

    def _read(self, name: str) -> dict[int, Record]:
        assert self._folder
        try:
            with (self._folder / name).open() as file:
                index, *columns = np.load(io.BytesIO(file.read())).values()
            whole = Outcome(*columns)
            entries = [(n, texts, Counts(*counts)) for n, texts, counts in json.loads(index.item())]
        except Exception:  # whatever the damage, scoring these rows again repairs it
            return {}
        bounds = offsets_of(np.array([counts.rows for _, _, counts in entries]))
        return {
            batch: Record(texts, Outcome(*(c[bounds[k] : bounds[k + 1]] for c in whole)), counts)
            for k, (batch, texts, counts) in enumerate(entries)
        }
