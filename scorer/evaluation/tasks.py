"""Each task's evaluator, by the same names as in `scorer.model.tasks.TASKS`."""

from scorer.evaluation.evaluator import Evaluator
from scorer.evaluation.multilabel import MultiLabelEvaluator
from scorer.evaluation.regression import RegressionEvaluator
from scorer.evaluation.single import SingleLabelEvaluator
from scorer.model.loaded import Model

EVALUATORS: dict[str, type[Evaluator]] = {
    "single": SingleLabelEvaluator,
    "multilabel": MultiLabelEvaluator,
    "regression": RegressionEvaluator,
}


def evaluator_of(model: Model) -> Evaluator:
    return EVALUATORS[model.manifest.task](model)
