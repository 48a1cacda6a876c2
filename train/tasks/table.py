"""Each task's training class, by the task's name."""

from scorer.train.tasks.multilabel import MultiLabelTraining
from scorer.train.tasks.regression import RegressionTraining
from scorer.train.tasks.single import SingleLabelTraining
from scorer.train.tasks.task import TrainingTask

TRAINING_TASKS: dict[str, type[TrainingTask]] = {
    "single": SingleLabelTraining,
    "multilabel": MultiLabelTraining,
    "regression": RegressionTraining,
}
