"""Texts with their labels, for `score train` and `score eval`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, listing
from scorer.labelled.frames import Data, Frame, as_data
from scorer.labelled.label_column import LabelColumn, has_class_labels
from scorer.labelled.label_forms import FORMS, Column, joined_indicators, tags_of, task_of, tidied
from scorer.model.labels import label_key
from scorer.model.manifest import Manifest
from scorer.model.tasks import TASKS
from scorer.storage.places import Local, place_of
from scorer.tables.dataset import NameList, find_sources
from scorer.tables.folder import is_label_folder, read_folder
from scorer.tables.formats import open_reader
from scorer.tables.growing import GrowingTexts
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import ReadOptions


@dataclass(frozen=True)
class Labelled:
    columns: list[str]
    label_column: str
    texts: list[pa.Array]
    unmatched: Array  # For each row, whether the joined file lacks its key.
    values: list[Any]  # The distinct labels in the task's form: values, tuples of them, or floats.
    codes: Array  # Each row's position in `values`, or -1 if it has no label.
    type: pa.DataType | None  # It is None if the files do not say, or disagree.
    extras: dict[str, pa.Array]  # Further columns as text, by the option that named them.
    task: str = "single"
    indicators: Sequence[str] = ()  # If several columns of 0 and 1 gave the labels, their names.
    separator: str | None = None


class _Wanted(NamedTuple):
    """The columns as the user named them. A manifest supplies those that are not named."""

    text: Sequence[str]
    labels: Sequence[str]
    manifest: Manifest | None
    extras: dict[str, str]

    @property
    def text_names(self) -> list[str]:
        return list(self.text or (self.manifest.columns if self.manifest else []))

    @property
    def label_names(self) -> list[str]:
        if self.labels or not self.manifest:
            return list(self.labels)
        return [self.manifest.label_column]

    def fixed_names(
        self, source: object, unit: str, reading: ReadOptions
    ) -> tuple[list[str], list[str]]:
        """Name the columns of a format that has one text and a label, and no names for them."""
        has_table_options = reading != ReadOptions(encoding=reading.encoding)
        if self.extras or len(self.text_names) > 1 or len(self.labels) > 1 or has_table_options:
            raise UsageError(
                f"{source} is read as one text for each {unit}, with no columns to pair, join or "
                "split; put the rows in a table, or leave out those options."
            )
        return list(self.text or ["text"]), list(self.labels or ["label"])


class _Part(NamedTuple):
    """Some rows of a data set."""

    names: tuple[list[str], list[str]]  # The names of the text columns, and of the labels'.
    texts: list[pa.Array]  # The extra columns follow the text columns.
    # Each label column comes with its field, and with whether it is a Hugging Face `ClassLabel`.
    labels: list[tuple[pa.ChunkedArray, pa.Field, bool]]
    unmatched: Array


class _Gathered(NamedTuple):
    text_names: list[str]
    texts: list[pa.Array]  # The extra columns follow the text columns.
    labels: list[LabelColumn]
    unmatched: Array


def read_labelled(
    data: Data,
    reading: ReadOptions,
    text: Sequence[str],
    label: str | Sequence[str] | None,
    manifest: Manifest | list[Manifest] | None = None,
    verbatim: bool = False,
    task: str = "single",
    separator: str | None = None,
    **extras: str,
) -> Labelled:
    """Read a table, or files. A manifest supplies the task, and any unnamed columns.

    With the task "auto", the labels decide. A label that stands for a missing value is no label,
    unless `verbatim` is set. Of several manifests, the first leads, and the labels of all are kept.
    """
    given = as_data(data)
    if not isinstance(label, Sequence | None):
        raise UsageError("--label takes a column's name; put the labels in a column of the data.")
    manifests = [manifest] if isinstance(manifest, Manifest) else manifest or []
    manifest = manifests[0] if manifests else None
    label_names = [label] if isinstance(label, str) else label or _indicator_columns(manifests)
    wanted = _Wanted(text, label_names, manifest, extras)
    task = _task_for_options(manifest.task if manifest else task, wanted.labels, separator)
    rows = _gather(given, reading, wanted)
    indicators = [column.name for column in rows.labels] if len(rows.labels) > 1 else []
    if manifest and not indicators:
        separator = separator or manifest.scoring_task.settings.label_separator
    may_be_numbers = task == "regression" or (task == "auto" and not verbatim)
    if may_be_numbers and (labels := rows.labels[0].continuous()):
        task = "regression"
    else:
        columns = [column.finish() for column in rows.labels]
        if not verbatim:
            classes = {key for found in manifests for key in found.labels.keys}
            columns = [tidied(column, classes, given) for column in columns]
        if task == "auto":
            task = task_of(columns[0], verbatim)
        labels = joined_indicators(columns) if indicators else FORMS[task](columns[0], separator)
        for found in manifests:
            _check_indicators(indicators, found)
            _check_no_joined_tags(labels, found)
    width = len(rows.text_names)
    return Labelled(
        columns=rows.text_names,
        label_column=labels.name,
        texts=rows.texts[:width],
        unmatched=rows.unmatched,
        values=labels.values,
        codes=labels.codes,
        type=labels.type,
        extras=dict(zip(extras, rows.texts[width:], strict=True)),
        task=task,
        indicators=indicators,
        separator=separator,
    )


def _task_for_options(task: str, labels: Sequence[str], separator: str | None) -> str:
    """Several label columns, or a separator, call for a multi-label model."""
    if separator is None and len(labels) <= 1:
        return task
    if separator == "":
        raise UsageError("--label-separator is empty; give the text between two labels.")
    if separator and len(labels) > 1:
        raise UsageError("--label-separator splits one column; give one --label, or leave it out.")
    if len(set(map(label_key, labels))) < len(labels):
        raise UsageError("--label names a column twice; give each one once.")
    if task not in ("auto", "multilabel"):
        option = "--label-separator" if separator else "A second --label"
        raise UsageError(f"{option} has no meaning for a {TASKS[task].title} model; leave it out.")
    return "multilabel"


def _indicator_columns(manifests: list[Manifest]) -> list[str]:
    """If the first model learnt from columns of 0 and 1, name those of all the models."""
    columns = [found.scoring_task.settings.label_columns for found in manifests]
    if not columns or not columns[0]:
        return []
    names: dict[str, str] = {}
    for name in chain.from_iterable(columns):
        names.setdefault(label_key(name), name)
    return list(names.values())


def _check_indicators(names: list[str], manifest: Manifest) -> None:
    present = set(manifest.labels.match(names))
    absent = [name for number, name in enumerate(manifest.labels.names) if number not in present]
    if names and absent:
        raise ScoreError(
            f"No column stands for the model's labels {listing(absent)}; give a --label for "
            "each, with the label's name."
        )


def _check_no_joined_tags(labels: Column, manifest: Manifest) -> None:
    """Refuse a label such as `a,b` if `a` and `b` are the model's labels."""
    classes = set(manifest.labels.keys)
    for value in labels.values:
        is_list = isinstance(value, tuple)
        for label in value if is_list else [value]:
            if not isinstance(label, str) or (key := label_key(label)) in classes:
                continue
            if len(tags := tags_of(key)) > 1 and classes.issuperset(tags):
                remedy = " and the model is not multi-label; give each row one label"
                if is_list:
                    remedy = " as one label; split them with --label-separator"
                raise ScoreError(
                    f"The column {labels.name!r} holds several tags in a row, such as "
                    f"{listing([label])},{remedy}."
                )


