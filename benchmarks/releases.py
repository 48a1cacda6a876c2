"""Time this checkout beside another release, which is installed in WORK/other.

Both score with the models that the other release trains, so only the scoring code differs.
"""

import sys
from argparse import Namespace
from pathlib import Path

import pyarrow.parquet as pq
from inputs import TRAINED_ON, labelled, made
from speed import MANY_CLASSES, SIZES
from timing import SCORE, Command, arguments, header, output_of, row, side_by_side

SMALL_FILES, SMALL_FILE_ROWS = 3000, 200
QUICK_RUNS = 5  # A run of half a second is repeated this many times more often.


def releases(args: Namespace) -> dict[str, Command]:
    return {"other": [args.work / "other" / "bin" / "python", "-P", "-m", "scorer"], "this": SCORE}


def training(name: str, release: str, args: Namespace) -> Command:
    data = labelled(name, "train", args.data, args.work)
    model = args.work / f"{name}-{release}.onnx"
    return [*releases(args)[release], "train", data, "--text=text", "--label=label", "-o", model]


def small_files(args: Namespace) -> Path:
    folder = args.work / "small-files"
    if not folder.exists():
        folder.mkdir()
        rows = pq.read_table(made("headlines", SMALL_FILES * SMALL_FILE_ROWS, args.data, args.work))
        for number in range(SMALL_FILES):
            part = rows.slice(SMALL_FILE_ROWS * number, SMALL_FILE_ROWS)
            pq.write_table(part, folder / f"{number}.parquet")
    return folder


def compare(title: str, source: Path, name: str, runs: int, args: Namespace) -> None:
    model, folder = args.work / f"{name}-other.onnx", args.work / "out"
    if not model.exists():
        output_of(training(name, "other", args))
    output = folder / ("scored" if source.is_dir() else "scored.parquet")
    options = ["run", source, "-m", model, "-o", output]
    commands = {release: [*program, *options] for release, program in releases(args).items()}
    other, this = side_by_side(commands, runs, folder).values()
    ratios = this.seconds / other.seconds, min(this.runs) / min(other.runs)
    row(title, other, this, *(f"{ratio:.3f}" for ratio in ratios))


def scoring(args: Namespace) -> None:
    header("Seconds", "The other release", "This one", "Ratio of medians", "Ratio of fastest")
    ten_rows = made("reviews", 10, args.data, args.work)
    compare("10 rows", ten_rows, "imdb", QUICK_RUNS * args.runs, args)
    for kind, rows in (SIZES | MANY_CLASSES).items():
        source = made(kind, rows, args.data, args.work)
        compare(f"{rows:,} {kind}", source, TRAINED_ON[kind], args.runs, args)
    compare(f"{SMALL_FILES:,} files", small_files(args), "imdb", args.runs, args)


def main() -> None:
    args = arguments(__doc__, ["scoring"])
    if not (args.work / "other").exists():
        sys.exit(f"Install the other release in a virtual environment at {args.work / 'other'}.")
    scoring(args)


if __name__ == "__main__":
    main()
