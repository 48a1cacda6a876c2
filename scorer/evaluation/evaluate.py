"""Score labelled rows and measure the result."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from scorer.compute.arrays import to_arrow
from scorer.compute.progress import row_progress
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation import page
from scorer.evaluation.comparison import Side, check_drop, compare, comparison_tables
from scorer.evaluation.destination import check_writable
from scorer.evaluation.evaluator import Measured, Request, Targets
from scorer.evaluation.figures import overlap_warnings
from scorer.evaluation.fingerprint import training_overlap
from scorer.evaluation.frames import as_data, check_reading, file_names
from scorer.evaluation.labelled import Labelled, read_labelled
from scorer.evaluation.tasks import evaluator_of
from scorer.model.decision import Decision
from scorer.model.loaded import Model, ModelSource, load
from scorer.model.manifest import Manifest
from scorer.model.tasks.task import Task
from scorer.storage.publish import published
from scorer.tables.columns import name_key
from scorer.tables.dataset import guarding_files
from scorer.tables.reader import ReadOptions

log = logging.getLogger(__name__)

SHOWN_CHANGES = 12


def evaluate(
    model: ModelSource,
    data: Any,
    *,
    text: str | Sequence[str] = (),
    label: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    metric: str | None = None,
    html: str | Path | None = None,
    below: float | None = None,
    target_accuracy: float | None = None,
    baseline: ModelSource | None = None,
    max_drop: float | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the figures that `score eval --json` prints, and write the page if `html` is given.

    `data` is a table or the names of files. A cascade is judged at `below`, or else at the
    threshold that these rows recommend. If `max_drop` is exceeded, the error's `summary` has the
    figures. The other keywords are `thresholds`, `min_confidence`, `top` and the fields of
    `ReadOptions`.
    """
    model = model if isinstance(model, Model) else load(model)
    reading_names = {item.name for item in fields(ReadOptions)} & options.keys()
    reading = ReadOptions(**{name: options.pop(name) for name in reading_names})
    [decision] = model.member.decisions(Decision(**options))
    request = Request(decision, metric, below, target_accuracy)
    _check_request(model, request)
    old_request = Request(replace(decision, top=1))
    old_model = _load_baseline(baseline, max_drop, model, old_request)
    data = as_data(data)
    check_reading(reading, data)
    if html is not None:
        check_writable(html)

    columns = [text] if isinstance(text, str) else text
    labelled = read_labelled(
        data, reading, columns, label, model.manifest, separator=label_separator
    )
    rows = _targets(labelled, model.member.task, str(data))
    result = _measured(model, rows, request)
    figures, evaluator = result.figures, evaluator_of(model)
    if old_model:
        if not _suits(old_model.manifest, labelled, are_named=bool(columns)):
            label_columns = labelled.indicators or labelled.label_column
            own = read_labelled(
                data, reading, (), label_columns, old_model.manifest, separator=labelled.separator
            )
            labelled = replace(labelled, texts=own.texts)
        old_rows = _targets(labelled, old_model.member.task, str(data))
        old = Side(old_model.manifest.labels, _measured(old_model, old_rows, old_request))
        new = Side(model.manifest.labels, result)
        figures["baseline"] = compare(new, old, rows, evaluator.compared)
    for warning in overlap_warnings(figures):
        log.warning("%s", warning)

    if html is not None:
        tables = comparison_tables(figures["baseline"], SHOWN_CHANGES) if old_model else {}
        sections = {title: page.table(cells) for title, cells in tables.items()} | result.sections()
        content = page.document(figures, evaluator.headline(figures), sections)
        with published(Path(html), guarding_files(file_names(data, reading.join))) as file:
            file.write(content)
    if max_drop is not None:
        check_drop(figures, max_drop)
    return figures


def _check_request(model: Model, request: Request) -> None:
    evaluator, metric = evaluator_of(model), request.metric
    if metric is not None:
        if metric not in evaluator.metrics:
            remedy = "leave out --metric"
            if evaluator.metrics:
                remedy = f"--metric takes {listing(sorted(evaluator.metrics))}"
            raise UsageError(f"There is no metric {metric!r} for this model; {remedy}.")
        evaluator.check_metric(metric)
    model.member.escalating(None, request.below)  # It refuses a threshold that cannot be used.
    if (target := request.target_accuracy) is None:
        return
    task = model.member.task
    if "--min-confidence" not in task.flags:
        raise UsageError(
            f"--target-accuracy has no meaning for a {task.title} model; leave it out."
        )
    if not 0 < target < 1:
        raise UsageError(f"--target-accuracy takes a share above 0 and below 1, not {target:g}.")
    if request.decision.min_confidence:
        raise UsageError("--target-accuracy finds the --min-confidence; give only one of them.")


def _load_baseline(
    baseline: ModelSource | None, max_drop: float | None, model: Model, request: Request
) -> Model | None:
    if max_drop is not None and not 0 <= max_drop <= 1:
        raise UsageError(f"--max-drop takes a share from 0 to 1, not {max_drop:g}.")
    if baseline is None:
        if max_drop is not None:
            raise UsageError("--max-drop needs a model to compare with; add --baseline.")
        return None
    old = baseline if isinstance(baseline, Model) else load(baseline, *model.settings)
    if old.manifest.task != model.manifest.task:
        raise ScoreError(
            f"{model.file.name} is a {model.member.task.title} model and {old.file.name} is a "
            f"{old.member.task.title} model; give --baseline one of the same kind."
        )
    old.member.decisions(request.decision)
    return old


def _suits(baseline: Manifest, labelled: Labelled, are_named: bool) -> bool:
    """Say whether the baseline takes the texts that were read for the new model, or its own."""
    takes_any = are_named or baseline.any_column
    is_same = list(map(name_key, baseline.columns)) == list(map(name_key, labelled.columns))
    return is_same or (takes_any and len(labelled.columns) in baseline.widths)


def _measured(model: Model, rows: Targets, request: Request) -> Measured:
    with row_progress("Scoring", len(rows.truth), len(model.scorer.files)) as advance:
        result = evaluator_of(model.reporting(advance)).measure(rows, request)
    result.figures["training_overlap"] = training_overlap(model.file, rows.texts)
    return result


def _targets(data: Labelled, task: Task, source: str) -> Targets:
    has_label = data.codes >= 0
    if not has_label.any():
        raise ScoreError(f"No row of {source} has a label in {data.label_column!r}; check --label.")
    truth, names = task.targets(data.codes[has_label], data.values, source)
    texts, positions = data.texts, np.flatnonzero(has_label)
    if not has_label.all():
        texts = [column.take(to_arrow(positions)) for column in texts]
    return Targets(texts, truth, names, positions, int((~has_label).sum()), source)
