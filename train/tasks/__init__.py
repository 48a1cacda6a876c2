"""The training side of each task. Its modules import PyTorch; this file does not."""

TASK_NAMES = ("single", "multilabel", "regression")

TASKS = {  # TEMPORARY
    "single": "tasks.single:SingleLabelTraining",
    "multilabel": "tasks.multilabel:MultiLabelTraining",
    "regression": "tasks.regression:RegressionTraining",
}
