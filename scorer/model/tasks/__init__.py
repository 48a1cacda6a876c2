"""The kinds of prediction that a model can make, by the name in its manifest."""

from scorer.model.tasks.multilabel import MultiLabel
from scorer.model.tasks.regression import Regression
from scorer.model.tasks.single import SingleLabel
from scorer.model.tasks.task import Task

USUAL_TASK = "single"  # A manifest of this task does not name it.
TASKS: dict[str, type[Task]] = {
    "single": SingleLabel,
    "multilabel": MultiLabel,
    "regression": Regression,
}
