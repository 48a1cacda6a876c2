"""Compare a model with a baseline on the same rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.errors import GateError
from scorer.evaluation.evaluator import Measured, Targets
from scorer.evaluation.figures import TITLES, Table, excerpts
from scorer.evaluation.intervals import Figures, intervals_around, paired_interval
from scorer.model.labels import Labels, label_key

MAX_FLIPPED = 1000  # So many rows are listed in each direction.
EXCERPT_CHARACTERS = 200
UNBOUNDED = ("r2", "pearson", "spearman", "mae", "rmse")  # The others change by 1 at most.
ROUNDING = 1e-12


class Side(NamedTuple):
    labels: Labels
    measured: Measured


def compare(new: Side, old: Side, rows: Targets, names: tuple[str, ...]) -> dict[str, Any]:
    """Return what `score eval --json` has under `baseline`. The first name is the gated one."""
    now, before = new.measured.verdicts, old.measured.verdicts
    growth = now.errors.astype(np.float64) - before.errors
    worse, better = np.flatnonzero(growth > 0), np.flatnonzero(growth < 0)

    def change_on(some: Array) -> Figures:
        return _changes(now.measure(some), before.measure(some), names)

    changes = _changes(new.measured.figures, old.measured.figures, names)
    bounds = {name: [-math.inf, math.inf] if name in UNBOUNDED else [-1.0, 1.0] for name in names}
    most_rows = min(now.most_rows, before.most_rows)
    intervals = intervals_around(changes, change_on, len(growth), bounds, most_rows)
    if "accuracy" in names:
        intervals["accuracy"] = paired_interval(len(better), len(worse), len(growth))

    def flipped(some: Array) -> list[dict[str, Any]]:
        largest = some[np.argsort(-abs(growth[some]), kind="stable")[:MAX_FLIPPED]]
        return [
            {
                "row": int(rows.positions[row]),
                "label": now.label(row),
                "old": before.prediction(row),
                "new": now.prediction(row),
                "text": " | ".join(excerpts(rows.texts, row, EXCERPT_CHARACTERS)),
            }
            for row in largest.tolist()
        ]

    return {
        "model": old.measured.figures["model"],
        "training_overlap": old.measured.figures["training_overlap"],
        "figure": names[0],
        "figures": {
            name: {
                "old": old.measured.figures[name],
                "new": new.measured.figures[name],
                "change": changes[name],
                "interval": intervals.get(name),
            }
            for name in names
        },
        "classes": _by_class(new, old),
        "worse": len(worse),
        "better": len(better),
        "flipped": {"worse": flipped(worse), "better": flipped(better)},
    }


def _changes(new: Figures, old: Figures, names: tuple[str, ...]) -> Figures:
    changes: Figures = {}
    for name in names:
        after, before = new[name], old[name]
        changes[name] = None if after is None or before is None else after - before
    return changes


def _by_class(new: Side, old: Side) -> dict[str, dict[str, Any]]:
    """Compare the F1 of each class that these rows have, with the greatest fall first."""
    now, before = (side.measured.figures.get("classes", {}) for side in (new, old))
    old_names = {label_key(name): name for name in before}
    # Either model may know a class by another name.
    for name, number in zip(now, old.labels.match(now), strict=True):
        if number is not None and before:
            old_names[label_key(name)] = old.labels.names[number]
    for name, number in zip(before, new.labels.match(before), strict=True):
        if number is not None:
            old_names.setdefault(new.labels.keys[number], name)
    classes = {}
    for name, of_class in now.items():
        if of_class["support"] and label_key(name) in old_names:
            old_f1, new_f1 = before[old_names[label_key(name)]]["f1"], of_class["f1"]
            change = {"old": old_f1, "new": new_f1, "change": new_f1 - old_f1}
            classes[name] = change | {"support": of_class["support"]}
    return dict(sorted(classes.items(), key=lambda item: item[1]["change"]))


def check_drop(figures: dict[str, Any], max_drop: float) -> None:
    """Raise a GateError, which carries the figures, if the model is too far behind its baseline."""
    baseline = figures["baseline"]
    title, found = TITLES[baseline["figure"]], baseline["figures"][baseline["figure"]]
    if found["change"] is None:
        cause = f"{title} has no value when all labels are equal; give --max-drop other rows"
    elif found["change"] < -max_drop - ROUNDING:
        cause = (
            f"{title} fell from {found['old']:.4f} to {found['new']:.4f}, which is more than "
            f"--max-drop {max_drop:g} allows; keep {baseline['model']}"
        )
    else:
        return
    error = GateError(f"{cause}.")
    error.summary = figures
    raise error


def comparison_tables(
    baseline: dict[str, Any], most: int, width: int | None = None
) -> dict[str, Table]:
    """Return the tables by their headings. Each has `most` rows, and texts of `width`, at most."""
    overall: Table = [["figure", "baseline", "this model", "change", "95% interval"]]
    for name, found in baseline["figures"].items():
        interval = " to ".join(map(_signed, found["interval"] or []))
        overall.append(
            [TITLES[name], found["old"], found["new"], _signed(found["change"]), interval]
        )
    tables = {"Against the baseline": overall}

    changed = [item for item in baseline["classes"].items() if item[1]["change"]]
    if len(changed) > most:  # The greatest falls and the greatest rises are at the two ends.
        changed = changed[: most - most // 3] + changed[-(most // 3) :]
    if changed:
        tables["Classes that changed"] = [
            ["label", "baseline f1", "f1", "change", "support"],
            *([n, c["old"], c["new"], _signed(c["change"]), c["support"]] for n, c in changed),
        ]
    for direction, rows in baseline["flipped"].items():
        cells: Table = [[f"{direction} row", "label", "baseline", "this model", "text"]]
        for row in rows[:most]:
            answers = [_answer(row[key]) for key in ("label", "old", "new")]
            cells.append([row["row"], *answers, row["text"][:width]])
        if rows:
            tables[f"Rows that got {direction}"] = cells
    return tables


def _signed(change: float | None) -> str:
    return "-" if change is None else f"{change:+.4f}"


def _answer(value: Any) -> Any:
    return f"[{', '.join(value)}]" if isinstance(value, list) else value
