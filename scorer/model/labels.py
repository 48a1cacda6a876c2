"""A model's classes, and matching labels to them however they were typed."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, TypeAlias

import pyarrow as pa
from msgspec import Meta

from scorer.compute.arrays import Array, from_strings, to_arrow
from scorer.compute.stored import Count, read_record
from scorer.errors import ScoreError, UsageError, listing, require

Label: TypeAlias = str | int | float | bool
NO_CLASS = -1
MAX_LABELS = 2**15 - 1  # A class is an int16.
DOTLESS_I = "\u0131"
DOTTED_I = "i\u0307"  # Python gives this as the lower case of the capital I with a dot.
FEW_ROWS = 16  # For up to this many rows, joining arrays is quicker than a call of `take`.
MAX_NAMES = 10_000  # This limits an evaluation's labels, with those that the model never saw.


def spelling(label: Label) -> str:
    """Write a label as it appears in a CSV file or a column name."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def label_key(label: Label | None) -> str:
    """Normalize a label, so that `Pos` equals `pos ` and `1` equals `1.0`. A missing one is empty.

    Receipts hold hashes of these keys, and no two classes of a model share one, so the rule must
    not change.
    """
    if label is None or label != label:
        return ""
    key = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", key)


def turkish_key(label: Label) -> str:
    """Return `label_key` under Turkish case rules, where the lower case of I has no dot."""
    text = unicodedata.normalize("NFKC", str(label))
    return label_key(text.replace("I", DOTLESS_I)).replace(DOTTED_I, "i")


def same_label_groups(labels: Iterable[Label]) -> list[list[Label]]:
    """Group the labels that differ only in how they were typed, by either rule of case."""
    groups = []
    by_key: dict[str, list[Label]] = {}
    by_turkish_key: dict[str, list[Label]] = {}
    # The two rules disagree about a capital I, so labels with one come last, to join other groups.
    for label in sorted(labels, key=lambda label: "I" in str(label)):
        key, turkish = label_key(label), turkish_key(label)
        group = by_turkish_key.get(turkish) or by_key.get(key) or []
        if not group:
            groups.append(group)
        group.append(label)
        by_key.setdefault(key, group)
        by_turkish_key.setdefault(turkish, group)
    return groups


@dataclass(frozen=True)
class Labels:
    """The classes, in the order of the model's probabilities."""

    values: Annotated[list[Label], Meta(min_length=1, max_length=MAX_LABELS)]
    type: str  # This is the name of an Arrow type.
    aliases: dict[str, Count] = field(default_factory=dict)  # Other names map to class numbers.

    @staticmethod
    def of_texts(texts: list[str]) -> "Labels":
        """Make integer labels if every text is a plain integer, and otherwise string labels."""
        keys = list(map(label_key, texts))
        if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", key) for key in keys):
            return Labels([*map(int, keys)], "int64")
        return Labels([text.strip() for text in texts], "string")

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Labels":
        labels = read_record(Labels, stored)
        require(len(set(labels.names)) == len(labels), "labels.values has a label twice")
        in_range = all(number < len(labels) for number in labels.aliases.values())
        require(in_range, "labels.aliases names a class that does not exist")
        try:
            labels.array  # noqa: B018  (Building it shows whether the values have the type.)
        except (ValueError, pa.ArrowException) as error:
            raise ValueError("labels.values do not have the type labels.type") from error
        return labels

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def names(self) -> list[str]:
        return [spelling(value) for value in self.values]

    @cached_property
    def keys(self) -> list[str]:
        return [label_key(value) for value in self.values]

    @cached_property
    def array(self) -> pa.Array:
        return from_strings(self.names).cast(pa.type_for_alias(self.type))

    @cached_property
    def _singles(self) -> list[pa.Array]:
        """An array of one item for each class. The last is a null, at the index NO_CLASS."""
        singles = [self.array.slice(number, 1) for number in range(len(self))]
        return [*singles, pa.nulls(1, self.array.type)]

    def of_classes(self, classes: Array, coded: bool) -> pa.Array:
        """Return each class's label, or null for NO_CLASS."""
        if len(classes) <= FEW_ROWS and not coded:
            singles = [self._singles[number] for number in classes.tolist()] or [self.array[:0]]
            return singles[0] if len(singles) == 1 else pa.concat_arrays(singles)
        codes = to_arrow(classes, classes != NO_CLASS)
        if coded and self.type == "string":
            return pa.DictionaryArray.from_arrays(codes, self.array, safe=False)
        return self.array.take(codes)

    def with_numbers(self, numbers: Mapping[str, int]) -> "Labels":
        """Add each class's number in a data set as an alias, unless a class is named by digits."""
        if not numbers or any(key.isdecimal() for key in self.keys):
            return self
        classes = zip(numbers.values(), self.match(numbers), strict=True)
        aliases = {str(number): found for number, found in classes if found is not None}
        return replace(self, aliases=aliases)

    def match(self, labels: Iterable[Label]) -> list[int | None]:
        """Return each label's class, or None. Aliases apply only if every label then matches."""
        labels = list(labels)
        keys = [label_key(label) for label in labels]
        classes = {key: number for number, key in enumerate(self.keys)}
        if all(key in classes or key in self.aliases for key in keys):
            classes |= self.aliases
            return [classes[key] for key in keys]
        turkish = {turkish_key(value): number for number, value in enumerate(self.values)}
        return [
            classes.get(key, turkish.get(turkish_key(label)))
            for label, key in zip(labels, keys, strict=True)
        ]

    def extended(self, labels: Sequence[Label], source: str) -> tuple[list[int], list[str]]:
        """Return each of a file's labels as a class, and the classes' names.

        A label that the model never saw becomes a further class.
        """
        matches = self.match(labels)
        if matches and all(match is None for match in matches):
            raise ScoreError(
                f"The labels in {source} ({listing(labels)}) are not the model's "
                f"({listing(self.names)}); check --label and -m."
            )
        numbers, names = [], list(self.names)
        unseen: dict[str, int] = {}
        for label, match in zip(labels, matches, strict=True):
            if match is None:
                match = unseen.setdefault(label_key(label), len(names))
                if match == len(names):
                    names.append(spelling(label))
            numbers.append(match)
        if len(names) > MAX_NAMES:
            raise ScoreError(
                f"{source} has {len(unseen):,} labels that the model never saw, and an evaluation "
                f"takes {MAX_NAMES:,} labels in all; check --label."
            )
        return numbers, names

    def number(self, label: Label, option: str) -> int:
        """Return the class that an option names."""
        [number] = self.match([label])
        if number is None:
            raise ScoreError(
                f"{option} names the label {label!r}, which the model does not have; "
                f"choose from {listing(self.names)}."
            )
        return number


def imported_names(own: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return the names `given` with --labels, or else the imported model's `own` names."""
    names = [name.strip() for name in given or own]
    if not len(set(map(label_key, names)) - {""}) == len(names) == len(own):
        raise UsageError(
            f"The model's {len(own)} labels ({listing(own)}) each need a name of their own; "
            "rename them with --labels."
        )
    return names
