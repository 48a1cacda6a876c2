"""Run one model file's graph: split the rows among threads, tokenize, pad, and call a session."""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings
from scorer.compute.kernels import brief_kernel
from scorer.compute.parallel import ordered_map, usable_cores
from scorer.compute.progress import Advance, StageTimer
from scorer.compute.slicing import ROW_BYTES
from scorer.errors import ScoreError, first_sentence
from scorer.model.file import ModelFile, invalid_model
from scorer.model.scores import Scores
from scorer.model.sessions import GraphError, Session, WrongResults, open_sessions
from scorer.text.columns import divide
from scorer.text.inputs import Inputs
from scorer.text.tokens import SharedTokens

AGREEMENT = 1e-4  # The graph and PyTorch may differ by this much, as their sums round differently.
FP16_AGREEMENT, MAX_FP16_ERROR = 0.02, 0.1  # These limit how far fp16 on a GPU may be from fp32.
GPU_BATCH_FACTOR = 32  # A batch for a GPU is this many times as large as one for a CPU.
LARGEST_FLOAT = np.finfo(np.float32).max
CALLS_PER_GPU = 2  # Each call takes memory of its own. One can copy while the other computes.
PART_BYTES, MIN_PART_BYTES = 2**22, 2**19  # The most and least text that a thread takes at once.
# Attention takes memory in proportion to the square of a row's length. Each thread may use
# max(MIN_ATTENTION_BYTES, ATTENTION_BYTES / threads) for it. A batch that needs more runs alone.
ATTENTION_BYTES, MIN_ATTENTION_BYTES = 2**30, 2**27

_large_batch = threading.Lock()  # One such batch runs at a time, however many models are loaded.


