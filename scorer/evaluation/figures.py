"""Every overall figure that a model can be given, by its key in the JSON."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    phrase: str  # Its name inside a sentence.
    lowest: float = 0.0
    highest: float = 1.0
    has_label_units: bool = False  # Whether it is an error in a regression's units, of any size.
    in_training_summary: bool = False  # Whether the last line of `score train` has it.

    @property
    def title(self) -> str:
        return self.phrase[0].upper() + self.phrase[1:]

    def written(self, value: float) -> str:
        return format(value, ".4g" if self.has_label_units else ".4f")


# Reports list the figures in this order.
FIGURES = {
    "teacher_agreement": Figure("agreement with the teacher", in_training_summary=True),
    "accuracy": Figure("accuracy", in_training_summary=True),
    "coverage": Figure("coverage"),
    "answered_accuracy": Figure("accuracy on answered rows"),
    "forced_accuracy": Figure("accuracy without abstaining"),
    "top_k_accuracy": Figure("top-{top_k} accuracy"),
    "micro_f1": Figure("micro F1", in_training_summary=True),
    "macro_f1": Figure("macro F1", in_training_summary=True),
    "exact_match": Figure("exact match"),
    "pearson": Figure("Pearson", lowest=-1.0, in_training_summary=True),
    "spearman": Figure("Spearman", lowest=-1.0),
    "r2": Figure("R squared", lowest=-math.inf),
    "mae": Figure("mean absolute error", highest=math.inf, has_label_units=True),
    "rmse": Figure(
        "root mean squared error", highest=math.inf, has_label_units=True, in_training_summary=True
    ),
    "fnc_score": Figure("FNC score (%)", highest=100.0),
    "roc_auc": Figure("ROC AUC"),
    "pr_auc": Figure("precision-recall AUC"),
    "calibration_error": Figure("calibration error", in_training_summary=True),
}


def bounds_of(names: Iterable[str]) -> dict[str, list[float]]:
    """Return the lowest and the highest value that each of some figures can have."""
    return {name: [FIGURES[name].lowest, FIGURES[name].highest] for name in names}
