"""Choose a reader and a writer by a file's extension. Each is imported when it is needed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from scorer.errors import ScoreError, UsageError
from scorer.tables.reader import Reader, Reading
from scorer.tables.writer import Layout, Writer

FORMATS = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
}


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise UsageError(
            f"The name {path} does not tell its format; end it in .parquet, .csv, .tsv or .jsonl."
        )
    return FORMATS[path.suffix.lower()]


def open_reader(
    name: str | os.PathLike[str], reading: Reading, expected: Sequence[str] = ()
) -> Reader:
    path = Path(name)
    if not path.is_file():
        raise ScoreError(f"There is no file {path}; check the name.")
    match format_of(path):
        case "parquet":
            from scorer.tables.parquet import ParquetReader

            return ParquetReader(path, reading, expected)
        case "csv":
            from scorer.tables.delimited import CsvReader

            return CsvReader(path, reading, expected)
        case _:
            from scorer.tables.jsonl import JsonReader

            return JsonReader(path, reading, expected)


def open_writer(file: BinaryIO, layout: Layout) -> Writer:
    layout.check_clash(layout.kept_names)
    match format_of(layout.output):
        case "parquet":
            from scorer.tables.parquet import ParquetWriter
            from scorer.tables.splice import SpliceWriter, can_splice

            return (SpliceWriter if can_splice(layout) else ParquetWriter)(file, layout)
        case "csv":
            from scorer.tables.delimited import CsvWriter

            return CsvWriter(file, layout)
        case _:
            from scorer.tables.jsonl import JsonWriter

            return JsonWriter(file, layout)
