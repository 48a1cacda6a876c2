"""Turn labels into classes and weigh them, whether a row has one class or several."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, UsageError, listing
from scorer.model.labels import Label, Labels, label_key
from scorer.train.tasks.task import ClassWeights

log = logging.getLogger(__name__)

MAX_CLASSES = 5000
NAMED_POWERS = {"none": 0.0, "balanced": 1.0}
MAX_POWER = 2


def spellings_of(values: Sequence[Any], counts: Array) -> dict[str, list[Label]]:
    """Group the used labels that differ only in how they were typed, the commonest first."""
    spellings: dict[str, list[Label]] = defaultdict(list)
    for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        spellings[label_key(values[code])].append(values[code])
    return spellings


def merge_spellings(spellings: dict[str, list[Label]], kind: pa.DataType | None) -> Labels:
    """Make one class of each group of spellings, named by its commonest spelling."""
    for group in spellings.values():
        if len(group) > 1:
            log.warning("Read the labels %s as one class.", listing(group))
    numbers = {key: float(key) for key in spellings if re.fullmatch(r"[-+]?\d*\.?\d+", key)}
    uses = Counter(numbers.values())
    if alike := sorted(key for key, number in numbers.items() if uses[number] > 1):
        log.warning("Kept the differently written numbers %s as separate classes.", listing(alike))
    values = [group[0] for group in spellings.values()]
    if kind is None:
        guessed = Labels.of_texts(list(map(str, values)))
        return Labels(sorted(guessed.values), guessed.type)
    if kind == pa.string():
        return Labels(sorted(str(value).strip() for value in values), "string")
    return Labels(sorted(values), str(kind))


def limit_remark(labels: int) -> str:
    """Return the words that state the limit, for a refusal of more labels than it allows."""
    return f" (the limit is {MAX_CLASSES:,})" if labels > MAX_CLASSES else ""


def warn_of_single_rows(labels: Labels, rows: Array) -> None:
    """Warn of the classes that have only one row. `rows` counts the rows of each class."""
    if singles := [labels.names[number] for number in np.flatnonzero(rows == 1)]:
        log.warning("Only one row has each of the labels %s; are they typos?", listing(singles))


def unseen_labels_error(source: str, unseen: Sequence[Any]) -> ScoreError:
    return ScoreError(
        f"{source} has labels that no training row has ({listing(unseen)}); "
        "remove those rows, or train on some of them."
    )


def weights_of_classes(labels: Labels, rows: Array, setting: ClassWeights) -> Array:
    """Return a weight for each class, scaled so that the mean weight of a row is 1."""
    if isinstance(setting, Mapping):
        weights = named_weights(labels, setting)
    else:
        weights = 1 / rows.clip(1) ** power_of(setting)
    scaled: Array = weights / np.average(weights, weights=rows)
    return scaled


def named_weights(labels: Labels, setting: Mapping[str, float]) -> Array:
    weights = np.ones(len(labels))
    for label, weight in setting.items():
        weights[labels.number(label, "class_weights")] = weight
    return weights


def power_of(setting: str | float) -> float:
    """Return the `power` in a class's weight, `1 / rows ** power`."""
    power = NAMED_POWERS[setting] if isinstance(setting, str) else float(setting)
    if not 0 <= power <= MAX_POWER:
        raise UsageError(
            f"A number for class_weights is a power from 0 to {MAX_POWER}, not {setting}; to weigh "
            "one class, give a table such as {spam=5}."
        )
    return power
