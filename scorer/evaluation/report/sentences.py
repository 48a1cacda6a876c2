"""What the reports of an evaluation and of a validation say in words."""

from typing import Any

from scorer.errors import listing
from scorer.evaluation.figures import FIGURES


def notes(figures: dict[str, Any]) -> list[str]:
    """Say what was measured, and which rows did not count as usual."""
    lines = [f"{figures['rows']:,} rows, with model {figures['model']} on {figures['device']}."]
    if figures["unscored"]:
        fate = "counted as wrong" if "classes" in figures else "left out"
        lines.append(f"No prediction, {fate}: {figures['unscored']:,}.")
    if figures["unreadable"]:
        lines.append(f"Of those, rows that the model cannot read: {figures['unreadable']:,}.")
    if figures["unlabelled"]:
        lines.append(f"No label, left out: {figures['unlabelled']:,}.")
    if figures["truncated"]:
        lines.append(f"Longer than the model reads, so cut short: {figures['truncated']:,}.")
    if figures.get("unknown_labels"):
        lines.append(f"Labels that the model never saw: {listing(figures['unknown_labels'])}.")
    if unknown_rows := figures.get("unknown_label_rows"):
        answered = figures["unknown_label_answered"]
        lines.append(
            f"Rows with such a label: {unknown_rows:,}, of which {answered:,} were answered."
        )
    lines.append(constant_sentence(figures))
    if cascade := figures.get("cascade"):
        lines.append(
            f"Rows below a confidence of {cascade['below']:g} went to {cascade['model']}. "
            f"Recommended: --below {cascade['recommended']:g}."
        )
    if target := figures.get("target"):
        lines += _target_sentences(target, figures["unknown_label_rows"])
    if baseline := figures.get("baseline"):
        lines += _baseline_sentences(baseline, figures["rows"])
    return lines


def _target_sentences(target: dict[str, Any], unknown_rows: int) -> list[str]:
    wanted = f"an accuracy of {target['wanted']:g}"
    if target["min_confidence"] is None:
        return [
            f"These rows show no --min-confidence that safely gives {wanted}; lower "
            "--target-accuracy, or label more rows."
        ]
    lines = [
        f"For {wanted}, use --min-confidence {target['min_confidence']:g}, which here answers "
        f"{target['coverage']:.1%} of the rows with an accuracy of {target['accuracy']:.4f}."
    ]
    if unknown_rows:
        answered = target["unknown_label_answered"]
        lines.append(
            f"That threshold still answers {answered:,} of the {unknown_rows:,} rows with an "
            f"unknown label ({answered / unknown_rows:.1%})."
        )
    else:
        lines.append("That holds only if every text has a class: no row has an unknown label.")
    return lines


def _baseline_sentences(baseline: dict[str, Any], rows: int) -> list[str]:
    lines = [
        f"Against {baseline['model']}, {baseline['better']:,} rows got better and "
        f"{baseline['worse']:,} got worse."
    ]
    if baseline["lost"]:
        lines.append(f"A prediction from the baseline only: {baseline['lost']:,}.")
    if left_out := rows - baseline["rows"]:
        lines.append(f"Answered by only one model, left out of the comparison: {left_out:,}.")
    return lines


def warnings_of(figures: dict[str, Any]) -> list[str]:
    """Return each reason to doubt an evaluation's figures, or the model."""
    warnings = [
        f"{side['model']} was trained on about {side['training_overlap']:.0%} of these texts, so "
        "its figures are too good; evaluate it on rows that it has never seen."
        for side in (figures, figures.get("cascade"), figures.get("baseline"))
        if side and side["training_overlap"]
    ]
    if no_better := no_better_warning(figures):
        warnings.append(no_better)
    has_threshold = figures.get("target", {}).get("min_confidence") is not None
    if has_threshold and not figures["unknown_label_rows"]:
        warnings.append(
            "The threshold assumes that every text has one of the model's classes, as all these "
            "rows do; if some texts have none, add such rows with a label like 'other'."
        )
    return warnings


def constant_sentence(figures: dict[str, Any]) -> str:
    """Give the figure of the best answer that ignores the text."""
    constant = figures["constant"]
    figure = _compared_figure(figures)
    value = FIGURES[figure].written(constant["value"])
    return f"Always answering {_constant_answer(constant)}, gives {FIGURES[figure].phrase} {value}."


def no_better_warning(figures: dict[str, Any]) -> str | None:
    """Say so if an evaluation or a validation does not show that the model has learnt anything."""
    constant = figures.get("constant")
    if not constant or constant["beaten"]:
        return None
    figure, answer = FIGURES[_compared_figure(figures)], _constant_answer(constant)
    opening = f"The model's {figure.phrase} is no better than that of always answering {answer}"
    if constant["gain"] > 0:
        return f"{opening}, beyond what chance explains in so few rows; label more rows."
    return f"{opening}; check that the texts tell the labels apart, or label more rows."


def _compared_figure(figures: dict[str, Any]) -> str:
    """A student that has no true labels reports its accuracy as agreement with its teacher."""
    name: str = figures["constant"]["figure"]
    is_agreement = "teacher_agreement" in figures and not FIGURES[name].has_label_units
    return "teacher_agreement" if is_agreement else name


def _constant_answer(constant: dict[str, Any]) -> str:
    prediction = constant["prediction"]
    if isinstance(prediction, str):
        return f"the commonest class, {listing([prediction])}"
    if isinstance(prediction, list):
        return f"the commonest labels, {listing(prediction) if prediction else 'here none'}"
    return f"the mean, {prediction:.6g}"


def validation_sentence(figures: dict[str, Any]) -> str:
    """Say how a model did on its validation rows."""
    source = "cross-validated rows" if figures["folds"] > 1 else "validation rows"
    if figures["weighted"]:
        source += ", weighted to the mix of classes"
    parts = []
    for name, figure in FIGURES.items():
        if figure.in_training_summary and name in figures["intervals"]:
            low, high = map(figure.written, figures["intervals"][name])
            parts.append(f"{figure.phrase} {figure.written(figures[name])} ({low} to {high})")
    sentence = f"On {figures['rows']:,} {source}, with 95% intervals: {', '.join(parts)}."
    return f"{sentence} {constant_sentence(figures)}" if "constant" in figures else sentence
