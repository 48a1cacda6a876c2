"""The training side of each task, by the same names as in `scorer.model.tasks.TASKS`.

The table gives each class by name, for `catalog.resolve`, so that checking a recipe imports little.
"""

TASKS = {
    "single": "tasks.single:SingleLabel",
    "multilabel": "tasks.multilabel:MultiLabel",
    "regression": "tasks.regression:Regression",
}
