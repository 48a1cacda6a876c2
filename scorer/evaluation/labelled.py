"""Texts with their labels, for `score train` and `score eval`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of
from scorer.errors import ScoreError, UsageError
from scorer.model.labels import Label, label_key
from scorer.model.manifest import Manifest
from scorer.tables.columns import as_text
from scorer.tables.folder import read_folder
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import UNTYPED, ReadOptions


@dataclass(frozen=True)
class Labelled:
    columns: list[str]
    label_column: str
    texts: list[pa.Array]
    unmatched: Array  # per row: the joined file does not have its key
    values: list[Label]  # the distinct labels, as they were typed
    codes: Array  # each row's position in `values`, or -1 if it has no label
    type: pa.DataType | None  # None if the file does not say
    extras: dict[str, pa.Array]  # further columns as text, by the option that named them


def read_labelled(
    path: str | Path,
    reading: ReadOptions,
    text: Sequence[str],
    label: str | None,
    manifest: Manifest | None = None,
    **extras: str,
) -> Labelled:
    """Read a file or a folder. A manifest supplies the columns that are not named."""
    if Path(path).is_dir():
        if extras or reading.join or len(manifest.columns if manifest else text) > 1:
            raise UsageError(
                f"The folder {path} has one text and a label for each row; use a file."
            )
        table = read_folder(Path(path), reading.encoding)
        texts, unmatched = [as_text(table["text"], "text")], np.zeros(len(table), bool)
        return Labelled(
            list(text or ["text"]), label or "label", texts, unmatched, *_labels(table, "label"), {}
        )

    label = label or (manifest.label_column if manifest else None)
    if not label or not (text or manifest):
        raise UsageError("Name the columns with --text and --label.")
    expected = [*(text or (manifest.columns if manifest else [])), label, reading.on or label]
    with open_reader(path, reading, expected) as reader:
        view = JoinedReader(reader, open_join(reading))
        names = (
            view.find_texts(text, manifest.text_columns, label)
            if manifest
            else [view.find(n, "--text") for n in text]
        )
        label = view.find(label, "--label")
        if label in names:
            raise ScoreError(f"The column {label!r} cannot be both --text and --label.")
        extras = {option: view.find(name, f"--{option}") for option, name in extras.items()}
        typed = [] if view.is_joined(label) else list(reader.select([label]))
        table = reader.read(view.wanted(typed, [*names, *extras.values()]))
    found = view.rows(table, [*names, *extras.values()], [] if typed else [label])
    columns = [as_text(column, "") for column in found.texts]
    return Labelled(
        names,
        label,
        columns[: len(names)],
        found.unmatched,
        *_labels(table if typed else found.joined, label),
        dict(zip(extras, columns[len(names) :], strict=True)),
    )


def _labels(table: pa.Table, name: str) -> tuple[list[Label], Array, pa.DataType | None]:
    labels = table[name].combine_chunks()
    kind = labels.type.value_type if pa.types.is_dictionary(labels.type) else labels.type
    if pa.types.is_nested(kind) or kind == pa.json_():
        raise ScoreError(f"The column {name!r} holds nested values; give each row one label.")
    if not (pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_())):
        labels, kind = as_text(labels, name).cast(pa.binary()), pa.string()
    try:
        distinct = labels.cast(kind).dictionary_encode()
    except pa.ArrowInvalid:
        raise ScoreError(f"The labels in {name!r} are not UTF-8 text; check --label.") from None
    values, codes = distinct.dictionary.to_pylist(), codes_of(distinct)
    labelled = np.array([*(bool(label_key(value)) for value in values), False])
    untyped = table.schema.field(name).metadata == UNTYPED
    return values, np.where(labelled[codes], codes, -1), None if untyped else kind
