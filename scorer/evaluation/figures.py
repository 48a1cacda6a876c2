"""An evaluation's figures as lines and tables, for the terminal and for the page."""

from itertools import compress
from typing import Any

from scorer.errors import listing

Table = list[list[Any]]  # The first row is the header.

CLASS_FIGURES = ("precision", "recall", "f1", "support", "threshold")
TITLES = {
    "accuracy": "Accuracy",
    "top_k_accuracy": "Top-{top_k} accuracy",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "exact_match": "Exact match",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "mae": "Mean absolute error",
    "rmse": "Root mean squared error",
    "fnc_score": "FNC score (%)",
    "roc_auc": "ROC AUC",
    "pr_auc": "Precision-recall AUC",
    "calibration_error": "Calibration error",
}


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
    return lines


def overall(figures: dict[str, Any]) -> dict[str, float | None]:
    present = [key for key in TITLES if key in figures]
    return {TITLES[key].format_map(figures): figures[key] for key in present}


def class_table(figures: dict[str, Any]) -> Table:
    keys = [key for key in CLASS_FIGURES if key in next(iter(figures["classes"].values()))]
    table: Table = [["label", *keys]]
    for name, of_class in figures["classes"].items():
        table.append([name, *(of_class.get(key) for key in keys)])
    return table


def cascade_table(cascade: dict[str, Any]) -> Table:
    table: Table = [["below", "escalated", "accuracy", "rows/s"]]
    for point in cascade["curve"]:
        below, escalated = f"{point['below']:g}", f"{point['escalated']:.1%}"
        table.append([below, escalated, point["accuracy"], round(point["rows_per_second"])])
    return table


def mistakes_table(figures: dict[str, Any], most: int) -> Table:
    """List the commonest mistakes: a label, what it was mistaken for, and how often."""
    names = list(figures["classes"])
    mistakes: Table = []
    for name, counts in zip(names, figures["confusion_matrix"], strict=True):
        # Nearly every cell of a large matrix is zero, and these two calls skip them quickly.
        for guess, count in zip(compress(names, counts), filter(None, counts), strict=True):
            if guess != name:
                mistakes.append([name, guess, count])
    mistakes.sort(key=lambda mistake: -mistake[2])
    return [["label", "mistaken for", "rows"], *mistakes[:most]]
