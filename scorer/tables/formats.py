"""Choose a reader and a writer by a file's extension. Each is imported when it is needed."""

import os
from collections.abc import Sequence
from typing import BinaryIO

from scorer.errors import ScoreError
from scorer.storage.places import Place, place_of
from scorer.tables.extensions import Compressing, parse_name
from scorer.tables.reader import Reader, ReadOptions
from scorer.tables.writer import OutputSchema, Writer


def open_reader(
    name: str | os.PathLike[str] | Place, reading: ReadOptions, expected: Sequence[str] = ()
) -> Reader:
    path = place_of(name) if isinstance(name, str | os.PathLike) else name
    if path.signature() is None:
        raise ScoreError(f"There is no file {path}; check the name.")
    match parse_name(path.name).format:
        case "parquet":
            from scorer.tables.parquet.reader import ParquetReader

            return ParquetReader(path, reading, expected)
        case "csv":
            from scorer.tables.csv.reader import CsvReader

            return CsvReader(path, reading, expected)
        case "jsonl":
            from scorer.tables.jsonl.reader import JsonReader

            return JsonReader(path, reading, expected)
    raise ScoreError(f"{path} is a workbook, which score only writes; save it as CSV in UTF-8.")


def open_writer(file: BinaryIO, layout: OutputSchema) -> Writer:
    layout.check_clash(layout.kept_names)
    if layout.output.compression:
        file = Compressing(file, layout.output.compression)  # type: ignore[assignment]
    match layout.output.format:
        case "parquet":
            from scorer.tables.parquet.copying import CopyingWriter, can_copy
            from scorer.tables.parquet.writer import ParquetWriter

            return (CopyingWriter if can_copy(layout) else ParquetWriter)(file, layout)
        case "csv":
            from scorer.tables.csv.writer import CsvWriter

            return CsvWriter(file, layout)
        case "jsonl":
            from scorer.tables.jsonl.writer import JsonWriter

            return JsonWriter(file, layout)
        case _:
            from scorer.tables.workbook import WorkbookWriter

            return WorkbookWriter(file, layout)
