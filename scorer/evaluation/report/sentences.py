"""What a report says in words, before its tables."""

from typing import Any

from scorer.errors import listing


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
    if figures.get("unknown_labels"):
        lines.append(f"Labels that the model never saw: {listing(figures['unknown_labels'])}.")
    if cascade := figures.get("cascade"):
        lines.append(
            f"Rows below a confidence of {cascade['below']:g} went to {cascade['model']}. "
            f"Recommended: --below {cascade['recommended']:g}."
        )
    if target := figures.get("target"):
        lines.append(_target_sentence(target))
    if baseline := figures.get("baseline"):
        lines += _baseline_sentences(baseline, figures["rows"])
    return lines


def _target_sentence(target: dict[str, Any]) -> str:
    wanted = f"an accuracy of {target['wanted']:g}"
    if target["min_confidence"] is None:
        return (
            f"These rows show no --min-confidence that safely gives {wanted}; lower "
            "--target-accuracy, or label more rows."
        )
    return (
        f"For {wanted}, use --min-confidence {target['min_confidence']:g}, which here answers "
        f"{target['coverage']:.1%} of the rows with an accuracy of {target['accuracy']:.4f}."
    )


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


def overlap_warnings(figures: dict[str, Any]) -> list[str]:
    """Say so if the model, or its baseline, has been trained on these rows."""
    return [
        f"{side['model']} was trained on about {side['training_overlap']:.0%} of these texts, so "
        "its figures are too good; evaluate it on rows that it has never seen."
        for side in (figures, figures.get("baseline"))
        if side and side["training_overlap"]
    ]
