"""An evaluation's figures as lines and tables, for the terminal and for the page."""

from itertools import compress
from typing import Any

import pyarrow as pa

from scorer.errors import listing
from scorer.evaluation.intervals import wilson_interval

Table = list[list[Any]]  # The first row is the header.

EXCERPT_CHARACTERS = 400
ABSTAINING = ("coverage", "answered_accuracy")  # These say nothing if every row has a prediction.
CLASS_FIGURES = ("precision", "recall", "f1", "support", "threshold")
TITLES = {
    "accuracy": "Accuracy",
    "coverage": "Coverage",
    "answered_accuracy": "Accuracy on answered rows",
    "top_k_accuracy": "Top-{top_k} accuracy",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "exact_match": "Exact match",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "r2": "R squared",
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
    if target := figures.get("target"):
        lines.append(_target_sentence(target))
    if baseline := figures.get("baseline"):
        lines.append(
            f"Against {baseline['model']}, {baseline['better']:,} rows got better and "
            f"{baseline['worse']:,} got worse."
        )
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


def overlap_warnings(figures: dict[str, Any]) -> list[str]:
    """Say so if the model, or its baseline, has been trained on these rows."""
    return [
        f"{side['model']} was trained on about {side['training_overlap']:.0%} of these texts, so "
        "its figures are too good; evaluate it on rows that it has never seen."
        for side in (figures, figures.get("baseline"))
        if side and side["training_overlap"]
    ]


def overall(figures: dict[str, Any]) -> dict[str, str]:
    """Return the title of each overall figure that is worth showing."""
    hidden = () if figures["unscored"] else ABSTAINING
    present = [key for key in TITLES if key in figures and key not in hidden]
    return {key: TITLES[key].format_map(figures) for key in present}


def class_table(figures: dict[str, Any]) -> Table:
    keys = [key for key in CLASS_FIGURES if key in next(iter(figures["classes"].values()))]
    table: Table = [["label", *keys]]
    for name, of_class in figures["classes"].items():
        table.append([name, *(of_class.get(key) for key in keys)])
    return table


def weakest_table(figures: dict[str, Any], most: int) -> Table:
    """List the classes whose F1 is surely lowest, so that those of one row do not fill the list."""
    flawed = {name: c for name, c in figures["classes"].items() if c["support"] and c["f1"] < 1}

    def best_case(name: str) -> float:
        return wilson_interval(flawed[name]["f1"], flawed[name]["support"])[1]

    keys = ("f1", "precision", "recall", "support")
    weakest = sorted(flawed, key=best_case)[:most]
    return [["label", *keys], *([name, *(flawed[name][key] for key in keys)] for name in weakest)]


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


def excerpts(texts: list[pa.Array], row: int, most: int = EXCERPT_CHARACTERS) -> list[str]:
    """Return the start of each of a row's texts."""
    found = []
    for column in texts:
        encoded = column.slice(row, 1).cast(pa.large_binary())[0].as_py() or b""
        text = encoded.decode(errors="replace")
        found.append(text[:most] + "\u2026" if len(text) > most else text)
    return found
