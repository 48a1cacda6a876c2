"""Train each model, measure its exported file on the test split, and print Markdown tables.

A recipe that trains in minutes is trained with three seeds. Each of its figures is their mean,
followed by the lowest and the highest.
"""

import json
import statistics
from argparse import Namespace
from pathlib import Path

import pyarrow.parquet as pq
from models import ATTENTION, DEFAULTS, RECIPES, VARIANTS, test_rows, trained
from timing import SCORE, Command, arguments, header, output_of, row

# The models of each table, and the seeds that each is trained with.
GROUPS = {
    "default": (DEFAULTS, [0]),
    "recipes": (RECIPES, [0, 1, 2]),
    "attention": (ATTENTION, [0]),
    "variants": (VARIANTS, [0]),
}
# Only the default model is measured on these. Each has its label column.
FURTHER_SETS = {"semeval_tweets": "label", "cebab": "stars", "languages": "label"}


def further_rows(data_set: str, split: str, args: Namespace) -> Command:
    path = args.data / data_set / f"{split}.parquet"
    if data_set != "languages":  # A sentiment set is one file, with a column that names the split.
        source = args.data / "sentiment" / f"{data_set}.parquet"
        path = args.work / f"{data_set}-{split}.parquet"
        pq.write_table(pq.read_table(source, filters=[("split", "=", split)]), path)
    return [path, "--text=text", f"--label={FURTHER_SETS[data_set]}"]


def trained_on_further(data_set: str, args: Namespace) -> Path:
    model = args.work / f"default-{data_set}.onnx"
    if not model.exists():
        rows = further_rows(data_set, "train", args)
        output_of([*SCORE, "train", *rows, "--task=single", "-o", model])
    return model


def evaluate(model: str | Path, data_set: str, args: Namespace) -> dict[str, float]:
    metric = ["--metric=fnc"] if data_set == "fnc1" else []
    if data_set in FURTHER_SETS:
        rows = further_rows(data_set, "test", args)
    else:
        rows = test_rows(data_set, args.data)
    command = [*SCORE, "eval", *rows, "-m", model, "--json", *metric]
    figures: dict[str, float] = json.loads(output_of(command))
    return figures


def mean_and_range(values: list[float], decimals: int) -> str:
    mean = f"{statistics.mean(values):.{decimals}f}"
    if len(values) == 1:
        return mean
    return f"{mean} ({min(values):.{decimals}f} to {max(values):.{decimals}f})"


def report(name: str, models: list[str | Path], data_set: str, args: Namespace) -> None:
    runs = [evaluate(model, data_set, args) for model in models]
    row(
        name,
        data_set,
        mean_and_range([100 * run["accuracy"] for run in runs], 2),
        mean_and_range([run["macro_f1"] for run in runs], 3),
        mean_and_range([run["calibration_error"] for run in runs], 3),
        mean_and_range([run["fnc_score"] for run in runs], 2) if data_set == "fnc1" else "",
    )


def main() -> None:
    args = arguments(__doc__, [*GROUPS, "built-in"])
    for group in args.only:
        header("Model", "Data", "Accuracy", "Macro F1", "Calibration error", "FNC score")
        if group == "built-in":
            for data_set in ("imdb", "reviews"):
                report("built-in", ["sentiment"], data_set, args)
            continue
        models, seeds = GROUPS[group]
        for name, (data_set, _) in models.items():
            report(name, [trained(name, args, seed) for seed in seeds], data_set, args)
        if group == "default":
            for data_set in FURTHER_SETS:
                report(f"default-{data_set}", [trained_on_further(data_set, args)], data_set, args)


if __name__ == "__main__":
    main()
