"""A loaded model: text in, probabilities out."""

import math
import os
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any, Self

import numpy as np
import pyarrow as pa

from scorer.arrays import Array, from_strings
from scorer.batching import PAIR_BYTES, SLICE_BYTES, Inputs, distinct, pair_groups, slices, taken
from scorer.decision import Decision, Scores
from scorer.errors import ScoreError, UsageError
from scorer.inmemory import text_columns
from scorer.modelfile import ModelFile, open_model, parse_model
from scorer.parallel import ordered_map, usable_cores
from scorer.runtime import Session, open_sessions
from scorer.tables.reader import BATCH_BYTES

AGREEMENT = 1e-4  # between the graph and PyTorch, whose sums round differently
GPU_BATCH_FACTOR = 32
BYTES_PER_BATCH_ID = 512


class Model:
    """A model file, ready to score. It can be pickled, and shared between threads."""

    def __init__(self, file: ModelFile, device: str = "auto", threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UsageError(f"--threads must be 1 or more, not {threads}.")
        self.file, self.manifest = file, file.manifest
        self._asked = device, threads
        self.threads = threads or usable_cores()
        sessions = open_sessions(file.content, device, self.manifest.prefers_gpu, self._probe)
        self.device = ", ".join(session.device for session in sessions)
        self._scale = 1 if self.device == "cpu" else GPU_BATCH_FACTOR
        # One turn for each call that may be under way. The device that is free first gets the work.
        self._turns: SimpleQueue[Session] = SimpleQueue()
        for session in sessions * math.ceil(self.threads / len(sessions)):
            self._turns.put(session)
        self._callers = self._turns.qsize()

    @classmethod
    def _restore(cls, name: str, content: bytes, device: str, threads: int | None) -> Self:
        return cls(parse_model(name, content), device, threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restore, (self.file.name, self.file.content, *self._asked)

    def __repr__(self) -> str:
        return f"<scorer.Model {self.file.name} on {self.device}>"

    @property
    def batch_bytes(self) -> int:
        """How much of a file to take at once. A heavy model takes less, so a crash loses little."""
        if len(self.manifest.columns) == 2:  # more of a large batch is repeats
            return BATCH_BYTES
        share = self.manifest.batch_ids * self._scale * BYTES_PER_BATCH_ID
        return min(BATCH_BYTES, share // int(self.manifest.recipe["ensemble"]))

    @property
    def labels(self) -> list[Any]:
        return list(self.manifest.labels.values)

    def score(self, data: Any, text: str | Sequence[str] = (), **decision: Any) -> pa.Table:
        """Score a list of str, or pandas or Arrow data, and return a row of results for each row.

        `text` names a table's text column. The other keywords are `probabilities`, `thresholds`,
        `min_confidence` and `prefix`.
        """
        chosen = Decision(**decision)
        columns = text_columns(data, [text] if isinstance(text, str) else text, self.manifest)
        labels = self.manifest.labels
        return chosen.table(chosen.choose(self.scores(columns, self.threads), labels), labels)

    def scores(self, columns: list[pa.Array], threads: int = 1) -> Scores:
        """Score Arrow string arrays, one for each of the model's columns."""

        def work(part: list[pa.Array]) -> Scores:
            return self._run(Inputs(self.manifest.tokenizer, part))

        def all_of(parts: list[list[pa.Array]]) -> Scores:
            return Scores.join(list(ordered_map(work, parts, min(threads, len(parts)))))

        if len(columns) == 1:
            return all_of([[part] for part in slices(columns[0], SLICE_BYTES * self._scale)])
        sides = [distinct(column) for column in columns]
        groups = list(pair_groups(sides, PAIR_BYTES * self._scale))
        scores = all_of([[taken(side, rows) for side in sides] for rows in groups])
        return scores.take(np.concatenate(groups).argsort())

    def _run(self, inputs: Inputs) -> Scores:
        probabilities = np.zeros((len(inputs), len(self.manifest.labels)), np.float32)
        budget = self.manifest.batch_ids * self._scale
        batches = list(inputs.batches((~inputs.blank).nonzero()[0], budget))

        def work(rows: Array) -> None:
            session = self._turns.get()
            try:
                probabilities[rows] = _run_in_halves(session, inputs, rows)
            finally:
                self._turns.put(session)

        # With a heavy model, even a small file is worth every core.
        spread = min(self._callers, len(batches)) if self.manifest.prefers_gpu else 1
        list(ordered_map(work, batches, max(1, spread)))
        return Scores(probabilities, inputs.blank, inputs.cut, inputs.words, inputs.unknown)

    def _probe(self, session: Session) -> None:
        """Warm a session up on the file's invented texts. On a CPU, check the results too."""
        probes = self.manifest.probes
        inputs = Inputs(self.manifest.tokenizer, [from_strings(texts) for texts in probes["texts"]])
        found = session.run(inputs.feed(np.arange(len(inputs))))
        if session.device == "cpu" and not np.allclose(
            found, probes["probabilities"], rtol=0, atol=AGREEMENT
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
