"""Read texts with their labels, for `score train`, `score eval` and `score audit`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError, UsageError, listing
from scorer.labelled import label_forms
from scorer.labelled.frames import Data, Frame, as_data
from scorer.labelled.growing_texts import GrowingTexts
from scorer.labelled.label_checks import check_not_joined
from scorer.labelled.label_column import (
    NO,
    NO_LABEL,
    YES,
    ClassNames,
    LabelColumn,
    Labelled,
    StoredLabels,
    class_names_of,
)
from scorer.model.labels import Labels, label_key
from scorer.model.manifest import Manifest
from scorer.model.tasks import TASKS
from scorer.storage.places import Local, place_of
from scorer.tables.columns import name_key
from scorer.tables.dataset import NameList, find_sources
from scorer.tables.folder import is_label_folder, read_folder
from scorer.tables.formats import open_reader
from scorer.tables.joined import JoinedReader, open_join
from scorer.tables.reader import ReadOptions

__all__ = ["Labelled", "label_folders", "read_labelled"]

log = logging.getLogger(__name__)

LABEL_TWICE = "--label names a column twice; give each one once."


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
        """Name the text and the label of a format that has no header, such as fastText's."""
        has_table_options = reading != ReadOptions(encoding=reading.encoding)
        if self.extras or len(self.text_names) > 1 or len(self.labels) > 1 or has_table_options:
            raise UsageError(
                f"{source} is read as one text for each {unit}, with no columns to pair, join or "
                "split; put the rows in a table, or leave out those options."
            )
        return list(self.text or ["text"]), list(self.labels or ["label"])


class _Part(NamedTuple):
    """A batch of a data set's rows."""

    text_names: list[str]
    texts: list[pa.Array]  # The extra columns follow the text columns.
    labels: Mapping[str, tuple[pa.ChunkedArray, pa.Field, ClassNames]]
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
    known: Labels | None = None,
    **extras: str,
) -> Labelled:
    """Read a table, or files. With the task "auto", the labels decide.

    A model's manifest supplies the task, any columns that are not named, and the classes to
    expect. If there are several manifests, the first supplies the task and the columns. If there
    is none, `known` may give the classes.

    With `verbatim`, a cell such as NA or [a, b] is a label as it stands. `extras` names further
    columns to read as text, by their options, as in `weight="votes"`.
    """
    given = as_data(data)
    if not isinstance(label, Sequence | None):
        raise UsageError("--label takes a column's name; put the labels in a column of the data.")
    manifests = [manifest] if isinstance(manifest, Manifest) else manifest or []
    manifest = manifests[0] if manifests else None
    expected = [known] if known else [found.labels for found in manifests]
    label_names = [label] if isinstance(label, str) else label or _indicator_columns(manifests)
    task = _task_for_options(manifest.task if manifest else task, label_names, separator)

    wanted = _Wanted(text, label_names, manifest, extras)
    text_names, columns, stored, unmatched = _gather(given, reading, wanted)
    texts, extra_columns = columns[: len(text_names)], columns[len(text_names) :]

    def decoded(labels: StoredLabels, use_names: bool) -> LabelColumn:
        column = labels.decode(use_names)
        column = _without_headers(
            column, dict(zip(text_names, texts, strict=True)), unmatched, given
        )
        if verbatim or use_names:
            return column
        classes = {key for found in expected for key in found.keys}
        column = label_forms.without_missing(column, classes, given)
        return label_forms.with_written_lists(column, classes, task)

    first = stored[0]
    indicators = [labels.name for labels in stored] if len(stored) > 1 else []
    use_names = not indicators and task != "regression" and _should_use_names(first, expected)
    may_be_numbers = task == "regression" or (task == "auto" and not verbatim)
    if indicators:
        for found in manifests:
            _check_indicators(indicators, found)
        flags = [decoded(labels, _are_yes_and_no(labels)) for labels in stored]
        labels = label_forms.joined_indicators(flags)
    elif may_be_numbers and (numbers := first.continuous()):
        task, labels = "regression", numbers
    else:
        labels = decoded(first, use_names)
        if task == "auto":
            task = label_forms.task_of(labels, verbatim or use_names)
        if manifest:
            separator = separator or manifest.scoring_task.settings.label_separator
        labels = label_forms.FORMS[task](labels, separator)
        if not expected:
            labels = label_forms.with_one_case(labels)
        for found in manifests:
            check_not_joined(labels, found.labels)

    orders = first.class_orders() if use_names else []
    numbered_names = orders[0] if len(orders) == 1 else ()
    return Labelled(
        columns=text_names,
        label_column=labels.name,
        texts=texts,
        unmatched=unmatched,
        values=labels.values,
        codes=labels.codes,
        type=labels.type,
        extras=dict(zip(extras, extra_columns, strict=True)),
        task=task,
        indicators=indicators,
        separator=separator,
        has_class_names=use_names,
        class_numbers={name: number for number, name in enumerate(numbered_names)},
    )


