"""Score labelled rows and measure the result."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np

from scorer.compute.arrays import to_arrow
from scorer.compute.progress import Advance, row_progress
from scorer.errors import GateError, ScoreError, UsageError
from scorer.evaluation.comparison import compare, gate_failure
from scorer.evaluation.evaluation import EvaluatedRows, Evaluation
from scorer.evaluation.metrics import fnc_score
from scorer.evaluation.multilabel import MultiLabelEvaluation
from scorer.evaluation.regression import RegressionEvaluation
from scorer.evaluation.report import page
from scorer.evaluation.report.baseline import row_sections, summary_section
from scorer.evaluation.report.destination import check_writable
from scorer.evaluation.report.sentences import warnings_of
from scorer.evaluation.report.tables import headline_table
from scorer.evaluation.single import SingleLabelEvaluation
from scorer.evaluation.tradeoffs import cascade_trade_off
from scorer.labelled.fingerprint import training_overlap
from scorer.labelled.frames import Data, as_data, check_reading, file_names
from scorer.labelled.reading import Labelled, read_labelled
from scorer.model.decision import Decision
from scorer.model.labels import Label
from scorer.model.loaded import Model, ModelSource, load
from scorer.model.manifest import Manifest
from scorer.model.scorers import Cascade
from scorer.model.scores import Scores
from scorer.storage.publish import published
from scorer.tables.columns import name_key
from scorer.tables.dataset import guarding_files
from scorer.tables.reader import ReadOptions

log = logging.getLogger(__name__)

EVALUATIONS: dict[str, type[Evaluation]] = {
    "single": SingleLabelEvaluation,
    "multilabel": MultiLabelEvaluation,
    "regression": RegressionEvaluation,
}


def evaluate(
    model: ModelSource,
    data: Any,
    *,
    text: str | Sequence[str] = (),
    label: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    metric: str | None = None,
    html: str | Path | None = None,
    below: float | Literal["recommended"] | None = None,
    target_accuracy: float | None = None,
    baseline: ModelSource | None = None,
    max_drop: float | None = None,
    thresholds: Mapping[Label, float] | None = None,
    min_confidence: float = 0.0,
    top: int = 1,
    **read_options: Any,
) -> dict[str, Any]:
    """Return the figures that `score eval --json` prints, and write the page if `html` is given.

    `data` is a table or the names of files. A cascade is judged as it was loaded, unless `below`
    is another threshold, or "recommended" for the one that these rows recommend. If `max_drop` is
    exceeded, the error's `summary` has the figures. The other keywords are the fields of
    `ReadOptions`.
    """
    model = model if isinstance(model, Model) else load(model)
    decision = Decision(thresholds=thresholds or {}, min_confidence=min_confidence, top=top)
    model.member.decisions(decision)
    _check_metric(model, metric)
    _check_target(model, target_accuracy, decision)
    cascade_below = _cascade_below(model, below)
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
    rows = _evaluated_rows(labelled, model, data)
    old = None
    if old_model:
        for_old = _for_baseline(labelled, old_model.manifest, bool(columns), data, reading)
        old_rows = _evaluated_rows(for_old, old_model, data)
        with _progress(old_model, old_rows) as advance:
            old = _evaluation(old_model, old_rows, old_decision, advance)
        old.forget_scores()
    with _progress(model, rows) as advance:
        evaluation, figures = _measure(model, rows, decision, cascade_below, advance)
    if isinstance(evaluation, SingleLabelEvaluation):
        if metric:
            figures["fnc_score"] = fnc_score(rows.truth, evaluation.predicted, _unrelated(model))
        if target_accuracy:
            figures["target"] = evaluation.coverage().target(target_accuracy)
    if old:
        figures["baseline"] = {
            "model": old.model.file.name,
            "training_overlap": training_overlap(old.model.file, old.rows.texts),
            **compare(evaluation, old),
        }

    for warning in warnings_of(figures):
        log.warning("%s", warning)
    failure = None
    if max_drop is not None:
        failure = gate_failure(figures["baseline"], evaluation.verdicts, max_drop)
    if html is not None:
        content = _page(evaluation, figures, failure)
        with published(Path(html), guarding_files(data_files)) as file:
            file.write(content)
    if failure:
        raise GateError(failure, summary=figures)
    return figures


def _evaluation(
    model: Model, rows: EvaluatedRows, decision: Decision, advance: Advance
) -> Evaluation:
    def score(batch: slice) -> Scores:
        return model.scores(rows.texts_of(batch), model.threads, advance)

    return EVALUATIONS[model.manifest.task](model, rows, decision, score)


def _measure(
    model: Model, rows: EvaluatedRows, decision: Decision, below: float | None, advance: Advance
) -> tuple[Evaluation, dict[str, Any]]:
    """Return a model's evaluation and its figures. A cascade is also tried at each threshold."""
    member, cascade = model.member, None
    if isinstance(member, Cascade):
        run = model.runner(model.threads, advance)
        score, cascade = cascade_trade_off(member, run, rows, decision, below)
        cascade["training_overlap"] = training_overlap(member.second.file, rows.texts)
        evaluation = EVALUATIONS[model.manifest.task](model, rows, decision, score)
    else:
        evaluation = _evaluation(model, rows, decision, advance)
    figures = evaluation.row_counts() | evaluation.figures()
    figures["training_overlap"] = training_overlap(model.file, rows.texts)
    if cascade:
        figures["cascade"] = cascade
    return evaluation, figures


