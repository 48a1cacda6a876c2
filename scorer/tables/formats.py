"""Choose a reader and a writer by a file's format. Each is imported when it is needed."""

import os
from collections.abc import Sequence

from scorer.errors import ScoreError
from scorer.storage.appending import Appender
from scorer.storage.places import Place, place_of
from scorer.tables.reader import EmptyFile, Reader, ReadOptions, Request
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
        source = Source.of(_existing(place_of(source)))
    request = Request(source, reading, expected, bad_rows)
    if source.surveyed_as and source.surveyed_as != source.place.signature():
        raise ScoreError(f"{source.place} changed while it was read; run this again.")
    try:
        return open_columns(request)
    except EmptyFile:
        if not source.is_part:
            raise
        from scorer.tables.extended import EmptyPart

        return EmptyPart(request)


def open_columns(request: Request) -> Reader:
    """Open a file with its own columns, and those that its source gives it."""
    source = request.source
    reader = open_file(request)
    lacks_columns = not set(request.expected) <= set(reader.names)
    if not (lacks_columns or source.schema or source.shared_schema):
        return reader
    from scorer.tables.extended import DeclaredReader, ExtendedReader

    if source.schema:
        reader = DeclaredReader(request, reader, source.schema)
    return ExtendedReader(request, reader)


def open_file(request: Request) -> Reader:
    """Open a file with only its own columns."""
    source = request.source
    if source.fault:
        raise ScoreError(source.fault)
    signature = source.place.signature()
    if signature is None:
        raise _no_file(source.place)
    if source.is_part and not signature[0] and not source.schema:
        source.place.open().close()  # This refuses a pipe, which has no size either.
        raise EmptyFile(f"{source.place} is empty.")
    match source.name.format:
        case "parquet":
            from scorer.tables.parquet.reader import ParquetReader

            return ParquetReader(request)
        case "arrow":
            from scorer.tables.arrow import ArrowReader

            return ArrowReader(request)
        case "jsonl":
            from scorer.tables.jsonl.reader import JsonReader

            return JsonReader(request)
        case "xlsx":
            from scorer.tables.xlsx.reader import WorkbookReader

            return WorkbookReader(request)
    from scorer.tables.csv.reader import CsvReader
    from scorer.tables.fasttext import FastTextReader, has_fasttext_lines

    return FastTextReader(request) if has_fasttext_lines(request) else CsvReader(request)


def _existing(place: Place) -> Place:
    if place.signature() is None:
        raise _no_file(place)
    return place


def _no_file(place: Place) -> ScoreError:
    return ScoreError(f"There is no file {place}; check the name.")


def open_writer(file: Appender, layout: OutputSchema) -> Writer:
    layout.check_clash(layout.kept_names)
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
            from scorer.tables.xlsx.writer import WorkbookWriter

            return WorkbookWriter(file, layout)
