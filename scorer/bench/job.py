"""The rate of `score run` on the start of a file, and where its time goes."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.output_columns import expected_columns
from scorer.jobs.pipeline import Pipeline
from scorer.model.loaded import Model
from scorer.storage.places import Place
from scorer.tables.dataset import largest_source
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import Chunk, Reader

if TYPE_CHECKING:
    from scorer.tables.join import Join


class _TimeIsUp(Exception):
    """Stops a pass over the file. The pipeline finishes the earlier batches first."""


class _TimedReader(JoinedReader):
    """Stops at a deadline, and adds up the CPU time that cutting the file into batches takes."""

    def __init__(self, reader: Reader, join: "Join | None", rows: int, deadline: float) -> None:
        super().__init__(reader, join)
        self._batch_rows = rows
        self._deadline = deadline
        self.cutting_seconds = 0.0

    def chunks(self, wanted: pa.Schema, size: int, rows: int) -> Iterator[Chunk]:
        chunks = super().chunks(wanted, size, min(rows, self._batch_rows))
        while True:
            started = time.thread_time()
            chunk = next(chunks, None)
            self.cutting_seconds += time.thread_time() - started
            if chunk is None:
                return
            yield chunk
            if time.perf_counter() > self._deadline:
                raise _TimeIsUp


class _Pass(NamedTuple):
    """The totals of one pass over the file."""

    rows: int
    stage_seconds: dict[str, float]
    cutting_seconds: float


class FileBenchmark:
    """Scores a file as a run does, into a scratch file of the same format."""

    def __init__(self, source: Place, options: Options, rows: int) -> None:
        """`rows` is about as many as one measurement has time for."""
        self.source = largest_source(str(source))
        self.options, self.join = options, open_join(options.reading)
        self._rows = rows

    def rate(self, model: Model, seconds: float) -> float:
        """Return the rows per second."""
        passes, taken = self._score_for(model, model.threads, seconds)
        return sum(done.rows for done in passes) / taken

    def stages(self, model: Model, seconds: float) -> dict[str, float]:
        """Return each stage's microseconds for a row, on one thread. Writing gets what is left."""
        passes, taken = self._score_for(Model(model.scorer, model.settings[0], 1), 1, seconds)
        rows = sum(done.rows for done in passes)
        spent = {
            stage: sum(done.stage_seconds[stage] for done in passes)
            for stage in ("read", "tokenize", "model")
        }
        spent["write"] = taken - sum(spent.values())
        return {stage: 1e6 * part / rows for stage, part in spent.items()}

    def serial_shares(self, model: Model, seconds: float) -> dict[str, float]:
        """Return the shares of the process's CPU time that only one thread at a time can spend.

        `cutting` finds where each batch ends. `ordering` is the work of the calling thread, which
        writes the batches in order. A lone thread would do everything, so at least two are used.

        By Amdahl's law, with a total share s, n cores are at most 1 / (s + (1 - s) / n) times as
        fast as one. That leaves out the GIL, and file systems that take a file's writes in turn.
        """
        process_started, thread_started = time.process_time(), time.thread_time()
        passes, _ = self._score_for(model, max(2, model.threads), seconds)
        ordering = time.thread_time() - thread_started
        total = time.process_time() - process_started
        cutting = sum(done.cutting_seconds for done in passes)
        return {"cutting": cutting / total, "ordering": ordering / total}

    def _score_for(self, model: Model, threads: int, seconds: float) -> tuple[list[_Pass], float]:
        """Return each pass over the file, which is repeated if it is short, and their time."""
        started = time.perf_counter()
        deadline = started + seconds
        passes = [self._score(model, threads, deadline)]
        while time.perf_counter() < deadline:
            passes.append(self._score(model, threads, deadline))
        return passes, time.perf_counter() - started

    def _score(self, model: Model, threads: int, deadline: float) -> _Pass:
        options = self.options
        expected = expected_columns(model.scorer, options)
        with (
            open_reader(self.source, options.reading, expected) as file_reader,
            tempfile.TemporaryFile() as file,
            Journal(None, "") as journal,
        ):
            reader = _TimedReader(file_reader, self.join, self._rows // threads + 1, deadline)
            pipeline = Pipeline(reader, model, options, journal, threads)
            with suppress(_TimeIsUp), pipeline.sink(file, self.source.output_name) as sink:
                pipeline.run([sink])
        return _Pass(pipeline.counts.rows, pipeline.timer.seconds, reader.cutting_seconds)
