"""Score labelled rows and measure the result."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from scorer.compute.arrays import to_arrow
from scorer.compute.progress import row_progress
from scorer.errors import ScoreError, UsageError, listing
from scorer.evaluation.destination import check_writable
from scorer.evaluation.evaluator import Targets
from scorer.evaluation.labelled import Labelled, read_labelled
from scorer.evaluation.tasks import evaluator_of
from scorer.model.decision import Decision
from scorer.model.loaded import Model
from scorer.model.tasks.task import Task
from scorer.storage.publish import published
from scorer.tables.dataset import Names, guarding_files, list_names
from scorer.tables.reader import ReadOptions


def evaluate(
    model: Model,
    data: Names,
    *,
    text: str | Sequence[str] = (),
    label: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    metric: str | None = None,
    html: str | Path | None = None,
    below: float | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return the figures that `score eval --json` prints, and write the page if `html` is given.

    A cascade is judged at `below`, or else at the threshold that these rows recommend. The other
    keywords are `thresholds`, `min_confidence`, `top` and the fields of `ReadOptions`.
    """
    manifest = model.manifest
    reading_names = {item.name for item in fields(ReadOptions)} & options.keys()
    reading = ReadOptions(**{name: options.pop(name) for name in reading_names})
    [decision] = model.member.decisions(Decision(**options))
    evaluator = evaluator_of(model)
    if metric is not None:
        if metric not in evaluator.metrics:
            remedy = "leave out --metric"
            if evaluator.metrics:
                remedy = f"--metric takes {listing(sorted(evaluator.metrics))}"
            raise UsageError(f"There is no metric {metric!r} for this model; {remedy}.")
        evaluator.check_metric(metric)
    model.member.escalating(None, below)  # It refuses a threshold that cannot be used.
    if html is not None:
        check_writable(html)

    columns = [text] if isinstance(text, str) else text
    labelled = read_labelled(data, reading, columns, label, manifest, separator=label_separator)
    rows = _targets(labelled, model.member.task, str(list_names(data)))
    with row_progress("Scoring", len(rows.truth), len(model.scorer.files)) as advance:
        result = evaluator_of(model.reporting(advance)).measure(rows, decision, metric, below)
    if html is not None:
        page = result.page()
        with published(Path(html), guarding_files(data, reading.join)) as file:
            file.write(page)
    return result.figures


def _targets(data: Labelled, task: Task, source: str) -> Targets:
    has_label = data.codes >= 0
    if not has_label.any():
        raise ScoreError(f"No row of {source} has a label in {data.label_column!r}; check --label.")
    truth, names = task.targets(data.codes[has_label], data.values, source)
    texts = data.texts
    if not has_label.all():
        texts = [column.take(to_arrow(np.flatnonzero(has_label))) for column in texts]
    return Targets(texts, truth, names, int((~has_label).sum()), source)
