"""A loaded model: text in, probabilities out."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, from_strings
from scorer.batching import SLICE_BYTES, Inputs, slices
from scorer.decision import Decision, Scores
from scorer.errors import ScoreError, UsageError
from scorer.inmemory import text_columns
from scorer.modelfile import ModelFile, open_model, parse_model
from scorer.overlap import ordered_map, usable_cores
from scorer.runtime import Session, open_session
from scorer.tables.reader import BATCH_BYTES

R = TypeVar("R")

PARITY = 1e-5
GPU_BATCH_FACTOR = 32


class Model:
    """A model file, ready to score. It can be pickled, and shared between threads."""

    def __init__(self, file: ModelFile, device: str = "auto", threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UsageError(f"--threads must be 1 or more, not {threads}.")
        self.file, self.manifest = file, file.manifest
        self._asked = device, threads
        self.threads = threads or usable_cores()
        self._session = open_session(file.content, device, self.manifest.prefers_gpu, self._probe)

    @classmethod
    def _restore(cls, name: str, content: bytes, device: str, threads: int | None) -> Self:
        return cls(parse_model(name, content), device, threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restore, (self.file.name, self.file.content, *self._asked)

    def __repr__(self) -> str:
        return f"<scorer.Model {self.file.name} on {self.device}>"

    @property
    def device(self) -> str:
        return self._session.device

    @property
    def labels(self) -> list[Any]:
        return list(self.manifest.labels.values)

    def score(self, data: Any, text: str | Sequence[str] = (), **decision: Any) -> pa.Table:
        """Score a list of str, or pandas or Arrow data, and return a row of results for each row.

        `text` names a table's text column. The other keywords are `probabilities`, `thresholds`,
        `min_confidence` and `prefix`.
        """
        chosen = Decision(**decision)

        def work(part: list[pa.Array]) -> pa.Table:
            return chosen.table(self.scores(part), self.manifest.labels)[0]

        columns = text_columns(data, [text] if isinstance(text, str) else text, self.manifest)
        return pa.concat_tables(self.map_parts(work, columns))

    def map_parts(self, work: Callable[[list[pa.Array]], R], columns: list[pa.Array]) -> list[R]:
        """Share out runs of rows among the model's threads."""
        parts = list(slices(columns, BATCH_BYTES))
        return list(ordered_map(work, parts, min(self.threads, len(parts))))

    def scores(self, columns: list[pa.Array]) -> Scores:
        """Score Arrow string arrays, one for each of the model's columns, on the calling thread."""
        size = SLICE_BYTES * (1 if self.device == "cpu" else GPU_BATCH_FACTOR)
        parts = [
            self._run(self._session, Inputs(self.manifest.streams, part))
            for part in slices(columns, size)
        ]
        return Scores.join(parts)

    def _run(self, session: Session, inputs: Inputs) -> Scores:
        probabilities = np.zeros((len(inputs), len(self.manifest.labels)), np.float32)
        budget = self.manifest.batch_ids * (1 if session.device == "cpu" else GPU_BATCH_FACTOR)
        for rows in inputs.batches((~inputs.blank).nonzero()[0], budget):
            probabilities[rows] = _run_in_halves(session, inputs, rows)
        return Scores(probabilities, inputs.blank, inputs.cut)

    def _probe(self, session: Session) -> None:
        """Warm a session up on the file's invented texts. On a CPU, check the results too."""
        probes = self.manifest.probes
        inputs = Inputs(self.manifest.streams, [from_strings(texts) for texts in probes["texts"]])
        found = self._run(session, inputs).probabilities
        if session.device == "cpu" and not np.allclose(
            found, probes["probabilities"], rtol=0, atol=10 * PARITY
        ):
            raise ScoreError(
                f"{self.file.name} does not give the results that it was exported with; "
                "reinstall score, or make the file again with `score export`."
            )


def load(
    model: str | os.PathLike[str] | None = None, device: str = "auto", threads: int | None = None
) -> Model:
    """Load a model file. The default is $SCORE_MODEL, or else the built-in sentiment model."""
    return Model(open_model(model), device, threads)


def _run_in_halves(session: Session, inputs: Inputs, rows: Array) -> Array:
    try:
        return session.run(inputs.feed(rows))
    except MemoryError:
        if len(rows) == 1:
            raise
        return np.concatenate([_run_in_halves(session, inputs, h) for h in np.array_split(rows, 2)])
