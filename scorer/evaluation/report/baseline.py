"""A comparison with a baseline, as tables and as sections of the page."""

from typing import Any

from scorer.evaluation.figures import FIGURES
from scorer.evaluation.report import page
from scorer.evaluation.report.tables import (
    EXCERPT_CHARACTERS,
    Number,
    Table,
    shortened,
    shown_figure,
    shown_value,
)
from scorer.model.tasks.task import Task

TERMINAL_ROWS, TERMINAL_CHARACTERS = 9, 50


def baseline_tables(baseline: dict[str, Any], task: Task) -> list[Table]:
    tables = [_figures_table(baseline, task), _classes_table(baseline, TERMINAL_ROWS)]
    for direction, rows in baseline["flipped"].items():
        heading = f"{direction} row"
        tables.append(_rows_table(heading, rows[:TERMINAL_ROWS], task, TERMINAL_CHARACTERS))
    return [table for table in tables if len(table) > 1]


def summary_section(baseline: dict[str, Any], task: Task) -> dict[str, str]:
    panels = [page.panel("Overall", _figures_table(baseline, task))]
    if baseline["classes"]:
        classes = _classes_table(baseline, page.LEADING_ROWS)
        panels.append(page.panel("Classes that changed most", classes))
    return {"Against the baseline": page.side_by_side(panels)}


def row_sections(baseline: dict[str, Any], task: Task) -> dict[str, str]:
    sections = {}
    for direction, rows in baseline["flipped"].items():
        if shown := rows[: page.LEADING_ROWS]:
            heading = f"Rows that got {direction} ({len(shown)} of {baseline[direction]:,})"
            sections[heading] = page.table(_rows_table("row", shown, task, EXCERPT_CHARACTERS))
    return sections


def _figures_table(baseline: dict[str, Any], task: Task) -> Table:
    def written(name: str, value: float | None, sign: str = "") -> str:
        return Number("-" if value is None else shown_figure(task, name, value, sign))

    table: Table = [["figure", "baseline", "this model", "change", "95% interval"]]
    for name, found in baseline["figures"].items():
        old, new = written(name, found["old"]), written(name, found["new"])
        change = written(name, found["change"], "+")
        interval = " to ".join(written(name, end, "+") for end in found["interval"] or [])
        table.append([FIGURES[name].title, old, new, change, interval])
    return table


def _classes_table(baseline: dict[str, Any], limit: int) -> Table:
    """List the greatest falls and rises in F1.

    They are ranked by `abs(change) * sqrt(support)`, like a z-score. Otherwise the classes with
    one row, whose F1 leaps between 0 and 1, would fill the list.
    """
    classes = baseline["classes"]

    def weight(name: str) -> float:
        return float(abs(classes[name]["change"]) * classes[name]["support"] ** 0.5)

    chosen = set(sorted(filter(weight, classes), key=weight, reverse=True)[:limit])
    table: Table = [["label", "baseline f1", "f1", "change", "support"]]
    for name, found in classes.items():
        if name in chosen:
            change = Number(f"{found['change']:+.4f}")
            table.append([name, found["old"], found["new"], change, found["support"]])
    return table


def _rows_table(heading: str, rows: list[dict[str, Any]], task: Task, characters: int) -> Table:
    table: Table = [[heading, "label", "baseline", "this model", "text"]]
    for row in rows:
        answers = [shown_value(task, row[key]) for key in ("label", "old", "new")]
        table.append([row["row"], *answers, shortened(row["text"], characters)])
    return table
