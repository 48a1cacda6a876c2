"""Train each model, measure its exported file on the test split, and print Markdown tables."""

import json
from pathlib import Path

from models import DEFAULTS, RECIPES, VARIANTS, test_rows, trained
from timing import SCORE, arguments, header, output_of, row

GROUPS = {"default": DEFAULTS, "recipes": RECIPES, "variants": VARIANTS}


def report(name: str, model: str | Path, data_set: str, folder: Path) -> None:
    metric = ["--metric=fnc"] if data_set == "fnc1" else []
    command = [*SCORE, "eval", *test_rows(data_set, folder), "-m", model, "--json", *metric]
    found = json.loads(output_of(command))
    figures = f"{found['macro_f1']:.3f}", f"{found['calibration_error']:.3f}"
    fnc = f"{found['fnc_score']:.2f}" if metric else ""
    row(name, data_set, f"{100 * found['accuracy']:.2f}", *figures, fnc)


def main() -> None:
    args = arguments(__doc__, [*GROUPS, "built-in"])
    for group in args.only:
        header("Model", "Data", "Accuracy", "Macro F1", "Calibration error", "FNC score")
        for name, (data_set, _) in GROUPS.get(group, {}).items():
            report(name, trained(name, args), data_set, args.data)
        for data_set in ("imdb", "reviews") if group == "built-in" else ():
            report("built-in", "sentiment", data_set, args.data)


if __name__ == "__main__":
    main()