def _should_use_names(labels: StoredLabels, models: list[Labels]) -> bool:
    """Say whether to read a `ClassLabel` as its names, and not as its numbers.

    The numbers are used if a model knows more of the numbers than of the names, because it was
    trained on numbers or has other names for its classes. But if any model gives one of the names
    a different number than the file does, the numbers would be wrong, and the names are used.
    """
    orders = labels.class_orders()
    if len(orders) != 1:
        return bool(orders)  # Where the files' orders differ, a number has no single meaning.
    knows_numbers_better = False
    for model in models:
        by_name, by_number = model.match(orders[0]), model.match(range(len(orders[0])))
        pairs = zip(by_name, by_number, strict=True)
        if model.type == "string" and any(name not in (None, number) for name, number in pairs):
            return True
        knows_numbers_better |= by_number.count(None) < by_name.count(None)
    return not knows_numbers_better


def _are_yes_and_no(labels: StoredLabels) -> bool:
    """Say whether the names of a `ClassLabel` tell which of its numbers means yes."""
    names = {label_key(name) for order in labels.class_orders() for name in order}
    return bool(names) and names <= YES | NO


def _without_headers(
    labels: LabelColumn, texts: dict[str, pa.Array], unmatched: Array, source: object
) -> LabelColumn:
    """Give no label to a row that repeats the header, as where files were concatenated."""

    def is_name(cell: object, name: str) -> bool:
        cell = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
        return isinstance(cell, str) and name_key(cell.strip('\ufeff"')) == name_key(name)

    codes = [code for code, value in enumerate(labels.values) if is_name(value, labels.name)]
    if not codes:
        return labels
    rows = np.flatnonzero(np.isin(labels.codes, codes))
    is_header = unmatched[rows]  # With --join, a header row finds no match in the joined file.
    for name, column in texts.items():
        cells = column.take(to_arrow(rows)).cast(pa.large_binary()).to_pylist()
        is_header |= [is_name(cell, name) for cell in cells]
    if not is_header.any():
        return labels
    log.warning("%s: rows that repeat the header have no label: %d.", source, is_header.sum())
    kept = labels.codes.copy()
    kept[rows[is_header]] = NO_LABEL
    unused = set(codes) - set(kept[rows].tolist())
    values = [None if code in unused else value for code, value in enumerate(labels.values)]
    return replace(labels, codes=kept).recoded(values)


def _task_for_options(task: str, labels: Sequence[str], separator: str | None) -> str:
    """Several label columns, or a separator, call for a multi-label model."""
    if separator is None and len(labels) <= 1:
        return task
    if separator == "":
        raise UsageError("--label-separator is empty; give the text between two labels.")
    if separator and len(labels) > 1:
        raise UsageError("--label-separator splits one column; give one --label, or leave it out.")
    if len(set(map(label_key, labels))) < len(labels):
        raise UsageError(LABEL_TWICE)
    if task not in ("auto", "multilabel"):
        option = "--label-separator" if separator else "A second --label"
        raise UsageError(f"{option} has no meaning for a {TASKS[task].title} model; leave it out.")
    return "multilabel"


