"""Score labelled rows and measure the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError, listing
from scorer.evaluation.labelled import read_labelled
from scorer.evaluation.metrics import measure
from scorer.evaluation.tradeoff import trade_off
from scorer.model.decision import Decision, Scores
from scorer.model.labels import label_key, spelling
from scorer.model.loaded import Model
from scorer.tables.reader import ReadOptions


@dataclass(frozen=True)
class Evaluation:
    texts: list[pa.Array]
    names: list[str]  # the model's classes, then labels that it never saw
    truth: Array
    predicted: Array
    scores: Scores
    figures: dict[str, Any]


def evaluate(
    model: Model,
    path: str | Path,
    text: Sequence[str],
    label: str | None,
    decision: Decision,
    reading: ReadOptions,
    below: float | None = None,
) -> Evaluation:
    """A cascade is judged at `below`, or else at the threshold that these rows recommend."""
    manifest = model.manifest
    data = read_labelled(path, reading, text, label, manifest)
    rows = np.flatnonzero(data.codes >= 0)
    if not len(rows):
        raise ScoreError(f"No row of {path} has a label in {data.label_column!r}; check --label.")
    used = np.unique(data.codes[rows])
    values = [data.values[code] for code in used]
    matches = manifest.labels.match(values)
    if all(match is None for match in matches):
        raise ScoreError(
            f"The labels in {path} ({listing(values)}) are not the model's "
            f"({listing(manifest.labels.names)}); check --label and -m."
        )
    names, unseen = list(manifest.labels.names), {}
    classes = np.zeros(len(data.values), np.int64)
    for code, value, match in zip(used, values, matches, strict=True):
        if match is None and label_key(value) not in unseen:
            unseen[label_key(value)] = len(names)
            names.append(spelling(value))
        classes[code] = unseen[label_key(value)] if match is None else match

    texts = data.texts
    if len(rows) < len(data.codes):
        texts = [column.take(to_arrow(rows)) for column in texts]
    truth, cascade = classes[data.codes[rows]], None
    if model.file.escalation:
        scores, cascade = trade_off(model, texts, truth, decision, below)
    else:
        scores = model.scores(texts, model.threads)
    if scores.blank.all():
        raise ScoreError(f"No labelled row of {path} has any text; check --text.")
    predicted = decision.choose(scores, manifest.labels).classes
    figures = {
        "model": model.file.name,
        "device": model.device,
        **measure(truth, predicted, scores.probabilities, names),
        "unlabelled": len(data.codes) - len(rows),
        "unknown_labels": names[len(manifest.labels) :],
        **({"cascade": cascade} if cascade else {}),
    }
    return Evaluation(texts, names, truth, predicted, scores, figures)
