"""Texts with their labels, for `score train` and `score eval`."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, codes_of
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.labels import Label, label_key
from scorer.model.manifest import Manifest
from scorer.tables.columns import as_text
from scorer.tables.folder import read_folder
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import UNTYPED, ReadOptions

log = logging.getLogger(__name__)

# The patterns and spellings here are matched against `label_key`, which is in lower case.
NUMBER = re.compile(r"[-+]?[$\u20ac\u00a3]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)? ?%?")
# Databases, spreadsheets and pandas write these for a missing value, and they name no class.
MISSING_MARKS = {"\\n", "#n/a", "<na>"}
# These mean a missing value among numbers. Among words they can be classes: NA is Namibia.
MISSING_WORDS = {"na", "n/a", "n.a.", "nan", "null", "(null)", "none", "nil", "-", "?", "."}


@dataclass(frozen=True)
class Labelled:
    columns: list[str]
    label_column: str
    texts: list[pa.Array]
    unmatched: Array  # Whether the joined file lacks each row's key.
    values: list[Label]  # The distinct labels, as they were typed.
    codes: Array  # Each row's position in `values`, or -1 if it has no label.
    type: pa.DataType | None  # It is None if the file does not say.
    extras: dict[str, pa.Array]  # Further columns as text, by the option that named them.


def read_labelled(
    path: str | Path,
    reading: ReadOptions,
    text: Sequence[str],
    label: str | None,
    manifest: Manifest | None = None,
    verbatim: bool = False,
    **extras: str,
) -> Labelled:
    """Read a file or a folder. A manifest supplies the columns that are not named.

    A label that stands for a missing value is no label, unless `verbatim` is set.
    """
    if Path(path).is_dir():
        columns = manifest.columns if manifest else text
        if extras or len(columns) > 1 or reading != ReadOptions(encoding=reading.encoding):
            raise UsageError(
                f"A folder such as {path} is read as one text for each file, with no columns to "
                "pair, join or split; put the rows in one file, or leave out those options."
            )
        data = _read_folder(Path(path), reading, text, label)
    else:
        data = _read_file(path, reading, text, label, manifest, extras)
    classes = set(manifest.labels.keys) if manifest else set()
    if manifest:
        _check_one_label_each(data, classes)
    return data if verbatim else _without_missing(data, classes, path)


def tags_of(key: str) -> list[str]:
    """Split a label that is a list of tags, such as `a,b`, `a|b`, `a; b` or `['a', 'b']`."""
    parts = re.split(r"[,|;]|' '", key)
    tags = [part.strip(" []{}()'\"") for part in parts]
    return [tag for tag in tags if tag]


def _check_one_label_each(data: Labelled, classes: set[str]) -> None:
    for value in data.values:
        key = label_key(value)
        tags = tags_of(key)
        if key not in classes and len(tags) > 1 and classes.issuperset(tags):
            raise ScoreError(
                f"The column {data.label_column!r} holds several tags in a row, such as "
                f"{listing([value])}, and the model is not multi-label; give each row one label."
            )


def _without_missing(data: Labelled, classes: set[str], path: str | Path) -> Labelled:
    """Read a spelling of a missing value as no label, unless it is one of a model's classes."""
    keys = [label_key(value) for value in data.values]
    others = set(keys) - MISSING_MARKS - MISSING_WORDS - {""}
    are_values = all(NUMBER.fullmatch(key) or key in ("true", "false") for key in others)
    missing = MISSING_MARKS | MISSING_WORDS if others and are_values else MISSING_MARKS
    codes = [code for code, key in enumerate(keys) if key in missing and key not in classes]
    if not codes:
        return data
    log.warning("%s: read %s as no label.", path, listing(data.values[code] for code in codes))
    return replace(data, codes=np.where(np.isin(data.codes, codes), -1, data.codes))


def _read_folder(
    path: Path, reading: ReadOptions, text: Sequence[str], label: str | None
) -> Labelled:
    """A folder has no columns, so `text` and `label` only name those that the model will expect."""
    table = read_folder(path, reading.encoding, text, label)
    texts = [as_text(table["text"], "text")]
    unmatched = np.zeros(len(table), bool)
    return Labelled(
        list(text or ["text"]), label or "label", texts, unmatched, *_labels(table, "label"), {}
    )


def _read_file(
    path: str | Path,
    reading: ReadOptions,
    text: Sequence[str],
    label: str | None,
    manifest: Manifest | None,
    extras: dict[str, str],
) -> Labelled:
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
