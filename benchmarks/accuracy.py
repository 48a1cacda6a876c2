"""Train each model, measure its exported file on the test split, and print Markdown tables.

A recipe that trains in minutes is trained with three seeds. Each of its figures is their mean,
followed by the lowest and the highest.
"""

import json
import statistics
from pathlib import Path

from models import ATTENTION, DEFAULTS, RECIPES, VARIANTS, test_rows, trained
from timing import SCORE, arguments, header, output_of, row

# The models of each table, and the seeds that each is trained with.
GROUPS = {
    "default": (DEFAULTS, [0]),
    "recipes": (RECIPES, [0, 1, 2]),
    "attention": (ATTENTION, [0]),
    "variants": (VARIANTS, [0]),
}


def evaluate(model: str | Path, data_set: str, folder: Path) -> dict[str, float]:
    metric = ["--metric=fnc"] if data_set == "fnc1" else []
    command = [*SCORE, "eval", *test_rows(data_set, folder), "-m", model, "--json", *metric]
    figures: dict[str, float] = json.loads(output_of(command))
    return figures


def mean_and_range(values: list[float], decimals: int) -> str:
    mean = f"{statistics.mean(values):.{decimals}f}"
    if len(values) == 1:
        return mean
    return f"{mean} ({min(values):.{decimals}f} to {max(values):.{decimals}f})"


def report(name: str, models: list[str | Path], data_set: str, folder: Path) -> None:
    runs = [evaluate(model, data_set, folder) for model in models]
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
                report("built-in", ["sentiment"], data_set, args.data)
            continue
        models, seeds = GROUPS[group]
        for name, (data_set, _) in models.items():
            report(name, [trained(name, args, seed) for seed in seeds], data_set, args.data)


if __name__ == "__main__":
    main()
