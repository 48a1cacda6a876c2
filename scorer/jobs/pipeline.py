"""The path of a file's rows, from its reader to its output. `Pipeline.run` lists the stages."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from itertools import combinations
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.compute.parallel import RunningTotal, ordered_map
from scorer.compute.progress import FileMeter, StageTimer
from scorer.errors import UsageError
from scorer.jobs.conditions import PASSED, RowFilter, SelectionCounter
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal, ScoredRows
from scorer.jobs.options import Options
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer, Texts
from scorer.model.tasks.task import Outcome
from scorer.storage.appending import Appender
from scorer.tables.columns import as_text, take_rows
from scorer.tables.extensions import FileName
from scorer.tables.formats import open_writer
from scorer.tables.joined import JoinedReader, JoinedRows
from scorer.tables.reader import Batch, Chunk
from scorer.tables.writer import OutputSchema, Writer, check_clash
from scorer.text.tokens import SharedTokens

BATCH_RESULTS = 2**19  # A batch has at most this many cells of results.

# A function that parses a batch, and returns it with the number of its first row.
NumberedChunk: TypeAlias = Callable[[], tuple[Batch, int]]


class _BatchPart(NamedTuple):
    """Consecutive rows of a batch, which either all come from the journal or are all new."""

    size: int
    scored: ScoredRows
    is_new: bool


class _ScoredBatch(NamedTuple):
    parts: list[_BatchPart]
    outcomes: list[Outcome]
    verdicts: Array | None  # See `RowFilter.verdicts`. Without conditions, there are none.
    encoded: list[Any]  # What each sink has made of the batch, ready to be written.


class Sink:
    """One output file. Any thread may call `encode`, and one thread calls `write`, in order."""

    def __init__(
        self, writer: Writer, schema: OutputSchema, scorer: Scorer, reasons: list[str]
    ) -> None:
        """`reasons` has the text of each condition if the sink is for rejects, or else is empty."""
        self.needs = writer.needs  # The input columns that the file keeps.
        self._writer = writer
        self._schema = schema
        self._scorer = scorer
        self._reasons = from_strings(reasons).cast(pa.string()) if reasons else None

    def encode(
        self, batch: Batch, joined: pa.Table, outcomes: list[Outcome], verdicts: Array | None
    ) -> Any:
        """Encode the batch's rows that belong in this file, or return None if there are none."""
        writer, added = self._writer, self._schema.results
        rejected_by = []
        if verdicts is not None:
            rows = np.flatnonzero(verdicts != PASSED if self._reasons else verdicts == PASSED)
            if not len(rows):
                return None
            if len(rows) < len(verdicts):
                batch, joined, outcomes = self._take(rows, batch, joined, outcomes)
            if self._reasons:
                rejected_by.append(self._reasons.take(to_arrow(verdicts[rows])))
        results = self._scorer.result_columns(outcomes, writer.prefers_dictionaries)
        columns = [*joined.columns, *results, *rejected_by]
        if joined.num_columns:
            return writer.encode(batch, pa.Table.from_arrays(columns, schema=added))
        return writer.encode(batch, pa.Table.from_arrays(columns, added.names))

    def write(self, encoded: Any) -> None:
        if encoded is not None:
            self._writer.write(encoded)

    def _take(
        self, rows: Array, batch: Batch, joined: pa.Table, outcomes: list[Outcome]
    ) -> tuple[Batch, pa.Table, list[Outcome]]:
        table = take_rows(batch.table.select(self.needs.names), rows)
        lines = None if batch.lines is None else batch.lines.take(to_arrow(rows))
        outcomes = [{key: values[rows] for key, values in own.items()} for own in outcomes]
        return batch._replace(table=table, lines=lines), take_rows(joined, rows), outcomes