def label_folders(given: NameList, names_columns: bool) -> tuple[list[Path], list[str]]:
    """Tell the folders that have a subfolder for each label from the names of tables."""
    folders = [name for name in dict.fromkeys(given) if is_label_folder(name, names_columns)]
    paths = [place.path for place in map(place_of, folders) if isinstance(place, Local)]
    return paths, [name for name in given if name not in folders]


def _gather(given: NameList | Frame, reading: ReadOptions, wanted: _Wanted) -> _Gathered:
    """Read batch by batch, so that no text is held twice."""
    if not given:
        raise UsageError("There is nothing to read; name a file or a folder.")
    names: tuple[list[str], list[str]] | None = None
    columns: list[GrowingTexts] = []
    labels: list[LabelColumn] = []
    unmatched = [np.zeros(0, bool)]
    for part in _parts(given, reading, wanted):
        if names is None:
            names = part.names
            columns = [GrowingTexts() for _ in part.texts]
            labels = [LabelColumn(name) for name in names[1]]
        for column, texts in zip(columns, part.texts, strict=True):
            column.append(texts)
        for label_column, cells in zip(labels, part.labels, strict=True):
            label_column.append(*cells)
        unmatched.append(part.unmatched)
    if names is None:
        raise ScoreError(f"No row of {given} has both text and a label, since it has no rows.")

    text_names, _ = names
    arrays = [column.finish() for column in columns]
    return _Gathered(text_names, arrays, labels, np.concatenate(unmatched))


