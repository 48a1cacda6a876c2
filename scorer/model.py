"""A loaded model: text in, probabilities out."""

import math
from collections.abc import Sequence
from functools import cached_property
from queue import SimpleQueue
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.arrays import ROW_BYTES, Array, from_strings, slices, to_arrow
from scorer.batching import Inputs, distinct, pair_groups, taken
from scorer.decision import Decision, Scores
from scorer.errors import ScoreError, UsageError
from scorer.inmemory import text_columns
from scorer.kernels import brief_kernel
from scorer.modelfile import ModelFile, Name, open_model
from scorer.parallel import ordered_map, usable_cores
from scorer.runtime import Session, open_sessions
from scorer.tables.reader import BATCH_BYTES

AGREEMENT = 1e-4  # between the graph and PyTorch, whose sums round differently
PART_BYTES, MIN_PART_BYTES = 2**22, 2**19  # of text, for one thread at a time
GPU_BATCH_FACTOR = 32
BYTES_PER_BATCH_ID = 512
USUAL_DECISION = Decision()


class Model:
    """A model file, ready to score. It can be pickled, and shared between threads."""

    def __init__(self, file: ModelFile, device: str = "auto", threads: int | None = None) -> None:
        if threads is not None and threads < 1:
            raise UsageError(f"--threads must be 1 or more, not {threads}.")
        self.file, self.manifest = file, file.manifest
        self.settings = device, threads
        self.threads = threads or usable_cores()
        if self.manifest.precision == "int8" and device.startswith("cuda"):
            raise ScoreError(
                f"{file.name} is an int8 model, which runs only on a CPU; use --device cpu, or "
                "export it with --precision fp16."
            )
        sessions = open_sessions(file.content, device, self.manifest.prefers_gpu, self._probe)
        self.device = ", ".join(session.device for session in sessions)
        self._scale = 1 if self.device == "cpu" else GPU_BATCH_FACTOR
        # One turn for each call that may be under way. The device that is free first gets the work.
        self._turns: SimpleQueue[Session] = SimpleQueue()
        for session in sessions * math.ceil(self.threads / len(sessions)):
            self._turns.put(session)
        self._callers = self._turns.qsize()
        # With padding, sums round differently, and a lower precision would magnify that.
        self._unpadded = self.manifest.precision != "fp32" and self.device == "cpu"
        self.second = Model(file.escalation.file, device, threads) if file.escalation else None
        if self.second and self.second.device != self.device:
            self.device += f", {self.second.device}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.file, *self.settings)

    def __repr__(self) -> str:
        return f"<scorer.Model {self.file.name} on {self.device}>"

    @cached_property
    def batch_bytes(self) -> int:
        """How much of a file to take at once. A heavy model takes less, so a crash loses little."""
        manifest, most = self.manifest, BATCH_BYTES
        if self.second:
            most = min(most, 4 * self.second.batch_bytes)
        if len(manifest.tokenizer.streams) > 1:  # more of a large batch is repeats
            return most
        share = manifest.batch_ids * self._scale * BYTES_PER_BATCH_ID
        return min(most, share // int(manifest.recipe["ensemble"]))

    @property
    def labels(self) -> list[Any]:
        return list(self.manifest.labels.values)

    def score(self, data: Any, text: str | Sequence[str] = (), **decision: Any) -> pa.Table:
        """Score a list of str, or pandas or Arrow data, and return a row of results for each row.

        `text` names a table's text column. The other keywords are `probabilities`, `thresholds`,
        `min_confidence` and `prefix`.
        """
        chosen = Decision(**decision) if decision else USUAL_DECISION
        columns = text_columns(data, [text] if isinstance(text, str) else text, self.manifest)
        labels = self.manifest.labels
        return chosen.table(chosen.choose(self.scores(columns, self.threads), labels), self.file)

    def scores(self, columns: list[pa.Array], threads: int = 1) -> Scores:
        """Score Arrow string arrays, one for each of the model's columns."""
        scores = self.own_scores(columns, threads)
        if not self.file.escalation:
            return scores
        rows = scores.unsure(self.file.escalation.below).nonzero()[0]
        return self.escalated(scores, columns, rows, threads)

    def escalated(
        self, scores: Scores, columns: list[pa.Array], rows: Array, threads: int
    ) -> Scores:
        """Let a cascade's second model answer for some rows."""
        assert self.second
        if not len(rows):
            return scores
        if len(columns) not in self.second.manifest.widths:
            raise UsageError(f"{self.second.file.name} does not read pairs; give --text once.")
        found = self.second.scores([column.take(to_arrow(rows)) for column in columns], threads)
        order = [self.second.manifest.labels.keys.index(key) for key in self.manifest.labels.keys]
        return scores.overruled(rows, found._replace(probabilities=found.probabilities[:, order]))

    def own_scores(self, columns: list[pa.Array], threads: int = 1) -> Scores:
        """Score without escalating."""
        if len(columns[0]) == 1:
            return self._run(columns)
        if len(columns) == 2:
            sides = [distinct(column) for column in columns]
            groups = list(pair_groups(sides, PART_BYTES // 2))
            parts = [[taken(side, rows) for side in sides] for rows in groups]
            places = np.empty(len(columns[0]), np.int64)
            places[np.concatenate(groups)] = np.arange(len(places))
            return self._all_of(parts, threads).take(places)
        share = (columns[0].nbytes + ROW_BYTES * len(columns[0])) // threads
        size = min(PART_BYTES, max(MIN_PART_BYTES, share))
        return self._all_of([[part] for part in slices(columns[0], size)], threads)

    def _all_of(self, parts: list[list[pa.Array]], threads: int) -> Scores:
        return Scores.join(list(ordered_map(self._run, parts, min(threads, len(parts)))))

    def _run(self, columns: list[pa.Array]) -> Scores:
        if self.manifest.heavy and len(columns) == 1 and len(columns[0]) > 1:
            texts, rows = distinct(columns[0])  # a repeated text is worth finding
            return self.infer(self.encode([texts])).take(rows)
        return self.infer(self.encode(columns))

    def encode(self, columns: list[pa.Array]) -> Inputs:
        return Inputs(self.manifest.tokenizer, columns)

    def infer(self, inputs: Inputs) -> Scores:
        manifest = self.manifest
        probabilities = np.zeros((len(inputs), len(manifest.labels)), np.float32)
        grouped = inputs.unpadded_batches if self._unpadded else inputs.batches
        batches = list(grouped((~inputs.blank).nonzero()[0], manifest.batch_ids * self._scale))

        def work(rows: Array) -> None:
            session = self._turns.get()
            try:
                _scatter(_run_in_halves(session, inputs, rows), rows, probabilities)
            finally:
                self._turns.put(session)

        if len(batches) > 1 and manifest.heavy:  # then even a small file is worth every core
            list(ordered_map(work, batches, min(self._callers, len(batches))))
        else:
            for rows in batches:
                work(rows)
        if manifest.precision == "fp16" and not np.isfinite(probabilities).all():
            raise ScoreError(f"{self.file.name} overflows in fp16; export it again in fp32.")
        counts = inputs.words, inputs.unknown
        return Scores(probabilities, inputs.blank, inputs.cut, *counts, np.zeros(len(inputs), bool))

    def _probe(self, session: Session) -> None:
        """Warm a session up on the file's invented texts. Check their ids, and any fp32 results."""
        probes = self.manifest.probes
        inputs = self.encode([from_strings(texts) for texts in probes["texts"]])
        feed = inputs.feed(np.arange(len(inputs)))
        found, checks = session.run(feed), [(feed[k], v) for k, v in probes["inputs"].items()]
        if session.device == "cpu" and self.manifest.precision == "fp32":
            checks.append((found, probes["probabilities"]))
        if not all(a.shape == np.shape(b) and abs(a - b).max() <= AGREEMENT for a, b in checks):
            raise ScoreError(
                f"{self.file.name} does not give the results that it was exported with; "
                "reinstall score, or make the file again with `score export`."
            )


def load(
    model: Name | None = None,
    device: str = "auto",
    threads: int | None = None,
    escalate: Name | None = None,
    below: float | None = None,
) -> Model:
    """Load a model file. The default is $SCORE_MODEL, or else the built-in sentiment model.

    `escalate` names a second model, for the rows whose confidence is less than `below`.
    """
    return Model(open_model(model).escalating(escalate, below), device, threads)


def _run_in_halves(session: Session, inputs: Inputs, rows: Array) -> Array:
    try:
        return session.run(inputs.feed(rows))
    except MemoryError:
        if len(rows) == 1:
            raise
        return np.concatenate([_run_in_halves(session, inputs, h) for h in np.array_split(rows, 2)])


@brief_kernel
def _scatter(found: Array, rows: Array, probabilities: Array) -> None:
    for at in range(len(rows)):
        for label in range(probabilities.shape[1]):
            probabilities[rows[at], label] = found[at, label]
