"""Measure `--recipe cnn`: its speed beside the default and the encoder recipe, and its accuracy."""

import json
from argparse import Namespace
from pathlib import Path

import pandas as pd
from inputs import made
from models import SETS, family_model, located, test_rows, trained
from timing import SCORE, arguments, header, once, output_of, row, side_by_side

# The label of each set in the folder `sentiment`, and any further options for training.
SENTIMENT_SETS = {"semeval_tweets": ("label", []), "cebab": ("stars", ["--group=group"])}


def rows_of(name: str, split: str, args: Namespace) -> list[str | Path]:
    if name not in SENTIMENT_SETS:
        if split == "test":
            return test_rows(name, args.data)
        return located(SETS[name].format(split), args.data)
    path = args.work / f"{name}-{split}.parquet"
    if not path.exists():
        frame = pd.read_parquet(args.data / "sentiment" / f"{name}.parquet")
        frame[frame["split"] == split].to_parquet(path, index=False)
    label, options = SENTIMENT_SETS[name]
    return [path, "--text=text", f"--label={label}", *(options if split == "train" else [])]


def train(name: str, recipe: str, args: Namespace) -> tuple[Path, float]:
    """Return a new model's file, and the seconds that training and export took."""
    path = args.work / f"{recipe}-{name}.onnx"
    command = [*SCORE, "train", *rows_of(name, "train", args), f"--recipe={recipe}", "-o", path]
    return path, once(command)[0]


def speed(args: Namespace) -> None:
    """The encoder would take too long on all the rows, so its time is extrapolated from a few."""
    cnn, training_seconds = train("sarcasm", "cnn", args)
    print(f"Training on sarcasm took {training_seconds:.0f} s.")
    encoder, out = family_model("encoder", args), args.work / "out"
    jobs = {
        "default": (trained("default-sarcasm", args), args.rows),
        "cnn": (cnn, args.rows),
        "encoder, few rows": (encoder, args.encoder_rows),
        "encoder, one row": (encoder, 1),
    }
    commands = {}
    for name, (model, rows) in jobs.items():
        source = made("headlines", rows, args.data, args.work)
        options = ["--text=text", "--device=cpu", "-o", out / "out.parquet"]
        commands[name] = [*SCORE, "run", source, "-m", model, *options]
    timings = side_by_side(commands, args.runs, out)
    start_up = timings["encoder, one row"].seconds
    per_row = (timings["encoder, few rows"].seconds - start_up) / args.encoder_rows
    encoder_seconds = start_up + per_row * args.rows

    header(f"{args.rows:,} headlines", "Seconds", "Peak MiB", "Times the encoder's rate")
    for name in ("default", "cnn"):
        timing = timings[name]
        row(name, timing, f"{timing.peak_mib:.0f}", f"{encoder_seconds / timing.seconds:.0f}")
    row(f"encoder, from {args.encoder_rows:,} rows", f"{encoder_seconds:.0f}", "", 1)


def accuracy(args: Namespace) -> None:
    header("Data", "Recipe", "Accuracy", "Macro F1", "Training seconds", "File MB")
    for name in (*SENTIMENT_SETS, "sarcasm", "clinc150"):
        for recipe in ("default", "cnn"):
            model, seconds = train(name, recipe, args)
            command = [*SCORE, "eval", *rows_of(name, "test", args), "-m", model, "--json"]
            figures = json.loads(output_of(command))
            row(
                name,
                recipe,
                f"{100 * figures['accuracy']:.2f}",
                f"{figures['macro_f1']:.3f}",
                f"{seconds:.0f}",
                f"{model.stat().st_size / 1e6:.1f}",
            )


def main() -> None:
    parts = {"speed": speed, "accuracy": accuracy}
    args = arguments(__doc__, list(parts), **{"rows": 1_000_000, "encoder-rows": 10_000})
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
