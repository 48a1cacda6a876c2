"""Texts with their labels, for `score train` and `score eval`."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation.label_column import LabelColumn, has_class_labels
from scorer.model.labels import Label, label_key
from scorer.model.manifest import Manifest
from scorer.storage.places import Local, place_of
from scorer.tables.dataset import NameList, Names, find_sources, list_names
from scorer.tables.folder import is_label_folder, read_folder
from scorer.tables.formats import open_reader
from scorer.tables.growing import GrowingTexts
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import ReadOptions
from scorer.tables.source import Source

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
    unmatched: Array  # For each row, whether the joined file lacks its key.
    values: list[Label]  # The distinct labels, as they were typed.
    codes: Array  # Each row's position in `values`, or -1 if it has no label.
    type: pa.DataType | None  # It is None if the files do not say, or disagree.
    extras: dict[str, pa.Array]  # Further columns as text, by the option that named them.


class _Wanted(NamedTuple):
    """The columns as the user named them. A manifest supplies those that are not named."""

    text: Sequence[str]
    label: str | None
    manifest: Manifest | None
    extras: dict[str, str]

    @property
    def text_names(self) -> list[str]:
        return list(self.text or (self.manifest.columns if self.manifest else []))

    @property
    def label_name(self) -> str | None:
        return self.label or (self.manifest.label_column if self.manifest else None)

    def fixed_names(self, source: object, unit: str, reading: ReadOptions) -> tuple[list[str], str]:
        """Name the columns of a format that has one text and a label, and no names for them."""
        has_table_options = reading != ReadOptions(encoding=reading.encoding)
        if self.extras or len(self.text_names) > 1 or has_table_options:
            raise UsageError(
                f"{source} is read as one text for each {unit}, with no columns to pair, join or "
                "split; put the rows in a table, or leave out those options."
            )
        return list(self.text or ["text"]), self.label or "label"


class _Part(NamedTuple):
    """Some rows of a data set."""

    names: tuple[list[str], str]  # The names of the text columns, and of the label column.
    texts: list[pa.Array]  # The extra columns follow the text columns.
    labels: pa.ChunkedArray
    label_field: pa.Field
    unmatched: Array
    is_class_label: bool = False


def read_labelled(
    data: Names,
    reading: ReadOptions,
    text: Sequence[str],
    label: str | None,
    manifest: Manifest | None = None,
    verbatim: bool = False,
    **extras: str,
) -> Labelled:
    """Read files, folders and globs. A manifest supplies the columns that are not named.

    A label that stands for a missing value is no label, unless `verbatim` is set.
    """
    given = list_names(data)
    rows = _gather(given, reading, _Wanted(text, label, manifest, extras))
    classes = set(manifest.labels.keys) if manifest else set()
    if manifest:
        _check_one_label_each(rows, classes)
    return rows if verbatim else _without_missing(rows, classes, given)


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


def _without_missing(data: Labelled, classes: set[str], given: NameList) -> Labelled:
    """Read a spelling of a missing value as no label, unless it is one of a model's classes."""
    keys = [label_key(value) for value in data.values]
    others = set(keys) - MISSING_MARKS - MISSING_WORDS - {""}
    are_values = all(NUMBER.fullmatch(key) or key in ("true", "false") for key in others)
    missing = MISSING_MARKS | MISSING_WORDS if others and are_values else MISSING_MARKS
    codes = [code for code, key in enumerate(keys) if key in missing and key not in classes]
    if not codes:
        return data
    log.warning("%s: read %s as no label.", given, listing(data.values[code] for code in codes))
    return replace(data, codes=np.where(np.isin(data.codes, codes), -1, data.codes))


def _gather(given: NameList, reading: ReadOptions, wanted: _Wanted) -> Labelled:
    """Read batch by batch, so that no text is held twice."""
    if not given:
        raise UsageError("There is nothing to read; name a file or a folder.")
    names_columns = bool(wanted.text or wanted.label)
    folders = [name for name in dict.fromkeys(given) if is_label_folder(name, names_columns)]
    others = [name for name in given if name not in folders]
    sources = find_sources(others, reading) if others else []
    paths = [place.path for place in map(place_of, folders) if isinstance(place, Local)]

    names: tuple[list[str], str] | None = None
    columns: list[GrowingTexts] = []
    labels = LabelColumn()
    unmatched = [np.zeros(0, bool)]
    for part in _parts(paths, sources, reading, wanted):
        names = names or part.names
        columns = columns or [GrowingTexts() for _ in part.texts]
        for column, texts in zip(columns, part.texts, strict=True):
            column.append(texts)
        labels.append(part.labels, part.label_field, part.is_class_label)
        unmatched.append(part.unmatched)
    if names is None:
        raise ScoreError(f"No row of {given} has both text and a label, since it has no rows.")

    text_names, label_name = names
    arrays = [column.finish() for column in columns]
    return Labelled(
        columns=text_names,
        label_column=label_name,
        texts=arrays[: len(text_names)],
        unmatched=np.concatenate(unmatched),
        values=labels.values,
        codes=labels.codes,
        type=labels.type,
        extras=dict(zip(wanted.extras, arrays[len(text_names) :], strict=True)),
    )


def _parts(
    folders: list[Path], sources: list[Source], reading: ReadOptions, wanted: _Wanted
) -> Iterator[_Part]:
    for folder in folders:
        names = wanted.fixed_names(folder, "file", reading)
        for table in read_folder(folder, reading.encoding, wanted.text, wanted.label):
            yield _fixed_part(names, table)
    join = open_join(reading)
    named = [*wanted.text_names, wanted.label_name, *wanted.extras.values(), reading.on]
    expected = [name for name in named if name]
    for source in sources:
        with open_reader(source, reading, expected) as reader:
            if not reader.has_fixed_names:
                yield from _table_parts(JoinedReader(reader, join), wanted)
                continue
            names = wanted.fixed_names(source.place, "line", reading)
            for chunk in reader.chunks(reader.schema):
                yield _fixed_part(names, chunk().table)


def _fixed_part(names: tuple[list[str], str], table: pa.Table) -> _Part:
    texts = [table["text"].combine_chunks()]
    return _Part(names, texts, table["label"], table.field("label"), np.zeros(len(table), bool))


def _table_parts(view: JoinedReader, wanted: _Wanted) -> Iterator[_Part]:
    if not wanted.label_name or not wanted.text_names:
        raise UsageError("Name the columns with --text and --label.")
    if wanted.manifest:
        names = view.find_texts(wanted.text, wanted.manifest.text_columns, wanted.label_name)
    else:
        names = [view.find(name, "--text") for name in wanted.text]
    label = view.find(wanted.label_name, "--label")
    if label in names:
        raise ScoreError(f"The column {label!r} cannot be both --text and --label.")
    extras = [view.find(name, f"--{option}") for option, name in wanted.extras.items()]

    reader = view.reader
    if view.join and view.is_joined(label):
        typed, joined = [], [label]
        field = view.join.table.field(label)
    else:
        typed, joined = list(reader.select([label])), []
        [field] = typed
    is_class_label = not joined and has_class_labels(reader.metadata, label)
    for chunk in reader.chunks(view.wanted(typed, [*names, *extras])):
        table = chunk().table
        rows = view.rows(table, [*names, *extras], joined)
        labels = (rows.joined if joined else table)[label]
        yield _Part((names, label), rows.texts, labels, field, rows.unmatched, is_class_label)
