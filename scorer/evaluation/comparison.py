"""Compare a model with a baseline on the same rows."""

from typing import Any

import numpy as np

from scorer.compute.arrays import Array
from scorer.evaluation.evaluation import Evaluation
from scorer.evaluation.figures import FIGURES
from scorer.evaluation.intervals import paired_interval
from scorer.evaluation.report.tables import excerpts
from scorer.evaluation.verdicts import Verdicts, paired_figures
from scorer.model.labels import label_key

MAX_FLIPPED = 1000  # At most this many rows that got worse are listed, and as many that got better.
EXCERPT_CHARACTERS = 200
ROUNDING = 1e-12


def compare(new: Evaluation, old: Evaluation) -> dict[str, Any]:
    """Return the comparison that `score eval --json` has under `baseline`."""
    now, before = new.verdicts, old.verdicts
    if now.penalizes_abstaining:
        compared = np.arange(len(now.errors))
    else:  # A model must not gain by leaving out rows that are hard.
        compared = np.flatnonzero(now.answered == before.answered)
    figures = paired_figures(now, before, compared)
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
            "worse": _flipped(worse, new, old),
            "better": _flipped(better, new, old),
        },
    }


def _flipped(some: Array, new: Evaluation, old: Evaluation) -> list[dict[str, Any]]:
    """Describe the rows whose error changed most."""
    now, before, rows = new.verdicts, old.verdicts, new.rows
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


def _by_class(new: Evaluation, old: Evaluation) -> dict[str, dict[str, Any]]:
    """Compare the F1 of each class that these rows have, with the greatest fall first."""
    if new.counts is None or old.counts is None:
        return {}
    old_classes, old_names = old.counts.by_class(old.rows.names), _old_names(new, old)
    classes = {}
    for name, of_class in new.counts.by_class(new.rows.names).items():
        if of_class["support"] and label_key(name) in old_names:
            old_f1 = old_classes[old_names[label_key(name)]]["f1"]
            classes[name] = {
                "old": old_f1,
                "new": of_class["f1"],
                "change": of_class["f1"] - old_f1,
                "support": of_class["support"],
            }
    return dict(sorted(classes.items(), key=lambda item: item[1]["change"]))


def _old_names(new: Evaluation, old: Evaluation) -> dict[str, str]:
    """Return the baseline's name of each class, by the key of the new model's name for it."""
    now, before = new.rows.names, old.rows.names
    old_names = {label_key(name): name for name in before}
    # Either model may know a class by an alias.
    for name, number in zip(now, old.task.labels.match(now), strict=True):
        if number is not None:
            old_names[label_key(name)] = old.task.labels.names[number]
    for name, number in zip(before, new.task.labels.match(before), strict=True):
        if number is not None:
            old_names.setdefault(new.task.labels.keys[number], name)
    return old_names


def gate_failure(baseline: dict[str, Any], verdicts: Verdicts, max_drop: float) -> str | None:
    """Say why the model with these verdicts is too far behind its baseline, if it is.

    The intervals are ignored, because otherwise a worse model would pass whenever rows are few.
    """
    ending = f"which is more than --max-drop {max_drop:g} allows; keep {baseline['model']}."
    lost_share = baseline["lost"] / len(verdicts.errors)
    if not verdicts.penalizes_abstaining and lost_share > max_drop + ROUNDING:
        return f"{lost_share:.2%} of the rows have a prediction only from the baseline, {ending}"
    for name in baseline["gated"]:
        title, found = FIGURES[name].title, baseline["figures"][name]
        if found["change"] is None:
            return (
                f"{title} has no value on the rows that both models answer, as they are too few "
                "or their labels are all equal; give --max-drop other rows."
            )
        if found["change"] < -max_drop - ROUNDING:
            return f"{title} fell from {found['old']:.4f} to {found['new']:.4f}, {ending}"
    # Macro F1 also counts a zero for each class that a model predicts and no row has. Dropping one
    # such prediction could hide the loss of a class, so the classes with rows are checked alone.
    changes = [of_class["change"] for of_class in baseline["classes"].values()]
    fall = -float(np.mean(changes)) if changes else 0.0
    compares_all_rows = baseline["rows"] == len(verdicts.errors)
    if compares_all_rows and fall > max_drop + ROUNDING:
        return f"Macro F1 over the classes that these rows have fell by {fall:.4f}, {ending}"
    return None
