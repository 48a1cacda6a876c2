"""One model's graph on its devices: tokenize some rows, batch them, and run them."""

import math
from queue import SimpleQueue

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings
from scorer.compute.kernels import brief_kernel
from scorer.compute.parallel import ordered_map
from scorer.errors import ScoreError
from scorer.model.decision import Scores
from scorer.model.file import ModelFile
from scorer.model.sessions import Session, open_sessions
from scorer.text.inputs import Inputs, distinct

AGREEMENT = 1e-4  # between the graph and PyTorch, whose sums round differently
GPU_BATCH_FACTOR = 32


class Engine:
    """Any number of threads may call it, and `threads` of them run the graph at a time."""

    def __init__(self, file: ModelFile, device: str, threads: int) -> None:
        self.file, self.manifest = file, file.manifest
        if self.manifest.cpu_only and device.startswith("cuda"):
            raise ScoreError(
                f"{file.name} is an int8 model, which runs only on a CPU; use --device cpu, or "
                "export it with --precision fp16."
            )
        sessions = open_sessions(file.content, device, self.manifest.prefers_gpu, self._probe)
        self.device = ", ".join(session.device for session in sessions)
        self.scale = 1 if self.device == "cpu" else GPU_BATCH_FACTOR
        # One turn for each call that may be under way. The device that is free first gets the work.
        self._turns: SimpleQueue[Session] = SimpleQueue()
        for session in sessions * math.ceil(threads / len(sessions)):
            self._turns.put(session)
        self._callers = self._turns.qsize()
        # With padding, sums round differently, and a lower precision would magnify that.
        self._unpadded = self.manifest.precision != "fp32" and self.device == "cpu"

    def score(self, columns: list[pa.Array]) -> Scores:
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
        batches = list(grouped((~inputs.blank).nonzero()[0], manifest.batch_ids * self.scale))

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
        none = np.zeros(len(inputs), bool)
        return Scores(probabilities, inputs.blank, inputs.cut, *counts, none, none)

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
