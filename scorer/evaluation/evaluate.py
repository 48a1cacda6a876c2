"""Score labelled rows and measure the result."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from scorer.compute.arrays import Array, to_arrow
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation.destination import check_writable
from scorer.evaluation.labelled import Labelled, read_labelled
from scorer.evaluation.metrics import RowFacts, batches_of, class_curves, figures_of, fnc_score
from scorer.evaluation.page import render_page
from scorer.evaluation.result import Evaluation, ScoredBatches
from scorer.evaluation.tradeoff import trade_off
from scorer.model.decision import Decision, Scores
from scorer.model.labels import Label, Labels, label_key, spelling
from scorer.model.loaded import Model
from scorer.storage.publish import published
from scorer.tables.reader import ReadOptions

# The confusion matrix has a row and a column for each label, whether or not the model knows it.
MAX_LABELS = 10_000


def evaluate(
    model: Model,
    data: str | Path,
    *,
    text: str | Sequence[str] = (),
    label: str | None = None,
    metric: str | None = None,
    html: str | Path | None = None,
    below: float | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the figures that `score eval --json` prints, and write the page if `html` is given.

    A cascade is judged at `below`, or else at the threshold that these rows recommend. The other
    keywords are `thresholds`, `min_confidence` and the fields of `ReadOptions`.
    """
    manifest = model.manifest
    reading_names = {item.name for item in fields(ReadOptions)} & options.keys()
    reading = ReadOptions(**{name: options.pop(name) for name in reading_names})
    decision = Decision(**options)
    if metric not in (None, "fnc"):
        raise UsageError(f"There is no metric {metric!r}; --metric takes 'fnc'.")
    if below is not None and not model.file.escalation:
        raise UsageError("--below needs a model to send the rows to; add --escalate.")
    unrelated = manifest.labels.number("unrelated", "--metric fnc") if metric else None
    if html is not None:
        check_writable(html)

    columns = [text] if isinstance(text, str) else text
    labelled = read_labelled(data, reading, columns, label, manifest)
    result = _evaluate_rows(model, labelled, str(data), decision, below)
    if unrelated is not None:
        result.figures["fnc_score"] = fnc_score(result.truth, result.predicted, unrelated)
    if html is not None:
        page = render_page(result, manifest)
        with published(Path(html), _sources(Path(data), reading)) as file:
            file.write(page)
    return result.figures


def _sources(data: Path, reading: ReadOptions) -> list[Path]:
    """List the files that the page may quote, and whose permissions it must not exceed."""
    sources = [data]
    if data.is_dir():
        sources += data.glob("*/**/*")
    if reading.join:
        sources.append(Path(reading.join))
    return sources


def _evaluate_rows(
    model: Model, data: Labelled, source: str, decision: Decision, below: float | None
) -> Evaluation:
    labels = model.manifest.labels
    has_label = data.codes >= 0
    if not has_label.any():
        raise ScoreError(f"No row of {source} has a label in {data.label_column!r}; check --label.")
    truth, names = _true_classes(data.codes[has_label], data.values, labels, source)
    texts = data.texts
    if not has_label.all():
        texts = [column.take(to_arrow(np.flatnonzero(has_label))) for column in texts]
    scored, cascade = _scored_batches(model, texts, truth, decision, below)

    # The first pass keeps a few numbers for each row. The second, for the curves, needs them all.
    predicted = np.empty(len(truth), np.int64)
    confidence = np.empty(len(truth), np.float32)
    facts_by_batch = []
    unreadable = 0
    for rows, scores in scored:
        outcome = decision.choose(scores, labels)
        predicted[rows] = outcome.classes
        confidence[rows] = outcome.confidence
        facts_by_batch.append(RowFacts.of(truth[rows], scores.probabilities))
        unreadable += int(scores.unreadable.sum())
    facts = RowFacts.join(facts_by_batch)
    if not len(facts.truth) and not unreadable:
        raise ScoreError(f"No labelled row of {source} has any text; check --text.")
    curves = class_curves(facts, scored.probabilities(), len(labels))

    figures = {
        "model": model.file.name,
        "device": model.device,
        **figures_of(truth, predicted, facts, curves, names),
        "unreadable": unreadable,
        "unlabelled": int((~has_label).sum()),
        "unknown_labels": names[len(labels) :],
    }
    if cascade:
        figures["cascade"] = cascade
    return Evaluation(figures, texts, truth, predicted, confidence, facts, curves, scored)


def _scored_batches(
    model: Model, texts: list[pa.Array], truth: Array, decision: Decision, below: float | None
) -> tuple[ScoredBatches, dict[str, Any] | None]:
    """Return the rows' scores and, if the model is a cascade, the figures of its trade-off."""
    batches = batches_of(len(truth), len(model.manifest.labels))
    if model.file.escalation:
        score_cascade, cascade = trade_off(model, texts, truth, decision, below)
        return ScoredBatches(batches, score_cascade), cascade

    def score(rows: slice) -> Scores:
        return model.scores([column[rows] for column in texts], model.threads)

    return ScoredBatches(batches, score), None


def _true_classes(
    codes: Array, values: list[Label], labels: Labels, source: str
) -> tuple[Array, list[str]]:
    """Return each row's class, and the classes' names: the model's, then any that it never saw."""
    used_codes = np.unique(codes)
    used_values = [values[code] for code in used_codes]
    matches = labels.match(used_values)
    if all(match is None for match in matches):
        raise ScoreError(
            f"The labels in {source} ({listing(used_values)}) are not the model's "
            f"({listing(labels.names)}); check --label and -m."
        )
    names = list(labels.names)
    unknown: dict[str, int] = {}
    class_of_code = np.zeros(len(values), np.int64)
    for code, value, match in zip(used_codes, used_values, matches, strict=True):
        if match is not None:
            class_of_code[code] = match
            continue
        key = label_key(value)
        if key not in unknown:
            unknown[key] = len(names)
            names.append(spelling(value))
        class_of_code[code] = unknown[key]
    if len(names) > MAX_LABELS:
        raise ScoreError(
            f"{source} has {len(unknown):,} labels that the model never saw, and an evaluation "
            f"takes {MAX_LABELS:,} labels in all; check --label."
        )
    return class_of_code[codes], names
