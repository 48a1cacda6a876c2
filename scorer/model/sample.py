"""Read a sample of a data set's texts, on which a model can be checked or timed."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import to_arrow
from scorer.errors import ScoreError
from scorer.model.manifest import Manifest
from scorer.tables.columns import TextColumns, as_text
from scorer.tables.dataset import Names, find_sources, list_names
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import ReadOptions
from scorer.text.columns import blank_rows

SAMPLE_BYTES = 2**24


def read_sample(
    data: Names,
    reading: ReadOptions,
    asked: Sequence[str],
    manifest: Manifest,
    rows: int = 2**20,
) -> list[pa.Array]:
    """Return the model's columns from the first rows that are not blank."""
    parts, size, count = [], 0, 0
    characters = manifest.tokenizer.streams[0].encoder.characters
    for columns in text_batches(data, reading, asked, manifest.text_columns, manifest.label_column):
        kept = to_arrow(np.flatnonzero(~blank_rows(columns, characters)))
        parts.append([column.cast(pa.large_binary()).take(kept) for column in columns])
        size += sum(column.nbytes for column in parts[-1])
        count += len(kept)
        if size > SAMPLE_BYTES or count >= rows:
            break
    if not count:
        named = ", ".join(list_names(data))
        raise ScoreError(f"No row of {named} has any text; name the right column with --text.")
    return [pa.concat_arrays(column)[:rows] for column in zip(*parts, strict=True)]


def text_batches(
    data: Names, reading: ReadOptions, asked: Sequence[str], columns: TextColumns, label: str = ""
) -> Iterator[list[pa.Array]]:
    join = open_join(reading)
    expected = [*(asked or columns.names), *filter(None, [reading.on])]
    for source in find_sources(data):
        with open_reader(source, reading, expected) as reader:
            yield from batches_of(JoinedReader(reader, join), asked, columns, label)


def batches_of(
    reader: JoinedReader, asked: Sequence[str], columns: TextColumns, label: str = ""
) -> Iterator[list[pa.Array]]:
    names = reader.find_texts(asked, columns, label)
    for chunk in reader.reader.chunks(reader.wanted([], names)):
        yield [as_text(column, "") for column in reader.rows(chunk().table, names).texts]
