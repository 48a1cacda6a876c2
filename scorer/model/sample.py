"""Some of a file's texts, to check or time a model on."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import to_arrow
from scorer.errors import ScoreError
from scorer.model.manifest import Manifest
from scorer.tables.columns import as_text
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import ReadOptions
from scorer.text.inputs import blank_rows

SAMPLE_BYTES = 2**24


def read_sample(
    path: str | os.PathLike[str],
    reading: ReadOptions,
    asked: Sequence[str],
    manifest: Manifest,
    rows: int = 2**20,
) -> list[pa.Array]:
    """Return the model's columns from the file's first rows that are not blank."""
    parts, size, count = [], 0, 0
    with open_reader(path, reading, asked or manifest.columns) as reader:
        view = JoinedReader(reader, open_join(reading))
        names = view.find_texts(asked, manifest.text_columns, manifest.label_column)
        for chunk in reader.chunks(view.wanted([], names)):
            columns = [as_text(column, "") for column in view.rows(chunk().table, names).texts]
            kept = to_arrow(
                np.flatnonzero(
                    ~blank_rows(columns, manifest.tokenizer.streams[0].encoder.characters)
                )
            )
            parts.append([column.cast(pa.large_binary()).take(kept) for column in columns])
            size, count = size + sum(column.nbytes for column in parts[-1]), count + len(kept)
            if size > SAMPLE_BYTES or count >= rows:
                break
    if not count:
        raise ScoreError(f"No row of {path} has any text; name the right column with --text.")
    return [pa.concat_arrays(column)[:rows] for column in zip(*parts, strict=True)]
