"""Time the default model beside its peers, and print Markdown tables."""

import sys
from argparse import Namespace
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from inputs import TRAINED_ON, labelled, made, repeated
from timing import SCORE, Command, arguments, header, once, output_of, row, side_by_side

PEERS = [sys.executable, Path(__file__).with_name("peers.py")]
SIZES = {"reviews": 500_000, "headlines": 5_000_000}
MANY_CLASSES = {"news": 1_000_000, "queries": 5_000_000}
EXTENSIONS = {"score": "onnx", "fastText": "bin", "TF-IDF": "pickle"}


def trainers(args: Namespace, name: str = "imdb") -> dict[str, Command]:
    data = labelled(name, "train", args.data, args.work)
    columns = ["--text=text", "--label=label"]
    return {
        "score": [*SCORE, "train", data, *columns, "-o", model(args, "score", name)],
        "fastText": [*PEERS, "train_fasttext", data, model(args, "fastText", name)],
        "TF-IDF": [*PEERS, "train_tfidf", data, model(args, "TF-IDF", name)],
    }


def model(args: Namespace, tool: str, name: str = "imdb") -> Path:
    return args.work / f"{name}.{EXTENSIONS[tool]}"


def scorers(args: Namespace, source: Path, name: str = "imdb") -> dict[str, Command]:
    """Return each tool's command, after training any model that is missing."""
    for tool, command in trainers(args, name).items():
        if not model(args, tool, name).exists() and (tool != "TF-IDF" or "tfidf" in args.only):
            output_of(command)
    folder, ours = args.work / "out", model(args, "score", name)
    return {
        "score": [*SCORE, "run", source, "-m", ours, "--device=cpu", "-o", folder / "out.parquet"],
        "fastText": [*PEERS, "run_fasttext", source, folder, model(args, "fastText", name)],
        "TF-IDF": [*PEERS, "run_tfidf", source, folder, model(args, "TF-IDF", name)],
        "pyarrow copy": [*PEERS, "copy", source, folder],
    }


def training(args: Namespace) -> None:
    for name in ("imdb", "reuters"):
        header(f"Training on {name}", "Seconds", "Peak MiB", "Test accuracy")
        test = labelled(name, "test", args.data, args.work)
        for tool, timing in side_by_side(trainers(args, name), args.runs).items():
            once(scorers(args, test, name)[tool], args.work / "out")
            table = pq.read_table(args.work / "out")
            right = pc.mean(pc.equal(table["prediction"], table["label"])).as_py()
            row(tool, timing, f"{timing.peak_mib:.0f}", f"{100 * right:.2f}")


def scoring(args: Namespace) -> None:
    for kind, rows in (SIZES | MANY_CLASSES).items():
        name = TRAINED_ON[kind]
        warm_up = scorers(args, made(kind, 10, args.data, args.work), name)["score"]
        once(warm_up, args.work / "out")
        commands = scorers(args, made(kind, rows, args.data, args.work), name)
        slow = {"TF-IDF": commands.pop("TF-IDF")}
        timings = side_by_side(commands, args.runs, args.work / "out")
        if "tfidf" in args.only and kind in SIZES:
            timings |= side_by_side(slow, 1, args.work / "out")
        header(f"{rows:,} {kind}", "Seconds", "Peak MiB", "Rows/s", "Time against score")
        for tool, timing in timings.items():
            ratio = timing.seconds / timings["score"].seconds
            rate = f"{rows / timing.seconds:,.0f}"
            row(tool, timing, f"{timing.peak_mib:.0f}", rate, f"{ratio:.1f}")


def memory(args: Namespace) -> None:
    header("Peak MiB on 2 threads", "The file", "Ten times the rows", "Time at ten times")
    for kind, rows in SIZES.items():
        source = made(kind, rows, args.data, args.work)
        (short, small), (long, large) = (
            once([*scorers(args, path)["score"], "--threads=2"], args.work / "out")
            for path in (source, repeated(source, 10))
        )
        row(kind, f"{small:.0f}", f"{large:.0f}", f"{long / short:.1f}")


def threads(args: Namespace) -> None:
    header("Seconds", "One thread", "Two", "Gain")
    sources = {kind: made(kind, rows, args.data, args.work) for kind, rows in SIZES.items()}
    sources |= {f"{kind}, ten times": repeated(path, 10) for kind, path in sources.items()}
    for name, source in sources.items():
        commands = {
            count: [*scorers(args, source)["score"], f"--threads={count}"] for count in "12"
        }
        runs = 1 if "times" in name else args.runs
        one, two = side_by_side(commands, runs, args.work / "out").values()
        row(name, one, two, f"{one.seconds / two.seconds:.2f}x")


def start(args: Namespace) -> None:
    commands: dict[str, Command] = {
        "score run, 10 rows": scorers(args, made("reviews", 10, args.data, args.work))["score"],
        "import torch": [sys.executable, "-c", "import torch"],
    }
    side_by_side(commands, 1, args.work / "out")
    header("Start to exit", "Seconds")
    for name, timing in side_by_side(commands, 3 * args.runs, args.work / "out").items():
        row(name, timing)


def main() -> None:
    parts = {part.__name__: part for part in (training, scoring, memory, threads, start)}
    args = arguments(__doc__, [*parts, "tfidf"])  # the last adds that slow peer to `scoring`
    warm_up = scorers(args, made("reviews", 10, args.data, args.work))["score"]
    once(warm_up, args.work / "out")
    for name in filter(parts.get, args.only):
        parts[name](args)


if __name__ == "__main__":
    main()