class Pipeline:
    """Scores the rows of one open file, once. Its public attributes then hold the totals."""

    def __init__(
        self,
        reader: JoinedReader,
        model: Model,
        options: Options,
        journal: Journal,
        threads: int,
        meter: FileMeter | None = None,
        row_filter: RowFilter | None = None,
    ) -> None:
        self._reader = reader
        self._model = model
        self._journal = journal
        self._threads = threads
        self._meter = meter
        self._filter = row_filter
        self._rejected_by = f"{options.decision.prefix}rejected_by"

        scorer = model.scorer
        self._decisions = scorer.decisions(options.decision)
        self._result_schema = scorer.schema(self._decisions)
        self._columns_by_member = scorer.input_columns(partial(reader.find_texts, options.text))
        self._kept, self._kept_joined = reader.find_kept(options.keep)

        names = (name for columns in self._columns_by_member for name in columns)
        self.text_columns = list(dict.fromkeys(names))
        self.counts = Counts()
        self.selected = SelectionCounter(row_filter) if row_filter else None
        self.resumed_rows = 0  # The rows whose predictions came from the journal.
        self.timer = StageTimer()

    def run(self, sinks: Sequence[Sink], first_row: int = 0) -> None:
        """Score every row. With no sinks, the predictions go only to the journal."""
        chunks = self._read(sinks)
        numbered = self._number(chunks, first_row)
        scored = ordered_map(partial(self._process, sinks), numbered, self._threads)
        with closing(scored):
            for batch in self._record(scored, first_row):
                for sink, encoded in zip(sinks, batch.encoded, strict=True):
                    self.timer.timed("write", sink.write, encoded)

    def _read(self, sinks: Sequence[Sink]) -> Iterator[Chunk]:
        """Cut the file into batches, which are not yet parsed. One thread at a time does this."""
        result_columns = len(self._kept_joined) + len(self._result_schema)
        most_rows = min(BATCH_RESULTS // result_columns, self._model.batch_rows)
        wanted = self._reader.wanted(_needs_of(sinks), self.text_columns)
        chunks = self._reader.chunks(wanted, self._model.batch_bytes, most_rows)
        while (chunk := self.timer.timed("read", next, chunks, None)) is not None:
            yield partial(self.timer.timed, "read", chunk)

    def _number(self, chunks: Iterable[Chunk], first_row: int) -> Iterator[NumberedChunk]:
        """Find the row at which each batch starts, so that it can be looked up in the journal.

        A text file's rows are counted only as they are parsed, so each batch has to wait for the
        parsing of those before it. With an empty journal, that wait is skipped.
        """
        row_numbers = RunningTotal(first_row) if self._journal.has_rows else None
        for chunk in chunks:
            if row_numbers:
                yield row_numbers.place(chunk, lambda batch: len(batch.table))
            else:
                yield partial(_unnumbered, chunk)

    def _process(self, sinks: Sequence[Sink], chunk: NumberedChunk) -> _ScoredBatch:
        """Parse, score, filter and encode one batch. Many threads do this in parallel."""
        batch, first_row = chunk()
        rows = self._reader.rows(batch.table, self.text_columns, self._kept_joined)
        if self._meter:
            self._meter.read(len(batch.table), batch.progress)
        parts = list(self._look_up_or_score(rows, first_row))
        outcomes = ScoredRows.join([part.scored for part in parts]).outcomes
        verdicts = self._filter.verdicts(outcomes) if self._filter else None
        encoded = [
            self.timer.timed("write", sink.encode, batch, rows.joined, outcomes, verdicts)
            for sink in sinks
        ]
        return _ScoredBatch(parts, outcomes, verdicts, encoded)

    def _look_up_or_score(self, rows: JoinedRows, first_row: int) -> Iterator[_BatchPart]:
        """Take from the journal the rows that an interrupted run finished, and score the rest."""
        count = len(rows.unmatched)
        if not count:  # Every line of the batch was blank or malformed.
            yield _BatchPart(0, self._score(rows, 0, 0), is_new=True)
            return
        start = 0
        for size, saved in self._journal.find(range(first_row, first_row + count)):
            if saved and self._meter:
                self._meter.advance(size, is_resumed=True)
            yield _BatchPart(size, saved or self._score(rows, start, size), is_new=saved is None)
            start += size

    def _score(self, rows: JoinedRows, start: int, size: int) -> ScoredRows:
        """Run the models on some rows of a batch, and decide their predictions."""
        scorer = self._model.scorer
        columns = [column.slice(start, size) for column in rows.texts]
        by_name = dict(zip(self.text_columns, columns, strict=True))
        texts = [_texts_named(names, by_name) for names in self._columns_by_member]
        has_common_texts = any(first == second for first, second in combinations(texts, 2))
        shared = SharedTokens() if has_common_texts else None

        progress = self._meter.scoring(size, len(scorer.files)) if self._meter else nullcontext()
        with progress as advance:
            run_graph = self._model.runner(1, advance, self.timer, shared)
            answers = scorer.score_batch(run_graph, texts, self._decisions)
        counts = Counts.of(scorer, answers, rows.unmatched[start : start + size])
        if self._filter:
            return ScoredRows(self._filter.outcomes_with_figures(answers), counts)
        return ScoredRows([answer.outcome for answer in answers], counts)

    def _record(self, batches: Iterable[_ScoredBatch], row: int) -> Iterator[_ScoredBatch]:
        """Add each batch's new predictions to the journal, and its counts to the totals."""
        for batch in batches:
            for part in batch.parts:
                if not part.is_new:
                    self.resumed_rows += part.size
                elif part.size:
                    self._journal.add(row, part.scored)
                row += part.size
                self.counts = Counts.total([self.counts, part.scored.counts])
            if self.selected and batch.verdicts is not None:
                self.selected.add(batch.verdicts, batch.outcomes)
            yield batch

    @contextmanager
    def sink(self, file: BinaryIO, name: FileName, is_rejects: bool = False) -> Iterator[Sink]:
        """Open a sink that writes the format of `name`. The file is complete after the block."""
        schema = self._output_schema(name, is_rejects)
        conditions = self._filter.conditions if self._filter and is_rejects else []
        reasons = [condition.text for condition in conditions]
        timed = partial(self.timer.timed, "write")
        with closing(Appender(file, self._threads, timed)) as appender:
            writer = open_writer(appender, schema)
            try:
                yield Sink(writer, schema, self._model.scorer, reasons)
                timed(writer.finish)
                appender.finish()
            except BaseException:
                writer.abandon()
                raise

    def _output_schema(self, name: FileName, is_rejects: bool) -> OutputSchema:
        """The output has the kept columns of the input, those of a joined file, and the results."""
        reader, join, joined = self._reader.reader, self._reader.join, self._kept_joined
        results = self._result_schema
        if is_rejects:
            results = results.append(pa.field(self._rejected_by, pa.string()))
        check_clash(reader, joined, results.names)
        joined_fields = [join.table.field(column) for column in joined] if join else []
        added = pa.schema([*joined_fields, *results])
        metadata = {b"score.model": json.dumps(self._model.scorer.provenance()).encode()}
        has_every_row = self._filter is None
        return OutputSchema(reader, self._kept, added, name, metadata, bool(joined), has_every_row)


def _needs_of(sinks: Sequence[Sink]) -> list[pa.Field]:
    """List the input columns that the sinks need. Each is read once, so it must have one type."""
    needs: dict[str, pa.Field] = {}
    for field in (field for sink in sinks for field in sink.needs):
        if needs.setdefault(field.name, field).type != field.type:
            raise UsageError(
                f"The column {field.name!r} cannot be both copied as JSON and converted; give the "
                "output and --rejects the same format."
            )
    return list(needs.values())


def _unnumbered(chunk: Chunk) -> tuple[Batch, int]:
    return chunk(), 0


def _texts_named(names: list[str], columns: dict[str, pa.Array]) -> Texts:
    """Return one model's text columns. Only a model of several accepts dictionary-encoded ones."""
    if len(names) == 1:
        return [as_text(columns[names[0]], names[0])]
    return [columns[name] for name in names]
