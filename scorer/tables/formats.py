"""Choose a reader and a writer by a file's extension. Each is imported when it is needed."""

import os
from collections.abc import Sequence
from typing import BinaryIO

from scorer.errors import ScoreError
from scorer.storage.places import place_of
from scorer.tables.extensions import Compressing, parse_name
from scorer.tables.reader import Reader, ReadOptions, Request
from scorer.tables.source import Source
from scorer.tables.writer import OutputSchema, Writer


def open_reader(
    source: Source | str | os.PathLike[str],
    reading: ReadOptions,
    expected: Sequence[str] = (),
    bad_rows: dict[int, bytes] | None = None,
) -> Reader:
    """Open one file. `Request` explains the arguments."""
    if not isinstance(source, Source):
        source = Source(place_of(source))
    request = Request(source, reading, expected, bad_rows)
    path = source.place
    if path.signature() is None:
        raise ScoreError(f"There is no file {path}; check the name.")
    match parse_name(path.name).format:
        case "parquet":
            from scorer.tables.parquet.reader import ParquetReader

            return ParquetReader(request)
        case "csv":
            from scorer.tables.csv.reader import CsvReader

            return CsvReader(request)
        case "jsonl":
            from scorer.tables.jsonl.reader import JsonReader

            return JsonReader(request)
    raise ScoreError(f"{path} is a workbook, which score only writes; save it as CSV in UTF-8.")


def open_writer(file: BinaryIO, layout: OutputSchema) -> Writer:
    layout.check_clash(layout.kept_names)
    if layout.output.compression:
        file = Compressing(file, layout.output.compression)  # type: ignore[assignment]
    match layout.output.format:
        case "parquet":
            from scorer.tables.parquet.copying import CopyingWriter, can_copy
            from scorer.tables.parquet.writer import ParquetWriter

            stored = layout.reader.copyable.parquet
            if stored and can_copy(stored, layout):
                return CopyingWriter(file, layout, stored)
            return ParquetWriter(file, layout)
        case "csv":
            from scorer.tables.csv.writer import CsvWriter

            return CsvWriter(file, layout)
        case "jsonl":
            from scorer.tables.jsonl.writer import JsonWriter

            return JsonWriter(file, layout)
        case _:
            from scorer.tables.workbook import WorkbookWriter

            return WorkbookWriter(file, layout)
