"""The rate of `score run` on the start of a file, and where its time goes."""

import tempfile
import time

from scorer.jobs.batches import Pace, Streamed
from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.stream import expected_columns, score_stream
from scorer.model.loaded import Model
from scorer.storage.places import Place
from scorer.tables.dataset import largest_source
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join


class Job:
    """Scores a file as a run does, into a scratch file of the same format."""

    def __init__(self, source: Place, options: Options, rows: int) -> None:
        """`rows` is about as many as one measurement has time for."""
        self.source = largest_source(str(source))
        self.options, self.join = options, open_join(options.reading)
        self._rows = rows

    def rate(self, model: Model, seconds: float) -> float:
        """Return the rows per second."""
        passes, taken = self._score_for(model, model.threads, seconds)
        return sum(done.counts.rows for done in passes) / taken

    def stages(self, model: Model, seconds: float) -> dict[str, float]:
        """Return each stage's microseconds for a row, on one thread. Writing gets what is left."""
        passes, taken = self._score_for(Model(model.scorer, model.settings[0], 1), 1, seconds)
        rows = sum(done.counts.rows for done in passes)
        spent = {
            stage: sum(done.stage_seconds[stage] for done in passes)
            for stage in ("read", "tokenize", "model")
        }
        spent["write"] = taken - sum(spent.values())
        return {stage: 1e6 * part / rows for stage, part in spent.items()}

    def serial_shares(self, model: Model, seconds: float) -> dict[str, float]:
        """Return the shares of the process's CPU time that only one thread at a time can spend.

        That is cutting the input into batches, and all that the thread which orders them does.
        With a single thread that one would do everything, so there are at least two.
        """
        process_started, thread_started = time.process_time(), time.thread_time()
        passes, _ = self._score_for(model, max(2, model.threads), seconds)
        ordering = time.thread_time() - thread_started
        total = time.process_time() - process_started
        cutting = sum(done.drawing_seconds for done in passes)
        return {"cutting": cutting / total, "ordering": ordering / total}

    def _score_for(
        self, model: Model, threads: int, seconds: float
    ) -> tuple[list[Streamed], float]:
        """Return each pass over the file, which is repeated if it is short, and their time."""
        started = time.perf_counter()
        pace = Pace(threads, batch_rows=self._rows // threads + 1, deadline=started + seconds)
        passes = [self._score(model, pace)]
        while time.perf_counter() < pace.deadline:
            passes.append(self._score(model, pace))
        return passes, time.perf_counter() - started

    def _score(self, model: Model, pace: Pace) -> Streamed:
        options = self.options
        expected = expected_columns(model.scorer, options)
        with (
            open_reader(self.source, options.reading, expected) as reader,
            tempfile.TemporaryFile() as file,
            Journal(None, "") as journal,
        ):
            view, target = JoinedReader(reader, self.join), (file, self.source.output_name)
            return score_stream(view, model, options, journal, target, pace)
