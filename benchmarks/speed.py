"""Time the default recipe's IMDB model beside its peers, and print Markdown tables."""

import sys
from argparse import Namespace
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from inputs import made, repeated
from timing import SCORE, Command, arguments, header, once, output_of, row, side_by_side

PEERS = [sys.executable, Path(__file__).with_name("peers.py")]
SIZES = {"reviews": 500_000, "headlines": 5_000_000}


def trainers(args: Namespace) -> dict[str, Command]:
    data = args.data / "imdb" / "train.parquet"
    return {
        "score": [
            *SCORE,
            "train",
            data,
            "--text=text",
            "--label=label",
            "-o",
            model(args, "score"),
        ],
        "fastText": [*PEERS, "train_fasttext", data, model(args, "fastText")],
        "TF-IDF": [*PEERS, "train_tfidf", data, model(args, "TF-IDF")],
    }


def model(args: Namespace, name: str) -> Path:
    return args.work / {"score": "imdb.onnx", "fastText": "imdb.bin", "TF-IDF": "imdb.pickle"}[name]


def scorers(args: Namespace, source: Path) -> dict[str, Command]:
    output = args.work / "out" / "out.parquet"
    return {
        "score": [*SCORE, "run", source, "-m", model(args, "score"), "--device=cpu", "-o", output],
        "fastText": [*PEERS, "run_fasttext", source, args.work / "out", model(args, "fastText")],
        "TF-IDF": [*PEERS, "run_tfidf", source, args.work / "out", model(args, "TF-IDF")],
        "pyarrow copy": [*PEERS, "copy", source, args.work / "out"],
    }


def training(args: Namespace) -> None:
    header("Training on IMDB", "Seconds", "Test accuracy")
    for name, timing in side_by_side(trainers(args), args.runs).items():
        once(scorers(args, args.data / "imdb" / "test.parquet")[name], args.work / "out")
        table = pq.read_table(args.work / "out")
        right = pc.mean(pc.equal(table["prediction"], table["label"])).as_py()
        row(name, timing, f"{100 * right:.2f}")


def scoring(args: Namespace) -> None:
    for kind, rows in SIZES.items():
        commands = scorers(args, made(kind, rows, args.data, args.work))
        slow = {"TF-IDF": commands.pop("TF-IDF")}
        timings = side_by_side(commands, args.runs, args.work / "out")
        if "tfidf" in args.only:
            timings |= side_by_side(slow, 1, args.work / "out")
        header(f"{rows:,} {kind}", "Seconds", "Rows/s", "Time against score")
        for name, timing in timings.items():
            ratio = timing.seconds / timings["score"].seconds
            row(name, timing, f"{rows / timing.seconds:,.0f}", f"{ratio:.1f}")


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
    for name, command in trainers(args).items():
        if not model(args, name).exists():
            output_of(command)
    warm_up = scorers(args, made("reviews", 10, args.data, args.work))["score"]
    once(warm_up, args.work / "out")
    for name in filter(parts.get, args.only):
        parts[name](args)


if __name__ == "__main__":
    main()
