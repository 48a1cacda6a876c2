"""Score labelled rows and measure the result."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from scorer.compute.arrays import to_arrow
from scorer.compute.progress import row_progress
from scorer.errors import GateError, ScoreError, UsageError, listing
from scorer.evaluation.comparison import Side, compare, gate_failure
from scorer.evaluation.evaluator import Evaluator, Measured, Request, Targets
from scorer.evaluation.report import page
from scorer.evaluation.report.baseline import row_sections, summary_section
from scorer.evaluation.report.destination import check_writable
from scorer.evaluation.report.sentences import overlap_warnings
from scorer.evaluation.tasks import evaluator_of
from scorer.labelled.fingerprint import training_overlap
from scorer.labelled.frames import Data, as_data, check_reading, file_names
from scorer.labelled.rows import Labelled, read_labelled
from scorer.model.decision import Decision
from scorer.model.labels import Label
from scorer.model.loaded import Model, ModelSource, load
from scorer.model.manifest import Manifest
from scorer.storage.publish import published
from scorer.tables.columns import name_key
from scorer.tables.dataset import guarding_files
from scorer.tables.reader import ReadOptions

log = logging.getLogger(__name__)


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
    thresholds: Mapping[Label, float] | None = None,
    min_confidence: float = 0.0,
    top: int = 1,
    **read_options: Any,
) -> dict[str, Any]:
    """Return the figures that `score eval --json` prints, and write the page if `html` is given.

    `data` is a table or the names of files. A cascade is judged at `below`, or else at the
    threshold that these rows recommend. If `max_drop` is exceeded, the error's `summary` has the
    figures. The other keywords are the fields of `ReadOptions`.
    """
    model = model if isinstance(model, Model) else load(model)
    decision = Decision(thresholds=thresholds or {}, min_confidence=min_confidence, top=top)
    request = Request(decision, metric, below, target_accuracy)
    _check_request(model, request)
    old_decision = replace(decision, top=1)
    old_model = _load_baseline(baseline, max_drop, model, old_decision)
    models = [model, old_model] if old_model else [model]
    data, reading = as_data(data), ReadOptions(**read_options)
    check_reading(reading, data)
    data_files = file_names(data, reading.join)
    if html is not None:
        check_writable(html, [*data_files, *(found.file.name for found in models)])

    columns = [text] if isinstance(text, str) else text
    manifests = [found.manifest for found in models]
    labelled = read_labelled(data, reading, columns, label, manifests, separator=label_separator)
    rows = _targets(labelled, model, data)
    with _showing_progress(model, rows) as evaluator:
        measured = evaluator.measure(rows, request)
    figures = measured.figures
    figures["training_overlap"] = training_overlap(model.file, rows.texts)
    if old_model:
        for_old = _for_baseline(labelled, old_model.manifest, bool(columns), data, reading)
        old_rows = _targets(for_old, old_model, data)
        with _showing_progress(old_model, old_rows) as old_evaluator:
            old = Side(old_model.manifest.labels, old_evaluator.judge(old_rows, old_decision))
        figures["baseline"] = {
            "model": old_model.file.name,
            "training_overlap": training_overlap(old_model.file, old_rows.texts),
            **compare(Side(model.manifest.labels, measured.verdicts), old, rows),
        }

    for warning in overlap_warnings(figures):
        log.warning("%s", warning)
    failure = None
    if max_drop is not None:
        failure = gate_failure(figures["baseline"], measured.verdicts, max_drop)
    if html is not None:
        content = _page(measured, evaluator, failure)
        with published(Path(html), guarding_files(data_files)) as file:
            file.write(content)
    if failure:
        raise GateError(failure, summary=figures)
    return figures


def _page(measured: Measured, evaluator: Evaluator, failure: str | None) -> bytes:
    figures, sections = measured.figures, measured.sections()
    if baseline := figures.get("baseline"):
        # The model's own leading section stays near the top, before the long lists of rows.
        leading = dict(islice(sections.items(), 1))
        summary, rows = summary_section(baseline, evaluator), row_sections(baseline, evaluator)
        sections = summary | leading | rows | sections
    warnings = overlap_warnings(figures)
    if failure:
        warnings.append(failure)
    return page.document(figures, evaluator.headline(figures), warnings, sections)


def _check_request(model: Model, request: Request) -> None:
    model.member.decisions(request.decision)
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
    baseline: ModelSource | None, max_drop: float | None, model: Model, decision: Decision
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
    try:
        old.member.decisions(decision)
    except ScoreError as error:
        raise type(error)(f"The baseline {old.file.name}: {error}") from None
    return old


def _for_baseline(
    labelled: Labelled, baseline: Manifest, are_named: bool, data: Data, reading: ReadOptions
) -> Labelled:
    """Return the same rows and labels, with the texts that the baseline reads."""
    positions = {name_key(name): at for at, name in enumerate(labelled.columns)}
    own = [positions.get(name_key(name)) for name in baseline.columns]
    if None not in own and (len(own) == len(positions) or not are_named):
        # Its own columns have been read already, though perhaps in another order.
        chosen = [at for at in own if at is not None]
        columns = [labelled.columns[at] for at in chosen]
        return replace(labelled, columns=columns, texts=[labelled.texts[at] for at in chosen])
    if (are_named or baseline.any_column) and len(labelled.columns) in baseline.widths:
        return labelled
    label = labelled.indicators or labelled.label_column
    again = read_labelled(data, reading, (), label, baseline, separator=labelled.separator)
    return replace(labelled, columns=again.columns, texts=again.texts)


@contextmanager
def _showing_progress(model: Model, rows: Targets) -> Iterator[Evaluator]:
    with row_progress("Scoring", len(rows.truth), len(model.scorer.files)) as advance:
        yield evaluator_of(model.reporting(advance))


def _targets(labelled: Labelled, model: Model, data: Data) -> Targets:
    source = str(data)
    positions = np.flatnonzero(labelled.codes >= 0)
    if not len(positions):
        raise ScoreError(
            f"No row of {source} has a label in {labelled.label_column!r}; check --label."
        )
    truth, names = model.member.task.targets(labelled.codes[positions], labelled.values, source)
    texts, unlabelled = labelled.texts, len(labelled.codes) - len(positions)
    if unlabelled:
        texts = [column.take(to_arrow(positions)) for column in texts]
    return Targets(labelled.columns, texts, truth, names, positions, unlabelled, source)