def _page(evaluation: Evaluation, figures: dict[str, Any], failure: str | None) -> bytes:
    task, sections = evaluation.task, evaluation.sections(figures)
    if baseline := figures.get("baseline"):
        # The model's own leading section stays near the top, before the long lists of rows.
        leading = dict(islice(sections.items(), 1))
        summary, rows = summary_section(baseline, task), row_sections(baseline, task)
        sections = summary | leading | rows | sections
    warnings = warnings_of(figures)
    if failure:
        warnings.append(failure)
    return page.document(figures, headline_table(figures, task), warnings, sections)


def _check_metric(model: Model, metric: str | None) -> None:
    if metric is None:
        return
    is_single = model.manifest.task == "single"
    if metric != "fnc" or not is_single:
        remedy = "--metric takes 'fnc'" if is_single else "leave out --metric"
        raise UsageError(f"There is no metric {metric!r} for this model; {remedy}.")
    _unrelated(model)


def _unrelated(model: Model) -> int:
    """Return the class that the Fake News Challenge score treats apart."""
    return model.manifest.labels.number("unrelated", "--metric fnc")


def _check_target(model: Model, target: float | None, decision: Decision) -> None:
    if target is None:
        return
    task = model.member.task
    if "--min-confidence" not in task.flags:
        raise UsageError(
            f"--target-accuracy has no meaning for a {task.title} model; leave it out."
        )
    if not 0 < target < 1:
        raise UsageError(f"--target-accuracy takes a share above 0 and below 1, not {target:g}.")
    if decision.min_confidence:
        raise UsageError("--target-accuracy finds the --min-confidence; give only one of them.")


def _cascade_below(model: Model, below: float | Literal["recommended"] | None) -> float | None:
    """Return the threshold to judge a cascade at, or None for the recommended one."""
    # This refuses a threshold that is out of range, or that has no second model.
    member = model.member.escalating(None, 1.0 if below == "recommended" else below)
    return member.below if isinstance(member, Cascade) and below != "recommended" else None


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


def _progress(model: Model, rows: EvaluatedRows) -> AbstractContextManager[Advance]:
    return row_progress("Scoring", len(rows.truth), len(model.scorer.files))


def _evaluated_rows(labelled: Labelled, model: Model, data: Data) -> EvaluatedRows:
    source = str(data)
    positions = np.flatnonzero(labelled.codes >= 0)
    if not len(positions):
        raise ScoreError(
            f"No row of {source} has a label in {labelled.label_column!r}; check --label."
        )
    truth, names = EVALUATIONS[model.manifest.task].truth_of(
        model.manifest.labels, labelled.codes[positions], labelled.values, source
    )
    texts, unlabelled = labelled.texts, len(labelled.codes) - len(positions)
    if unlabelled:
        texts = [column.take(to_arrow(positions)) for column in texts]
    return EvaluatedRows(labelled.columns, texts, truth, names, positions, unlabelled, source)
