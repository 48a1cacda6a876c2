"""The training side of each task. Its modules import PyTorch; this file does not."""

TASK_NAMES = ("single", "multilabel", "regression")