class Engine:
    """A loaded graph. Any number of threads may call it, but only `threads` run it at once."""

    def __init__(self, file: ModelFile, device: str, threads: int) -> None:
        self.file, self.manifest = file, file.manifest
        if self.manifest.cpu_only and device.startswith("cuda"):
            raise ScoreError(
                f"{file.name} is an int8 model, which runs only on a CPU; use --device cpu, or "
                "export it with --precision fp16."
            )
        try:
            sessions = open_sessions(file.content, device, self.manifest.prefers_gpu, self._probe)
        except GraphError as error:
            raise invalid_model(file.name, str(error)) from error
        except WrongResults as error:
            raise self._changed_results_error() from error
        self.device = ", ".join(session.device for session in sessions)
        self.scale = 1 if self.device == "cpu" else GPU_BATCH_FACTOR
        # The queue holds each session once for every concurrent call that it allows. So the next
        # batch goes to whichever device is free first.
        self._free_sessions: SimpleQueue[Session] = SimpleQueue()
        calls = math.ceil(threads / len(sessions))
        if self.device != "cpu":
            calls = min(calls, CALLS_PER_GPU)
        for session in sessions * calls:
            self._free_sessions.put(session)
        self._max_calls = self._free_sessions.qsize()
        self._outputs = len(self.manifest.labels)
        self._attention_heads = self.manifest.attention_heads if self.device == "cpu" else 0
        # With padding, sums round differently, and a lower precision would magnify that.
        self._unpadded = self.manifest.precision != "fp32" and self.device == "cpu"

    def score(
        self,
        columns: list[pa.Array],
        threads: int,
        advance: Advance | None = None,
        timer: StageTimer | None = None,
        shared: SharedTokens | None = None,
    ) -> Scores:
        """Divide the rows among `threads` threads, and return their scores in order.

        `advance` is called with each number of finished rows, and `timer` adds up the time of each
        stage. `shared` caches the tokens of texts that another model reads too.
        """
        if len(columns[0]) == 1:  # One row needs no dividing.
            return self._score_part(advance, timer, shared, columns)
        # For a light model of one column, finding a repeated text takes longer than scoring it.
        deduplicate = self.manifest.heavy or self.manifest.tokenizer.separate_columns
        parts, positions = divide(columns, _part_bytes(columns, threads), deduplicate)
        if advance and positions is not None:
            repeats = len(positions) / max(1, sum(len(part[0]) for part in parts))
            advance = partial(_advance_by_multiple, advance, repeats)
        score_part = partial(self._score_part, advance, timer, shared)
        scores = Scores.join(list(ordered_map(score_part, parts, min(threads, len(parts)))))
        return scores if positions is None else scores.take(positions)

    def _score_part(
        self,
        advance: Advance | None,
        timer: StageTimer | None,
        shared: SharedTokens | None,
        columns: list[pa.Array],
    ) -> Scores:
        if timer is None:
            return self._infer(self.encode(columns, shared), advance)
        inputs = timer.timed("tokenize", self.encode, columns, shared)
        return timer.timed("model", self._infer, inputs, advance)

    def encode(self, columns: list[pa.Array], shared: SharedTokens | None = None) -> Inputs:
        return Inputs(self.manifest.tokenizer, columns, shared)

    def _infer(self, inputs: Inputs, advance: Advance | None) -> Scores:
        rows = len(inputs.blank)
        probabilities = np.empty((rows, self._outputs), np.float32)
        answered = ~(inputs.blank | inputs.unreadable)
        readable = answered.nonzero()[0]
        if len(readable) < rows:
            probabilities[~answered] = 0
        if len(readable) == 1 and not advance:  # One row needs no batching.
            self._fill_batch(inputs, readable, probabilities)
        else:
            self._fill_batches(inputs, readable, probabilities, advance)
        counts = inputs.words, inputs.unknown
        escalated = np.zeros(rows, bool)
        return Scores(
            probabilities, inputs.blank, inputs.cut, *counts, escalated, inputs.unreadable, answered
        )

    def _fill_batches(
        self, inputs: Inputs, rows: Array, probabilities: Array, advance: Advance | None
    ) -> None:
        make_batches = inputs.unpadded_batches if self._unpadded else inputs.batches
        batches = list(make_batches(rows, self.manifest.batch_ids * self.scale))

        def work(batch: Array) -> None:
            self._fill_batch(inputs, batch, probabilities)
            if advance:  # Batches take about the same time, however many rows they have.
                advance(len(inputs) / len(batches))

        # With a heavy model, even a small file takes long enough to be worth every core.
        if len(batches) > 1 and self.manifest.heavy:
            list(ordered_map(work, batches, min(self._max_calls, len(batches))))
        else:
            for batch in batches:
                work(batch)

    def _fill_batch(self, inputs: Inputs, rows: Array, probabilities: Array) -> None:
        """Run the graph on some rows when a device is free, and write their probabilities."""
        if self._attention_heads and self._must_run_alone(inputs, rows):
            with self._exclusive_session() as session:
                found = self._run(session, inputs, rows)
        else:
            session = self._free_sessions.get()
            try:
                found = self._run(session, inputs, rows)
            finally:
                self._free_sessions.put(session)
        if found.shape != (len(rows), self._outputs):
            raise invalid_model(self.file.name, "its results have the wrong shape")
        if not _scatter(found, rows, probabilities):
            raise self._not_finite_error(session)

    def _run(self, session: Session, inputs: Inputs, rows: Array) -> Array:
        """Run a batch. If the device runs out of memory, run each half of it in the same way."""
        try:
            return session.run(inputs.feed(rows))
        except GraphError as error:
            raise ScoreError(
                f"{self.file.name} failed on {session.device} ({error}); "
                "try --device cpu, or make the file again with `score export`."
            ) from error
        except MemoryError:
            if len(rows) == 1:
                raise
        return np.concatenate(
            [self._run(session, inputs, half) for half in np.array_split(rows, 2)]
        )

    def _must_run_alone(self, inputs: Inputs, rows: Array) -> bool:
        """Say whether a batch's attention matrices exceed one CPU thread's share of memory."""
        if self._max_calls == 1:
            return False
        needed = np.float32().nbytes * self._attention_heads * inputs.token_pairs(rows)
        return needed > max(MIN_ATTENTION_BYTES, ATTENTION_BYTES // self._max_calls)

    @contextmanager
    def _exclusive_session(self) -> Iterator[Session]:
        """Wait for all other calls to end, and yield a session that uses all their cores."""
        with _large_batch, ExitStack() as taken:
            for _ in range(self._max_calls):
                taken.callback(self._free_sessions.put, self._free_sessions.get())
            yield self._multithreaded_session

    @cached_property
    def _multithreaded_session(self) -> Session:
        """It holds a second copy of the weights, so it is opened only when it is needed."""
        return Session(self.file.content, "cpu", min(self._max_calls, usable_cores()))

    def _probe(self, session: Session) -> None:
        """Warm a session up on the file's probe texts, and check their ids and results."""
        probes = self.manifest.stored_probes
        try:
            inputs = self.encode([from_strings(texts) for texts in probes.texts])
            feed = inputs.feed(np.arange(len(inputs)))
            same_inputs = feed.keys() == probes.inputs.keys() and all(
                _difference(feed[name], probes.inputs[name]) <= AGREEMENT for name in feed
            )
        except ValueError as error:  # A vocabulary is checked when its index is first built.
            raise invalid_model(self.file.name, first_sentence(error)) from error
        if not same_inputs:
            raise self._changed_results_error()
        found, expected = session.run(feed), np.array(probes.probabilities)
        is_alike = found.shape == expected.shape
        difference = differences(found, expected).max() if is_alike else math.inf
        tolerance = self._tolerance(session.device)
        if not difference <= tolerance:
            raise WrongResults(
                f"{session.device} disagrees with the results that {self.file.name} was exported "
                f"with, by {difference:.2g} where {tolerance:.2g} is allowed"
            )

    def _tolerance(self, device: str) -> float:
        """How far the probes' probabilities may be from those stored, which are always fp32's."""
        if self.manifest.precision == "fp32":
            return AGREEMENT
        if device == "cpu":
            # Export measured the agreement, so the results only have to be numbers.
            return float(LARGEST_FLOAT)
        return min(FP16_AGREEMENT + self.manifest.max_difference, MAX_FP16_ERROR)

    def _changed_results_error(self) -> ScoreError:
        return ScoreError(
            f"{self.file.name} does not give the results that it was exported with; "
            "reinstall score, or make the file again with `score export`."
        )

    def _not_finite_error(self, session: Session) -> ScoreError:
        if self.manifest.precision == "fp16":
            return ScoreError(f"{self.file.name} overflows in fp16; export it again in fp32.")
        remedy = "train or export it again" if session.device == "cpu" else "use --device cpu"
        return ScoreError(
            f"{self.file.name} gave a result that is not finite on {session.device}; {remedy}."
        )


def _part_bytes(columns: list[pa.Array], threads: int) -> int:
    if len(columns) > 1:
        return PART_BYTES // 2
    share: int = (columns[0].nbytes + ROW_BYTES * len(columns[0])) // threads
    return min(PART_BYTES, max(MIN_PART_BYTES, share))


def _advance_by_multiple(advance: Advance, multiple: float, rows: float) -> None:
    advance(multiple * rows)


def _difference(found: Array, stored: list[Any]) -> float:
    """Return the largest difference, which is infinite if the shapes differ."""
    expected = np.array(stored, np.float64)
    return float(abs(found - expected).max()) if found.shape == expected.shape else math.inf


def differences(found: Array, expected: Array) -> Array:
    """Return absolute differences, or relative ones where a regression's output exceeds 1."""
    relative: Array = abs(found - expected) / np.maximum(1, abs(expected))
    return relative


@brief_kernel
def _scatter(found: Array, rows: Array, probabilities: Array) -> bool:
    """Copy a batch's results to their rows, and return whether all are finite."""
    finite = True
    for at in range(len(rows)):
        source = found[at]
        target = probabilities[rows[at]]
        for label in range(len(source)):
            value = source[np.uintp(label)]
            target[np.uintp(label)] = value
            finite &= abs(value) <= LARGEST_FLOAT  # Unlike isfinite, this vectorizes.
    return finite
