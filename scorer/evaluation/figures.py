"""An evaluation's figures as lines and tables, for the terminal and for the page."""

from typing import Any

from scorer.errors import listing

CLASS_FIGURES = ("precision", "recall", "f1", "support")
TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "fnc_score": "FNC score (%)",
    "roc_auc": "ROC AUC",
    "pr_auc": "Precision-recall AUC",
    "calibration_error": "Calibration error",
}


def notes(figures: dict[str, Any]) -> list[str]:
    lines = [f"{figures['rows']:,} rows, with model {figures['model']} on {figures['device']}."]
    if figures["unscored"]:
        lines.append(f"No prediction, counted as wrong: {figures['unscored']:,}.")
    if figures["unlabelled"]:
        lines.append(f"No label, left out: {figures['unlabelled']:,}.")
    if figures["unknown_labels"]:
        lines.append(f"Labels that the model never saw: {listing(figures['unknown_labels'])}.")
    if cascade := figures.get("cascade"):
        lines.append(
            f"Rows below a confidence of {cascade['below']:g} went to {cascade['model']}. "
            f"Recommended: --below {cascade['recommended']:g}."
        )
    return lines


def cascade_table(cascade: dict[str, Any]) -> list[list[Any]]:
    return [["below", "escalated", "accuracy", "rows/s"]] + [
        [f"{p['below']:g}", f"{p['escalated']:.1%}", p["accuracy"], round(p["rows_per_second"])]
        for p in cascade["curve"]
    ]


def commonest_mistakes(names: list[str], matrix: list[list[int]]) -> list[list[Any]]:
    """List each label, what it was mistaken for, and how often."""
    mistakes: list[list[Any]] = [
        [names[truth], names[guess], count]
        for truth, row in enumerate(matrix)
        for guess, count in enumerate(row)
        if count and truth != guess
    ]
    return sorted(mistakes, key=lambda mistake: -mistake[2])
