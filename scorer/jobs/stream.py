"""The path of a batch: read, score and write, all overlapped."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from scorer.compute.parallel import ordered_map
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal, ScoredBatch, hash_texts
from scorer.jobs.options import Options
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.model.stages import StageTimer
from scorer.tables.columns import as_text
from scorer.tables.extensions import FileName
from scorer.tables.formats import open_writer
from scorer.tables.joined import JoinedReader
from scorer.tables.reader import BATCH_ROWS, Batch, Chunk
from scorer.tables.writer import OutputSchema

BATCH_RESULTS = 2**19  # A batch has at most this many cells of results.
BATCH_PROBABILITIES = 2**20  # So many stay in the cache between the graph and the decision.

Show = Callable[[float, int], None]  # It takes the share of the file done, and its rows so far.


class Pace(NamedTuple):
    """How a file is gone through. Only a benchmark limits the batches or the time."""

    threads: int
    show: Show = lambda share, rows: None
    batch_rows: int = BATCH_ROWS
    deadline: float = math.inf  # Once `time.perf_counter` passes it, the output is abandoned.


class Streamed(NamedTuple):
    counts: Counts
    resumed_rows: int  # The journal had these.
    text_columns: list[str]
    stage_seconds: dict[str, float]


def expected_columns(scorer: Scorer, options: Options) -> list[str]:
    """Name the columns that a run will ask for, by which a reader can tell the header."""
    own = [name for member in scorer.members.values() for name in member.manifest.columns]
    key = [options.reading.on] if options.reading.on else []
    return [*(options.text or dict.fromkeys(own)), *(options.keep or ()), *key]


def score_stream(
    view: JoinedReader,
    model: Model,
    options: Options,
    journal: Journal,
    target: tuple[BinaryIO, FileName],
    pace: Pace,
) -> Streamed:
    """Write every row with its results."""
    scorer, timer = model.scorer, StageTimer()
    run_graph = model.runner(threads=1, timer=timer)
    decisions = scorer.decisions(options.decision)
    texts_of = scorer.input_columns(partial(view.find_texts, options.text))
    texts = list(dict.fromkeys(name for names in texts_of for name in names))
    layout, joined = _layout(view, scorer, scorer.schema(decisions), options, target[1])
    writer = open_writer(target[0], layout)

    def encode(batch: Batch, joined_columns: pa.Table, scored: ScoredBatch) -> Any:
        results = scorer.result_columns(scored.outcomes, writer.takes_codes)
        columns = [*joined_columns.columns, *results]
        if joined:
            return writer.encode(batch, pa.Table.from_arrays(columns, schema=layout.results))
        return writer.encode(batch, pa.Table.from_arrays(columns, layout.results.names))

    def work(numbered: tuple[int, Chunk]) -> tuple[Any, ScoredBatch, bool, float]:
        number, chunk = numbered
        batch = timer.timed("read", chunk)
        rows = view.rows(batch.table, texts, joined)
        digest = hash_texts(rows.texts)
        scored = known = journal.find(number, digest)
        if scored is None:
            by_name = dict(zip(texts, rows.texts, strict=True))
            inputs = [_columns_named(names, by_name) for names in texts_of]
            answers = scorer.score_batch(run_graph, inputs, decisions)
            outcomes = [answer.outcome for answer in answers]
            scored = ScoredBatch(digest, outcomes, Counts.of(scorer, answers, rows.unmatched))
        encoded = timer.timed("write", encode, batch, rows.joined, scored)
        return encoded, scored, known is not None, batch.progress

    most_rows = min(
        pace.batch_rows,
        BATCH_RESULTS // len(layout.results),
        BATCH_PROBABILITIES // max(len(file.manifest.labels) for file in scorer.files),
    )
    chunks = view.chunks(view.wanted(list(writer.needs), texts), model.batch_bytes, most_rows)
    timed_chunks = _until(pace.deadline, chunks, timer)
    total, resumed = Counts(), 0
    try:
        with closing(ordered_map(work, enumerate(timed_chunks), pace.threads)) as finished:
            for number, (encoded, scored, known, progress) in enumerate(finished):
                if known:
                    resumed += scored.counts.rows
                else:
                    journal.add(number, scored)
                timer.timed("write", writer.write, encoded)
                total = Counts.total([total, scored.counts])
                pace.show(progress, total.rows)
        if time.perf_counter() > pace.deadline:
            writer.abandon()
        else:
            timer.timed("write", writer.finish)
    except BaseException:
        writer.abandon()
        raise
    return Streamed(total, resumed, texts, timer.seconds)


def _until(deadline: float, chunks: Iterator[Chunk], timer: StageTimer) -> Iterator[Chunk]:
    while chunk := timer.timed("read", next, chunks, None):
        yield chunk
        if time.perf_counter() > deadline:
            return


def _columns_named(names: list[str], columns: dict[str, pa.Array]) -> list[pa.Array]:
    """Only a model of several columns takes a joined text dictionary-encoded."""
    if len(names) == 1:
        return [as_text(columns[names[0]], names[0])]
    return [columns[name] for name in names]


def _layout(
    view: JoinedReader, scorer: Scorer, results: pa.Schema, options: Options, name: FileName
) -> tuple[OutputSchema, list[str]]:
    """Return the output's columns, and the names of those that come from the joined file."""
    asked = list(dict.fromkeys(view.find(column, "--keep") for column in options.keep or ()))
    joined = [column for column in asked if view.is_joined(column)]
    keep = None if options.keep is None else [column for column in asked if column not in joined]
    OutputSchema(view.reader, keep, results, name, {}).check_clash(joined)
    fields = [view.join.table.field(column) for column in joined] if view.join else []
    metadata = {b"score.model": json.dumps(scorer.provenance()).encode()}
    schema = pa.schema([*fields, *results])
    return OutputSchema(view.reader, keep, schema, name, metadata, bool(joined)), joined