def _indicator_columns(manifests: list[Manifest]) -> list[str]:
    """List all the models' label columns, if the first was trained on columns of 0 and 1."""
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
    if absent:
        raise ScoreError(
            f"No column stands for the model's labels {listing(absent)}; give a --label for "
            "each, with the label's name."
        )


def label_folders(given: NameList, names_columns: bool) -> tuple[list[Path], list[str]]:
    """Divide the inputs into folders that have a subfolder for each label, and all the others."""
    folders = [name for name in dict.fromkeys(given) if is_label_folder(name, names_columns)]
    paths = [place.path for place in map(place_of, folders) if isinstance(place, Local)]
    return paths, [name for name in given if name not in folders]


def _gather(
    given: NameList | Frame, reading: ReadOptions, wanted: _Wanted
) -> tuple[list[str], list[pa.Array], list[StoredLabels], Array]:
    """Return the text columns' names, the text and extra columns, the labels, and `unmatched`.

    The batches are appended as they are read, so that no text is held twice.
    """
    if not given:
        raise UsageError("There is nothing to read; name a file or a folder.")
    text_names: list[str] = []
    columns: list[GrowingTexts] = []
    labels: list[StoredLabels] = []
    unmatched: list[Array] = []
    for part in _parts(given, reading, wanted):
        if not unmatched:
            text_names = part.text_names
            columns = [GrowingTexts() for _ in part.texts]
            labels = [StoredLabels(name) for name in part.labels]
        for column, texts in zip(columns, part.texts, strict=True):
            column.append(texts)
        for stored, cells in zip(labels, part.labels.values(), strict=True):
            stored.append(*cells)
        unmatched.append(part.unmatched)
    if not unmatched:
        raise ScoreError(f"No row of {given} has both text and a label, since it has no rows.")
    return text_names, [column.finish() for column in columns], labels, np.concatenate(unmatched)


def _parts(given: NameList | Frame, reading: ReadOptions, wanted: _Wanted) -> Iterator[_Part]:
    if isinstance(given, Frame):
        yield from _table_parts(JoinedReader(given, open_join(reading)), wanted)
        return
    for name in given:
        _refuse_several_splits(name)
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


def _refuse_several_splits(name: str) -> None:
    """Refuse a saved `DatasetDict`, whose test rows would be mixed with its training rows."""
    place = place_of(name)
    if not (isinstance(place, Local) and (place.path / "dataset_dict.json").is_file()):
        return
    splits = sorted(state.parent.name for state in place.path.glob("*/state.json"))
    if len(splits) > 1:
        example = place.path / ("train" if "train" in splits else splits[0])
        raise UsageError(f"{name} holds the splits {listing(splits)}; name one, as in {example}.")


def _fixed_part(names: tuple[list[str], list[str]], table: pa.Table) -> _Part:
    texts = [table["text"].combine_chunks()]
    text_names, [label_name] = names
    labels = {label_name: (table["label"], table.field("label"), None)}
    return _Part(text_names, texts, labels, np.zeros(len(table), bool))


def _table_parts(view: JoinedReader, wanted: _Wanted) -> Iterator[_Part]:
    if not wanted.label_names or not wanted.text_names:
        raise UsageError("Name the columns with --text and --label.")
    if wanted.manifest:
        names = view.find_texts(wanted.text, wanted.manifest.text_columns, wanted.label_names[0])
    else:
        names = [view.find(name, "--text") for name in wanted.text]
    labels = [view.find(name, "--label") for name in wanted.label_names]
    if len(set(labels)) < len(labels):
        raise UsageError(LABEL_TWICE)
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
    class_names = {label: class_names_of(reader.metadata, label) for label in own}
    if view.join:
        metadata = view.join.table.schema.metadata
        class_names |= {label: class_names_of(metadata, label) for label in joined}
    for chunk in reader.chunks(view.wanted(typed, [*names, *extras])):
        table = chunk().table
        rows = view.rows(table, [*names, *extras], joined)
        cells = {}
        for label in labels:
            column = rows.joined[label] if label in joined else table[label]
            cells[label] = column, fields[label], class_names[label]
        yield _Part(names, rows.texts, cells, rows.unmatched)
