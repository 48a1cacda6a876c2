"""The path of a batch: read, score and write, all overlapped."""

import json
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from scorer.compute.parallel import ordered_map
from scorer.jobs.counts import Counts
from scorer.jobs.journal import Journal, ScoredBatch, hash_texts
from scorer.jobs.options import Options
from scorer.model.file import ModelFile
from scorer.model.loaded import Model
from scorer.tables.extensions import FileName
from scorer.tables.formats import open_writer
from scorer.tables.joined import JoinedReader
from scorer.tables.reader import Chunk
from scorer.tables.writer import OutputSchema

BATCH_RESULTS = 2**19  # A batch has at most this many cells of results.

Show = Callable[[float, int], None]  # It takes the share of the file done, and its rows so far.


def score_stream(
    view: JoinedReader,
    model: Model,
    options: Options,
    journal: Journal,
    target: tuple[BinaryIO, FileName],
    threads: int,
    show: Show,
) -> tuple[Counts, int, list[str]]:
    """Write every row with its results.

    Return the counts, the number of rows that the journal had, and the text columns.
    """
    labels = model.manifest.labels
    texts = view.find_texts(options.text, model.manifest.text_columns)
    layout, joined = _layout(view, model, options, target[1])
    writer = open_writer(target[0], layout)

    def work(numbered: tuple[int, Chunk]) -> tuple[Any, ScoredBatch, bool, float]:
        batch = numbered[1]()
        rows = view.rows(batch.table, texts, joined)
        digest = hash_texts(rows.texts)
        scored = known = journal.find(numbered[0], digest)
        if scored is None:
            scores = model.scores(rows.texts)
            outcome = options.choose(scores, labels)
            scored = ScoredBatch(digest, outcome, Counts.of(scores, outcome, rows.unmatched))
        results = options.table(scored.outcome, model.file, writer.takes_codes)
        if joined:
            columns = [*rows.joined.columns, *results.columns]
            results = pa.Table.from_arrays(columns, schema=layout.results)
        return writer.encode(batch, results), scored, known is not None, batch.progress

    total, resumed = Counts(), 0
    wanted, most = view.wanted(list(writer.needs), texts), BATCH_RESULTS // len(layout.results)
    chunks = view.chunks(wanted, model.batch_bytes, most)
    try:
        with closing(ordered_map(work, enumerate(chunks), threads)) as finished:
            for number, (encoded, scored, known, progress) in enumerate(finished):
                if known:
                    resumed += scored.counts.rows
                else:
                    journal.add(number, scored)
                writer.write(encoded)
                total = Counts.total([total, scored.counts])
                show(progress, total.rows)
        writer.finish()
    except BaseException:
        writer.abandon()
        raise
    return total, resumed, texts


def _made_by(file: ModelFile) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": Path(file.name).name, "sha256": file.sha256}
    if file.escalation:
        facts["escalate"] = _made_by(file.escalation.file) | {"below": file.escalation.below}
    return facts


def _layout(
    view: JoinedReader, model: Model, options: Options, name: FileName
) -> tuple[OutputSchema, list[str]]:
    """Return the output's columns, and the names of those that come from the joined file."""
    asked = list(dict.fromkeys(view.find(column, "--keep") for column in options.keep or ()))
    joined = [column for column in asked if view.is_joined(column)]
    keep = None if options.keep is None else [column for column in asked if column not in joined]
    results = options.schema(model.file)
    OutputSchema(view.reader, keep, results, name, {}).check_clash(joined)
    fields = [view.join.table.field(column) for column in joined] if view.join else []
    metadata = {b"score.model": json.dumps(_made_by(model.file)).encode()}
    return OutputSchema(
        view.reader, keep, pa.schema([*fields, *results]), name, metadata, bool(joined)
    ), joined
