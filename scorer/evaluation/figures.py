"""Every overall figure that a model can be given, by its key in the JSON."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    phrase: str  # This is how the figure is named inside a sentence.
    lowest: float = 0.0
    highest: float = 1.0
    has_label_units: bool = False  # Such a figure may have any size, and four decimals may not do.
    ends_training: bool = False  # The last sentence of `score train` reports it.

    @property
    def title(self) -> str:
        return self.phrase[0].upper() + self.phrase[1:]


# Reports list the figures in this order.
FIGURES = {
    "teacher_agreement": Figure("agreement with the teacher", ends_training=True),
    "accuracy": Figure("accuracy", ends_training=True),
    "coverage": Figure("coverage"),
    "answered_accuracy": Figure("accuracy on answered rows"),
    "forced_accuracy": Figure("accuracy without abstaining"),
    "top_k_accuracy": Figure("top-{top_k} accuracy"),
    "micro_f1": Figure("micro F1", ends_training=True),
    "macro_f1": Figure("macro F1", ends_training=True),
    "exact_match": Figure("exact match"),
    "pearson": Figure("Pearson", lowest=-1.0, ends_training=True),
    "spearman": Figure("Spearman", lowest=-1.0),
    "r2": Figure("R squared", lowest=-math.inf),
    "mae": Figure("mean absolute error", highest=math.inf, has_label_units=True),
    "rmse": Figure(
        "root mean squared error", highest=math.inf, has_label_units=True, ends_training=True
    ),
    "fnc_score": Figure("FNC score (%)", highest=100.0),
    "roc_auc": Figure("ROC AUC"),
    "pr_auc": Figure("precision-recall AUC"),
    "calibration_error": Figure("calibration error", ends_training=True),
}


def bounds_of(names: Iterable[str]) -> dict[str, list[float]]:
    """Return the lowest and the highest value that each of some figures can have."""
    return {name: [FIGURES[name].lowest, FIGURES[name].highest] for name in names}
