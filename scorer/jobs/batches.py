"""Read a file's batches and score them side by side, apart from the rows that a journal has."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from scorer.compute.parallel import RunningTotal, ordered_map
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal, ScoredRows
from scorer.jobs.meter import FileMeter
from scorer.jobs.options import Options
from scorer.model.loaded import Model
from scorer.model.stages import StageTimer
from scorer.model.tasks.task import Outcome
from scorer.tables.columns import as_text
from scorer.tables.joined import JoinedReader, Rows
from scorer.tables.reader import BATCH_ROWS, Batch, Chunk

BATCH_RESULTS = 2**19  # A batch has at most this many cells of results.
BATCH_PROBABILITIES = 2**20  # This many stay in the cache between the graph and the decision.

# It is given a batch, its columns from the joined file, and each member's outcome.
Encode: TypeAlias = Callable[[Batch, pa.Table, list[Outcome]], Any]


class Pace(NamedTuple):
    """How a file is gone through. Only a benchmark limits the batches or the time."""

    threads: int
    meter: FileMeter | None = None
    batch_rows: int = BATCH_ROWS
    deadline: float = math.inf  # Once `time.perf_counter` passes it, the output is abandoned.


class Streamed(NamedTuple):
    """The totals of one pass over a file, or over some of its row groups."""

    counts: Counts
    new_rows: int
    resumed_rows: int  # The journal had these.
    text_columns: list[str]
    stage_seconds: dict[str, float]
    drawing_seconds: float  # This is the CPU time spent cutting batches, one thread at a time.
    shared_columns: str = ""  # See `Receipt.columns`.


class _Part(NamedTuple):
    """Consecutive rows of a batch, which either all come from the journal or are all new."""

    size: int
    scored: ScoredRows
    is_new: bool


class BatchScorer:
    """Goes through one file, once."""

    def __init__(
        self, reader: JoinedReader, model: Model, options: Options, journal: Journal, pace: Pace
    ) -> None:
        self._reader = reader
        self._model = model
        self._journal = journal
        self._pace = pace
        self._decisions = model.scorer.decisions(options.decision)
        self._texts_of = model.scorer.input_columns(partial(reader.find_texts, options.text))
        self._texts = list(dict.fromkeys(name for names in self._texts_of for name in names))
        self.result_schema = model.scorer.schema(self._decisions)
        self.timer = StageTimer()
        self._counts = Counts()
        self._new_rows = self._resumed_rows = 0
        self._drawing_seconds = 0.0

    def run(
        self,
        needs: Sequence[pa.Field] = (),
        joined: Sequence[str] = (),
        encode: Encode = lambda *_: None,
        first_row: int = 0,
    ) -> Generator[Any, None, None]:
        """Yield what `encode` made of each batch, in order, once the journal has its rows."""

        def work(draw: Callable[[], tuple[Batch, int]]) -> tuple[Any, list[_Part]]:
            batch, start = draw()
            rows = self._reader.rows(batch.table, self._texts, joined)
            parts = self._parts(rows, start, batch.progress)
            outcomes = ScoredRows.join([part.scored for part in parts]).outcomes
            return self.timer.timed("write", encode, batch, rows.joined, outcomes), parts

        most_labels = max(len(file.manifest.labels) for file in self._model.scorer.files)
        most_rows = min(
            self._pace.batch_rows,
            BATCH_RESULTS // (len(joined) + len(self.result_schema)),
            BATCH_PROBABILITIES // max(1, most_labels),
        )
        wanted = self._reader.wanted(needs, self._texts)
        chunks = self._reader.chunks(wanted, self._model.batch_bytes, most_rows)
        row = first_row
        draws = self._numbered(chunks, first_row)
        with closing(ordered_map(work, draws, self._pace.threads)) as finished:
            for encoded, parts in finished:
                for part in parts:
                    if not part.is_new:
                        self._resumed_rows += part.size
                    elif part.size:
                        self._new_rows += part.size
                        self._journal.add(row, part.scored)
                    row += part.size
                    self._counts = Counts.total([self._counts, part.scored.counts])
                yield encoded

    def totals(self) -> Streamed:
        return Streamed(
            counts=self._counts,
            new_rows=self._new_rows,
            resumed_rows=self._resumed_rows,
            text_columns=self._texts,
            stage_seconds=self.timer.seconds,
            drawing_seconds=self._drawing_seconds,
        )

    def _numbered(
        self, chunks: Iterator[Chunk], first_row: int
    ) -> Iterator[Callable[[], tuple[Batch, int]]]:
        """Give functions that parse a batch, and also find its first row if the journal needs it.

        A text file's rows are counted only once they are parsed, so such a function waits until the
        batches before it are.
        """
        numbers = RunningTotal(first_row) if self._journal.has_rows else None
        while True:
            started = time.thread_time()
            chunk = self.timer.timed("read", next, chunks, None)
            self._drawing_seconds += time.thread_time() - started
            if chunk is None:
                return
            parse = partial(self.timer.timed, "read", chunk)
            if numbers:
                yield numbers.place(parse, lambda batch: len(batch.table))
            else:
                yield partial(_unnumbered, parse)
            if time.perf_counter() > self._pace.deadline:
                return

    def _parts(self, rows: Rows, start: int, progress: float) -> list[_Part]:
        size, meter = len(rows.unmatched), self._pace.meter
        if meter:
            meter.read(size, progress)
        if not size:  # Every line of the batch was blank or malformed.
            return [_Part(0, self._score(rows, 0, 0), is_new=True)]
        parts = []
        at = 0
        for part_size, known in self._journal.find(range(start, start + size)):
            if known and meter:
                meter.advance(part_size, is_resumed=True)
            scored = known or self._score(rows, at, part_size)
            parts.append(_Part(part_size, scored, is_new=known is None))
            at += part_size
        return parts

    def _score(self, rows: Rows, start: int, size: int) -> ScoredRows:
        model, scorer, meter = self._model, self._model.scorer, self._pace.meter
        reported: list[float] = []

        def report(more: float) -> None:
            """Each of the scorer's graphs may see every row."""
            assert meter
            reported.append(more / len(scorer.files))
            meter.advance(more / len(scorer.files))

        run_graph = (model.reporting(report) if meter else model).runner(1, self.timer)
        columns = [column.slice(start, size) for column in rows.texts]
        by_name = dict(zip(self._texts, columns, strict=True))
        inputs = [_columns_named(names, by_name) for names in self._texts_of]
        answers = scorer.score_batch(run_graph, inputs, self._decisions)
        if meter:
            meter.advance(size - sum(reported))
        counts = Counts.of(scorer, answers, rows.unmatched[start : start + size])
        return ScoredRows([answer.outcome for answer in answers], counts)


def _unnumbered(parse: Chunk) -> tuple[Batch, int]:
    return parse(), 0


def _columns_named(names: list[str], columns: dict[str, pa.Array]) -> list[pa.Array]:
    """Only a model of several columns takes a joined text dictionary-encoded."""
    if len(names) == 1:
        return [as_text(columns[names[0]], names[0])]
    return [columns[name] for name in names]
