"""The rate of `score run` on the start of a file, and where its time goes."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.jobs.stream import score_stream
from scorer.model.decision import Scores
from scorer.model.engine import Engine
from scorer.model.file import ModelFile
from scorer.model.loaded import Model
from scorer.storage.places import Place
from scorer.tables.dataset import largest_source
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import Chunk
from scorer.text.inputs import Inputs

T = TypeVar("T")


class Job:
    """Scores a file as a run does, into a scratch file of the same format."""

    def __init__(self, source: Place, options: Options, rows: int) -> None:
        """`rows` is about as many as one measurement has time for."""
        self.source = largest_source(str(source), options)
        self.options, self.join = options, open_join(options)
        self._rows, self._clock = rows, _Clock()

    def rate(self, model: Model, seconds: float) -> float:
        """Return the rows per second. A short file is scored several times."""
        started, rows = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            rows += self._score(model, started + seconds)
        return rows / (time.perf_counter() - started)

    def stages(self, file: ModelFile, device: str, seconds: float) -> dict[str, float]:
        """Return each stage's microseconds for a row, on one thread."""
        clock = self._clock = _Clock()

        class TimedEngine(Engine):
            def encode(self, columns: list[pa.Array]) -> Inputs:
                return clock.timed("tokenize", super().encode, columns)

            def infer(self, inputs: Inputs) -> Scores:
                return clock.timed("model", super().infer, inputs)

        class TimedModel(Model):
            engine_type = TimedEngine

        model = TimedModel(file, device, 1)
        clock.clear()  # of the warm-up
        started = time.perf_counter()
        rows = self.rate(model, seconds) * (total := time.perf_counter() - started)
        spent = {name: clock[name] for name in ("read", "tokenize", "model")}
        spent["write"] = total - sum(spent.values())
        return {name: 1e6 * taken / rows for name, taken in spent.items()}

    def _score(self, model: Model, stop: float) -> int:
        options, counts, clock, most = self.options, [0], self._clock, self._rows // model.threads

        class Hurried(JoinedReader):
            def chunks(self, wanted: pa.Schema, size: int, rows: int) -> Iterator[Chunk]:
                """Stop the reading, so that the batches in hand are finished and counted."""
                source = super().chunks(wanted, size, min(rows, most + 1))
                while chunk := clock.timed("read", next, source, None):
                    yield partial(clock.timed, "read", chunk)
                    if time.perf_counter() > stop:
                        raise _TimeIsUp

        with (
            open_reader(self.source, options, options.text or model.manifest.columns) as reader,
            tempfile.TemporaryFile() as file,
            Journal(None, "") as journal,
            suppress(_TimeIsUp),
        ):
            view, target = Hurried(reader, self.join), (file, self.source.output_name)
            score_stream(
                view, model, options, journal, target, model.threads, lambda _, n: counts.append(n)
            )
        return counts[-1]


class _TimeIsUp(Exception):
    pass


class _Clock(defaultdict[str, float]):
    def __init__(self) -> None:
        super().__init__(float)

    def timed(self, stage: str, work: Callable[..., T], *arguments: Any) -> T:
        started = time.perf_counter()
        result = work(*arguments)
        self[stage] += time.perf_counter() - started
        return result
