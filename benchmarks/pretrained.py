"""Time an imported DistilBERT beside its peers, and measure a fine-tuned MiniLM and a cascade."""

import json
import os
import shutil
import statistics
import sys
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from inputs import made
from models import exported, trained
from pretrained_peers import SST2
from timing import SCORE, arguments, header, output_of, row, side_by_side

PEERS = [sys.executable, Path(__file__).with_name("pretrained_peers.py")]
# OpenVINO runs with no network. Only root may make a namespace without also mapping its user.
NO_NETWORK = ["unshare", "-n"] if os.geteuid() == 0 else ["unshare", "-n", "--map-root-user"]
AGREEMENT_REVIEWS = 1500
CASCADE_ROWS = 30_000


def timed(way: str, model: object, source: Path, out: Path) -> tuple[float, float, dict]:
    """Return the seconds once loaded, those of the whole process, and the results."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    peers = [*NO_NETWORK, *PEERS] if way.startswith("openvino") else PEERS
    started = time.perf_counter()
    seconds = float(output_of([*peers, way, str(model), source, out / "out.parquet"]))
    return seconds, time.perf_counter() - started, pq.read_table(out / "out.parquet").to_pydict()


def short(args: Namespace) -> None:
    """Compare only the fast ways, on short rows, which takes about a minute for each run."""
    _compare(_fast_ways(args), "sentences as written", _sentences(args), args)


def speed(args: Namespace) -> None:
    pipelines = {"pipeline": ("pipeline", SST2), "pipeline, sorted": ("sorted_pipeline", SST2)}
    ways = pipelines | _fast_ways(args)
    _compare(ways, "sentences as written", _sentences(args), args)
    _compare(ways, "reviews", made("reviews", 256, args.data, args.work), args)


def _fast_ways(args: Namespace) -> dict[str, tuple[str, object]]:
    plain = args.work / "distilbert-plain.onnx"
    if not plain.exists():
        output_of([*PEERS, "plain_export", SST2, plain])
    return {
        "ONNX Runtime loop, sorted": ("plain_onnx", plain),
        "OpenVINO fp32": ("openvino_fp32", plain),
        "OpenVINO bf16": ("openvino_bf16", plain),
        "score fp32": ("score", exported("distilbert", "fp32", args)),
        "score int8": ("score", exported("distilbert", "int8", args)),
    }


def _compare(ways: dict[str, tuple[str, object]], kind: str, source: Path, args: Namespace) -> None:
    """Time each way, and compare its results with those of the first."""
    rows, runs = pq.read_metadata(source).num_rows, {name: [] for name in ways}
    for turn in range(args.runs):
        for name, (way, model) in ways.items():
            if not (turn and "pipeline" in way):  # These take minutes.
                runs[name].append(timed(way, model, source, args.work / "out"))
    columns = "Rows/s once loaded", "Process, s", "Same labels", "Largest difference"
    header(f"{rows:,} {kind}", *columns)
    expected = _positive(next(iter(runs.values()))[0][2])
    for name, found in runs.items():
        seconds, whole = (statistics.median(run[at] for run in found) for at in (0, 1))
        positive = _positive(found[0][2])
        same, difference = np.mean((positive > 0.5) == (expected > 0.5)), abs(positive - expected)
        row(name, f"{rows / seconds:.1f}", f"{whole:.1f}", f"{same:.2%}", f"{difference.max():.1e}")


def _sentences(args: Namespace) -> Path:
    parts = [pyarrow.csv.read_csv(args.data / "reviews" / f"{n}.csv") for n in ("train", "test")]
    pq.write_table(pa.concat_tables(parts), args.work / "sentences.parquet")
    return args.work / "sentences.parquet"


def _positive(results: dict) -> np.ndarray:
    confidence = np.array(results["confidence"])
    return np.where(np.array(results["prediction"]) == "POSITIVE", confidence, 1 - confidence)


def agreement(args: Namespace) -> None:
    header("int8 against fp32", "Rows", "Same labels", "Mean difference", "Largest")
    imdb, reviews = (
        pq.read_table(args.data / "imdb" / "test.parquet"),
        args.work / "reviews.parquet",
    )
    pq.write_table(imdb.take(np.linspace(0, len(imdb) - 1, AGREEMENT_REVIEWS, dtype=int)), reviews)
    sources = {
        "sentences as written": _sentences(args),
        "reviews as written": reviews,
        "recombined reviews": made("reviews", AGREEMENT_REVIEWS, args.data, args.work),
    }
    for kind, source in sources.items():
        full, low = (
            _positive(timed("score", exported("distilbert", p, args), source, args.work / "out")[2])
            for p in ("fp32", "int8")
        )
        same, apart = np.mean((full > 0.5) == (low > 0.5)), abs(full - low)
        row(kind, f"{len(full):,}", f"{same:.2%}", f"{apart.mean():.4f}", f"{apart.max():.2f}")


def cascade(args: Namespace) -> None:
    fast, big = trained("cascade-fast", args), trained("minilm", args)
    small = exported("minilm", "int8", args)

    def evaluated(path: Path, *options: object) -> dict:
        return json.loads(output_of([*SCORE, "eval", path, *map(str, options), "--json"]))

    found = evaluated(args.work / "sarcasm-validation.jsonl", "-m", fast, "--escalate", big)
    below = found["cascade"]["recommended"]
    choices = {
        "Default model": ["-m", fast],
        "MiniLM": ["-m", big],
        "MiniLM int8": ["-m", small],
        f"Cascade below {below}": ["-m", fast, "--escalate", big, "--below", str(below)],
        "The same to int8": ["-m", fast, "--escalate", small, "--below", str(below)],
    }
    source, out = made("headlines", CASCADE_ROWS, args.data, args.work), args.work / "out"
    run = [*SCORE, "run", source, "--text=text", "--device=cpu", "-o", out / "out.parquet"]
    timings = side_by_side(
        {name: run + options for name, options in choices.items()}, args.runs, out
    )
    header("Sarcasm", "Test accuracy", "Escalated", f"Seconds for {CASCADE_ROWS:,}", "Speed")
    for name, options in choices.items():
        figures = evaluated(args.data / "sarcasm" / "test.jsonl", *options)
        points = figures.get("cascade", {}).get("curve", [])
        share = "".join(f"{p['escalated']:.1%}" for p in points if p["below"] == below)
        ratio = timings["MiniLM"].seconds / timings[name].seconds
        row(name, f"{100 * figures['accuracy']:.2f}", share, timings[name], f"{ratio:.1f}x")


def main() -> None:
    parts = {part.__name__: part for part in (short, speed, agreement, cascade)}
    args = arguments(__doc__, list(parts))
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
