"""The path of a batch: read, score and write, all overlapped."""

import hashlib
import json
import time
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, cast

import pyarrow as pa

from scorer.jobs.batches import BatchScorer, Pace, Streamed
from scorer.jobs.journal import Journal
from scorer.jobs.options import Options
from scorer.model.loaded import Model
from scorer.model.scorers import Scorer
from scorer.model.tasks.task import Outcome
from scorer.storage.appending import Appender
from scorer.tables.columns import name_key
from scorer.tables.extensions import FileName
from scorer.tables.formats import open_writer
from scorer.tables.joined import JoinedReader
from scorer.tables.reader import Batch
from scorer.tables.writer import OutputSchema


def expected_columns(scorer: Scorer, options: Options) -> list[str]:
    """Name the columns that a run will ask for, by which a reader can tell the header."""
    own = [name for member in scorer.members.values() for name in member.manifest.columns]
    key = [options.reading.on] if options.reading.on else []
    return [*(options.text or dict.fromkeys(own)), *(options.keep or ()), *key]


def score_stream(
    reader: JoinedReader,
    model: Model,
    options: Options,
    journal: Journal,
    target: tuple[BinaryIO, FileName],
    pace: Pace,
) -> Streamed:
    """Write every row with its results."""
    scorer, (file, name) = model.scorer, target
    batches = BatchScorer(reader, model, options, journal, pace)
    schema, joined = _output_schema(reader, scorer, batches.result_schema, options, name)
    timer = batches.timer

    def encode(batch: Batch, joined_columns: pa.Table, outcomes: list[Outcome]) -> Any:
        columns = [*joined_columns.columns, *scorer.result_columns(outcomes, writer.takes_codes)]
        if joined:
            return writer.encode(batch, pa.Table.from_arrays(columns, schema=schema.results))
        return writer.encode(batch, pa.Table.from_arrays(columns, schema.results.names))

    with closing(Appender(file, pace.threads, partial(timer.timed, "write"))) as appender:
        # A workbook is a zip archive, whose writer goes back over what it wrote.
        writer = open_writer(file if name.format == "xlsx" else cast(BinaryIO, appender), schema)
        try:
            with closing(batches.run(list(writer.needs), joined, encode)) as finished:
                for encoded in finished:
                    timer.timed("write", writer.write, encoded)
            if time.perf_counter() > pace.deadline:
                writer.abandon()
            else:
                timer.timed("write", writer.finish)
            appender.finish()
        except BaseException:
            writer.abandon()
            raise
    if not reader.reader.source.shares_schema:
        return batches.totals()
    return batches.totals()._replace(shared_columns=_hash_columns(writer.needs, schema))


def _hash_columns(kept: pa.Schema, schema: OutputSchema) -> str:
    """Of the formats that need one schema, only Parquet has types."""
    has_types = schema.output.format == "parquet"
    keys = schema.reader.source.mirrored_keys
    # With --keep, each file's output spells a name as that file does.
    columns = [
        (name_key(field.name), str(field.type) if has_types else "")
        for field in kept
        if field.name not in keys
    ]
    return hashlib.sha256(json.dumps(columns).encode()).hexdigest()[:16]


def _output_schema(
    reader: JoinedReader, scorer: Scorer, results: pa.Schema, options: Options, name: FileName
) -> tuple[OutputSchema, list[str]]:
    """Return the output's columns, and the names of those that come from the joined file."""
    asked = list(dict.fromkeys(reader.find(column, "--keep") for column in options.keep or ()))
    joined = [column for column in asked if reader.is_joined(column)]
    keep = None if options.keep is None else [column for column in asked if column not in joined]
    OutputSchema(reader.reader, keep, results, name, {}).check_clash(joined)
    fields = [reader.join.table.field(column) for column in joined] if reader.join else []
    metadata = {b"score.model": json.dumps(scorer.provenance()).encode()}
    added = pa.schema([*fields, *results])
    return OutputSchema(reader.reader, keep, added, name, metadata, bool(joined)), joined