def _parts(given: NameList | Frame, reading: ReadOptions, wanted: _Wanted) -> Iterator[_Part]:
    if isinstance(given, Frame):
        yield from _table_parts(JoinedReader(given, open_join(reading)), wanted)
        return
    folders, others = label_folders(given, bool(wanted.text or wanted.labels))
    sources = find_sources(others) if others else []
    for folder in folders:
        names = wanted.fixed_names(folder, "file", reading)
        label = next(iter(wanted.labels), None)
        for table in read_folder(folder, reading.encoding, wanted.text, label):
            yield _fixed_part(names, table)
    join = open_join(reading)
    named = [*wanted.text_names, *wanted.label_names, *wanted.extras.values(), reading.on]
    expected = [name for name in named if name]
    for source in sources:
        with open_reader(source, reading, expected) as reader:
            if not reader.has_fixed_names:
                yield from _table_parts(JoinedReader(reader, join), wanted)
                continue
            names = wanted.fixed_names(source.place, "line", reading)
            for chunk in reader.chunks(reader.schema):
                yield _fixed_part(names, chunk().table)


def _fixed_part(names: tuple[list[str], list[str]], table: pa.Table) -> _Part:
    texts = [table["text"].combine_chunks()]
    labels = [(table["label"], table.field("label"), False)]
    return _Part(names, texts, labels, np.zeros(len(table), bool))


def _table_parts(view: JoinedReader, wanted: _Wanted) -> Iterator[_Part]:
    if not wanted.label_names or not wanted.text_names:
        raise UsageError("Name the columns with --text and --label.")
    if wanted.manifest:
        names = view.find_texts(wanted.text, wanted.manifest.text_columns, wanted.label_names[0])
    else:
        names = [view.find(name, "--text") for name in wanted.text]
    labels = [view.find(name, "--label") for name in wanted.label_names]
    if both := [label for label in labels if label in names]:
        raise ScoreError(f"The column {both[0]!r} cannot be both --text and --label.")
    extras = [view.find(name, f"--{option}") for option, name in wanted.extras.items()]

    reader = view.reader
    joined = [label for label in labels if view.join and view.is_joined(label)]
    own = [label for label in labels if label not in joined]
    typed = list(reader.select(own)) if own else []
    fields = dict(zip(own, typed, strict=True))
    if view.join:
        fields |= {label: view.join.table.field(label) for label in joined}
    class_labels = {label for label in own if has_class_labels(reader.metadata, label)}
    for chunk in reader.chunks(view.wanted(typed, [*names, *extras])):
        table = chunk().table
        rows = view.rows(table, [*names, *extras], joined)
        cells = []
        for label in labels:
            column = rows.joined[label] if label in joined else table[label]
            cells.append((column, fields[label], label in class_labels))
        yield _Part((names, labels), rows.texts, cells, rows.unmatched)
