"""Compare a model with a baseline on the same rows."""

from typing import Any, NamedTuple

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluator import Targets, Verdicts
from scorer.evaluation.figures import FIGURES, bounds_of
from scorer.evaluation.intervals import Figures, intervals_around, paired_interval
from scorer.evaluation.report.tables import excerpts
from scorer.model.labels import Labels, label_key

MAX_FLIPPED = 1000  # So many rows are listed in each direction.
EXCERPT_CHARACTERS = 200
ROUNDING = 1e-12


class Side(NamedTuple):
    labels: Labels
    verdicts: Verdicts


def compare(new: Side, old: Side, rows: Targets) -> dict[str, Any]:
    """Return the comparison that `score eval --json` has under `baseline`."""
    now, before = new.verdicts, old.verdicts
    if now.penalizes_abstaining:
        compared = np.arange(len(now.errors))
    else:  # A model must not gain by leaving out rows that are hard.
        compared = np.flatnonzero(now.answered == before.answered)
    figures = _paired_figures(now, before, compared)
    worse = np.flatnonzero(now.errors > before.errors + now.rounding)
    better = np.flatnonzero(now.errors < before.errors - now.rounding)
    if "accuracy" in figures:
        figures["accuracy"]["interval"] = paired_interval(len(better), len(worse), len(compared))
    return {
        "rows": len(compared),
        "gated": list(now.gated),
        "figures": figures,
        "classes": _by_class(new, old),
        "worse": len(worse),
        "better": len(better),
        "lost": int((before.answered & ~now.answered).sum()),
        "flipped": {
            "worse": _flipped(worse, now, before, rows),
            "better": _flipped(better, now, before, rows),
        },
    }


def _paired_figures(now: Verdicts, before: Verdicts, compared: Array) -> dict[str, dict[str, Any]]:
    def changes_on(some: Array) -> Figures:
        return _changes(now.measure(compared[some]), before.measure(compared[some]))

    new, old = now.measure(compared), before.measure(compared)
    changes = _changes(new, old)
    bounds = {name: [low - high, high - low] for name, (low, high) in bounds_of(changes).items()}
    intervals = intervals_around(changes, changes_on, len(compared), bounds)
    return {
        name: {
            "old": old[name],
            "new": new[name],
            "change": change,
            "interval": intervals.get(name),
        }
        for name, change in changes.items()
    }


def _changes(new: Figures, old: Figures) -> Figures:
    changes: Figures = {}
    for name, after in new.items():
        before = old[name]
        changes[name] = None if after is None or before is None else after - before
    return changes


def _flipped(some: Array, now: Verdicts, before: Verdicts, rows: Targets) -> list[dict[str, Any]]:
    """Describe the rows whose error changed most."""
    sizes = abs(now.errors[some] - before.errors[some])
    largest = some[np.argsort(-sizes, kind="stable")[:MAX_FLIPPED]]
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


def _by_class(new: Side, old: Side) -> dict[str, dict[str, Any]]:
    """Compare the F1 of each class that these rows have, with the greatest fall first."""
    if not new.verdicts.classes:
        return {}
    old_names = _old_names(new, old)
    classes = {}
    for name, of_class in new.verdicts.classes.items():
        if of_class["support"] and label_key(name) in old_names:
            old_f1 = old.verdicts.classes[old_names[label_key(name)]]["f1"]
            classes[name] = {
                "old": old_f1,
                "new": of_class["f1"],
                "change": of_class["f1"] - old_f1,
                "support": of_class["support"],
            }
    return dict(sorted(classes.items(), key=lambda item: item[1]["change"]))


def _old_names(new: Side, old: Side) -> dict[str, str]:
    """Return the baseline's name of each class, by the key of the new model's name for it."""
    now, before = new.verdicts.classes, old.verdicts.classes
    old_names = {label_key(name): name for name in before}
    # Either model may know a class by an alias.
    for name, number in zip(now, old.labels.match(now), strict=True):
        if number is not None:
            old_names[label_key(name)] = old.labels.names[number]
    for name, number in zip(before, new.labels.match(before), strict=True):
        if number is not None:
            old_names.setdefault(new.labels.keys[number], name)
    return old_names


def gate_failure(baseline: dict[str, Any], verdicts: Verdicts, max_drop: float) -> str | None:
    """Say why the model with these verdicts is too far behind its baseline, if it is."""
    verdict = f"which is more than --max-drop {max_drop:g} allows; keep {baseline['model']}."
    lost_share = baseline["lost"] / len(verdicts.errors)
    if not verdicts.penalizes_abstaining and lost_share > max_drop + ROUNDING:
        return f"{lost_share:.2%} of the rows have a prediction only from the baseline, {verdict}"
    for name in baseline["gated"]:
        title, found = FIGURES[name].title, baseline["figures"][name]
        if found["change"] is None:
            return (
                f"{title} has no value on the rows that both models answer, as they are too few "
                "or their labels are all equal; give --max-drop other rows."
            )
        if found["change"] < -max_drop - ROUNDING:
            return f"{title} fell from {found['old']:.4f} to {found['new']:.4f}, {verdict}"
    return None
