"""Check every model family's CUDA results against the CPU's, and time it beside tuned PyTorch.

It needs no data. `--device cpu --scale 0.0005` rehearses it without a GPU.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from gpu_models import FAMILIES, model_of, source_of, write_rows
from timing import SCORE, header, once, row

import scorer
from scorer.model.engine import GPU_BATCH_FACTOR
from scorer.model.sessions import Session

LIMITS = {"fp32": (1e-4, 1e-5), "fp16": (2e-2, 2e-2)}  # from fp32 on the CPU, and from itself alone
FACTORS = (8, GPU_BATCH_FACTOR, 128)  # times the CPU's token budget
CHECKED_ROWS = 200


def precisions(name: str) -> list[str]:
    return ["fp32", "fp16"] if FAMILIES[name].batches else ["fp32"]


def rows_of(name: str, args: argparse.Namespace) -> tuple[Path, list]:
    family = FAMILIES[name]
    count = max(20, int(family.rows * args.scale))
    path = args.work / f"{name}-{count}.parquet"
    if not path.exists():
        write_rows(path, family.words, count, 0)
    table = pq.read_table(path).drop_columns("label")
    return path, [column.combine_chunks() for column in table.columns]


def check(name: str, args: argparse.Namespace) -> bool:
    columns, passed = [column[:CHECKED_ROWS] for column in rows_of(name, args)[1]], True
    cpu = scorer.load(model_of(name, "fp32", args.work), "cpu")
    expected = cpu.scores(columns, cpu.threads).probabilities
    for precision in precisions(name):
        model = scorer.load(model_of(name, precision, args.work), args.device)
        found = model.scores(columns, model.threads).probabilities
        alone = [
            model.scores([c[at : at + 1] for c in columns]).probabilities[0] for at in range(20)
        ]
        gaps = abs(found - expected).max(), abs(found[:20] - alone).max()
        fine = bool(np.less_equal(gaps, LIMITS[precision]).all())
        row(name, precision, *(f"{gap:.1e}" for gap in gaps), "ok" if fine else "FAILED")
        passed &= fine
    return passed


def bare_seconds(path: Path, columns: list, factor: int, device: str) -> float:
    """Time ONNX Runtime alone, on batches made in advance, with two calls under way."""
    model = scorer.load(path, "cpu")
    inputs, budget = model.engine.encode(columns), model.manifest.batch_ids * factor
    feeds = [inputs.feed(rows) for rows in inputs.batches(np.arange(len(inputs)), budget)]
    session = Session(model.file.content, "cuda:0" if device == "cuda" else device)
    session.run(feeds[0])
    started = time.perf_counter()
    with ThreadPoolExecutor(2) as callers:
        list(callers.map(session.run, feeds))
    return time.perf_counter() - started


def peer(name: str, precision: str, batch: int, source: Path, args: argparse.Namespace) -> list:
    files = [source_of(name, args.work), source, args.work / "out" / "out.parquet", str(batch)]
    if FAMILIES[name].recipe:
        script, options = (
            ["torch_peer.py"],
            [f"--device={args.device}", *["--half"] * (precision == "fp16")],
        )
    else:
        script, options = ["pretrained_peers.py", "tuned"], [args.device, precision]
    return [sys.executable, Path(__file__).with_name(script[0]), *script[1:], *files, *options]


def time_family(name: str, args: argparse.Namespace) -> None:
    (source, columns), out = rows_of(name, args), args.work / "out"
    for precision in precisions(name):
        path = model_of(name, precision, args.work)
        run = [*SCORE, "run", source, "-m", path, "-o", out / "out.parquet"]
        ours = once([*run, f"--device={args.device}"], out)[0]
        if not FAMILIES[name].batches:  # for these, `auto` takes the CPU
            row(
                name,
                precision,
                f"{len(columns[0]):,}",
                f"{ours:.2f}",
                f"CPU: {once([*run, '--device=cpu'], out)[0]:.2f}",
                "",
                "",
            )
            continue
        theirs = min(
            once(peer(name, precision, b, source, args), out)[0] for b in FAMILIES[name].batches
        )
        factors = FACTORS if args.device == "cuda" else (1,)
        bare = {factor: bare_seconds(path, columns, factor, args.device) for factor in factors}
        row(
            name,
            precision,
            f"{len(columns[0]):,}",
            f"{ours:.2f}",
            f"{theirs:.2f} ({theirs / ours:.1f}x)",
            ", ".join(f"{factor}: {seconds:.2f}" for factor, seconds in bare.items()),
            f"{min(bare.values()) / ours:.0%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="times the usual number of rows")
    parser.add_argument("--work", type=Path, default=Path("build/gpu"))
    parser.add_argument("--only", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--no-timing", action="store_true")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    header(
        f"Results on {args.device}", "Precision", "From the CPU's", "Alone against in a batch", ""
    )
    if not all([check(name, args) for name in args.only]):  # noqa: C419 (report on every family)
        sys.exit(1)
    if not args.no_timing:
        header(
            "Seconds",
            "Precision",
            "Rows",
            "score run",
            "Tuned PyTorch",
            "ONNX Runtime alone, by budget factor",
            "Share of its rate",
        )
        for name in args.only:
            time_family(name, args)


if __name__ == "__main__":
    main()
