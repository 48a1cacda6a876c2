"""An evaluation's figures as tables, for the terminal and for the page."""

import math
from itertools import compress
from typing import Any

import pyarrow as pa

from scorer.evaluation.figures import FIGURES
from scorer.evaluation.intervals import wilson_interval
from scorer.model.tasks.regression import Regression
from scorer.model.tasks.task import Task

Table = list[list[Any]]  # The first row is the header.

EXCERPT_CHARACTERS = 400
MAX_TERMINAL_MATRIX = 12  # A confusion matrix of more classes cannot be read.
ABSTAINING = ("coverage", "answered_accuracy")  # These say nothing if every row has a prediction.
CLASS_FIGURES = ("precision", "recall", "f1", "support", "threshold")


class Number(str):
    """A number that has been written out, and that a page still aligns as a number."""


def in_label_units(task: Task, value: float, sign: str = "") -> Number:
    """Write a regression's number with enough decimals for four digits of the labels' spread."""
    decimals = max(0, 3 - math.floor(math.log10(task.settings.scale)))
    return Number(f"{value:{sign}.{decimals}f}")


def shown_value(task: Task, value: Any) -> Any:
    """Prepare a label, or a value of a result column, for a table that people read."""
    if isinstance(value, float) and isinstance(task, Regression):
        return in_label_units(task, value)
    if isinstance(value, list):
        items = (f"{item:.4f}" if isinstance(item, float) else str(item) for item in value)
        return f"[{', '.join(items)}]"
    return value


def shown_figure(task: Task, name: str, value: float, sign: str = "") -> str:
    if FIGURES[name].has_label_units:
        return in_label_units(task, value, sign)
    return f"{value:{sign}.4f}"


def terminal_tables(figures: dict[str, Any], task: Task) -> list[Table]:
    """Return the tables that `score eval` prints of the model itself."""
    found = [headline_table(figures, task)]
    if "classes" in figures:
        found.append(class_table(figures))
    if "confusion_matrix" in figures:
        if len(figures["classes"]) <= MAX_TERMINAL_MATRIX:
            found.append(confusion_matrix_table(figures))
        else:
            found.append(confusions_table(figures, MAX_TERMINAL_MATRIX))
    if "cascade" in figures:
        found.append(cascade_table(figures["cascade"]))
    return found


def headline_table(figures: dict[str, Any], task: Task) -> Table:
    """List the overall figures that are worth showing, with their intervals."""
    hidden = () if figures["unscored"] else ABSTAINING
    table: Table = [["figure", "value", "95% interval"]]
    for name, figure in FIGURES.items():
        if name in figures and name not in hidden:
            value = None if figures[name] is None else shown_figure(task, name, figures[name])
            ends = [shown_figure(task, name, end) for end in figures["intervals"].get(name, [])]
            table.append([figure.title.format_map(figures), value, " to ".join(ends)])
    return table


def class_table(figures: dict[str, Any]) -> Table:
    first_class = next(iter(figures["classes"].values()))
    keys = [key for key in CLASS_FIGURES if key in first_class]
    table: Table = [["label", *keys]]
    for name, of_class in figures["classes"].items():
        table.append([name, *(of_class.get(key) for key in keys)])
    return table


def weakest_table(figures: dict[str, Any], limit: int) -> Table:
    """List the classes with the lowest upper bound on F1, so that tiny ones do not crowd it."""
    classes = figures["classes"]

    def best_case(name: str) -> float:
        return wilson_interval(classes[name]["f1"], classes[name]["support"])[1]

    flawed = [name for name, found in classes.items() if found["support"] and found["f1"] < 1]
    weakest = sorted(flawed, key=best_case)[:limit]
    keys = ("f1", "precision", "recall", "support")
    table: Table = [["label", *keys]]
    for name in sorted(weakest, key=lambda name: classes[name]["f1"]):
        title = f"{name} (never seen)" if name in figures["unknown_labels"] else name
        table.append([title, *(classes[name][key] for key in keys)])
    return table


def confusion_matrix_table(figures: dict[str, Any]) -> Table:
    names = list(figures["classes"])
    table: Table = [["label \\ prediction", *names]]
    for name, counts in zip(names, figures["confusion_matrix"], strict=True):
        table.append([name, *counts])
    return table


def confusions_table(figures: dict[str, Any], limit: int) -> Table:
    """List the commonest mistakes: a label, what it was mistaken for, and how often."""
    names = list(figures["classes"])
    mistakes: Table = []
    for name, counts in zip(names, figures["confusion_matrix"], strict=True):
        # Nearly every cell of a large matrix is zero, and these two calls skip them quickly.
        for guess, count in zip(compress(names, counts), filter(None, counts), strict=True):
            if guess != name:
                mistakes.append([name, guess, count])
    mistakes.sort(key=lambda mistake: -mistake[2])
    return [["label", "mistaken for", "rows"], *mistakes[:limit]]


def cascade_table(cascade: dict[str, Any]) -> Table:
    table: Table = [["below", "escalated", "accuracy", "rows/s"]]
    for point in cascade["curve"]:
        below, escalated = Number(f"{point['below']:g}"), Number(f"{point['escalated']:.1%}")
        table.append([below, escalated, point["accuracy"], round(point["rows_per_second"])])
    return table


def excerpts(texts: list[pa.Array], row: int, limit: int = EXCERPT_CHARACTERS) -> list[str]:
    """Return the start of each of a row's texts."""
    found = []
    for column in texts:
        encoded = column.slice(row, 1).cast(pa.large_binary())[0].as_py() or b""
        found.append(shortened(encoded.decode(errors="replace"), limit))
    return found


def shortened(text: str, limit: int) -> str:
    return text[:limit] + "\u2026" if len(text) > limit else text
