"""Time `score run` beside two PyTorch scripts with the same weights, for each reference recipe."""

import csv
import statistics
import sys
from argparse import Namespace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from inputs import made, recombined
from models import trained
from timing import SCORE, Command, arguments, header, once, row, side_by_side

PEER = [sys.executable, Path(__file__).with_name("torch_peer.py")]
# The rows, and the batch sizes from which the tuned script gets its best.
CASES = {
    "sarcasm-mlp": ("headlines", 200_000, (512, 4096)),
    "reviews-rnn": ("headlines", 200_000, (512, 4096)),
    "imdb-lstm": ("reviews", 30_000, (32, 128)),
    "imdb-attention": ("reviews", 3000, (1, 4, 16)),
    "fnc-bilstm": ("pairs", 5000, (16, 64)),
    "fnc-bilstm-repeats": ("fnc1", 25_413, (16, 64)),
}


def distinct_pairs(rows: int, args: Namespace) -> Path:
    columns = {}
    for name, part in (("Headline", "stances"), ("articleBody", "bodies")):
        with (args.data / "fnc1" / f"competition_test_{part}.csv").open(encoding="utf-8") as file:
            texts = sorted({line[name] for line in csv.DictReader(file)})
        columns[name] = list(islice(recombined(texts), rows))
    pq.write_table(pa.table(columns), args.work / "pairs.parquet")
    return args.work / "pairs.parquet"


def compare(name: str, args: Namespace) -> float:
    (kind, rows, sizes), out = CASES[name], args.work / "out"
    model, bodies, options = trained(name.removesuffix("-repeats"), args), [], []
    if kind == "fnc1":
        source, *bodies = (
            args.data / "fnc1" / f"competition_test_{part}.csv" for part in ("stances", "bodies")
        )
        options = ["--join", *bodies, "--on=Body ID"]
    elif kind == "pairs":
        source = distinct_pairs(rows, args)
    else:
        source, options = made(kind, rows, args.data, args.work), ["--text=text"]

    def peer(batch: int) -> Command:
        return [*PEER, model.with_suffix(".pt"), source, out / "out.parquet", str(batch), *bodies]

    ours = [*SCORE, "run", source, "-m", model, "--device=cpu", "-o", out / "out.parquet", *options]
    once(ours, out)
    expected = pq.read_table(out)["prediction"]
    score = side_by_side({"score": ours}, args.runs, out)["score"]
    tuned, batch = min((once(peer(size), out)[0], size) for size in sizes)
    same = pc.mean(pc.equal(pq.read_table(out)["prediction"], expected)).as_py()
    usual = once(peer(0), out)[0]
    row(
        name,
        f"{rows:,}",
        f"{score.seconds:.2f}",
        f"{usual:.1f} ({usual / score.seconds:.1f}x)",
        f"{tuned:.1f} ({tuned / score.seconds:.1f}x)",
        batch,
        f"{same:.1%}",
    )
    return tuned / score.seconds


def main() -> None:
    args = arguments(__doc__, list(CASES))
    header("Recipe", "Rows", "score, s", "Usual, s", "Tuned, s", "Its batch", "Same labels")
    ratios = {name: compare(name, args) for name in args.only}
    if distinct := [ratio for name, ratio in ratios.items() if CASES[name][0] != "fnc1"]:
        print(f"\nAgainst tuned, on distinct rows: {statistics.geometric_mean(distinct):.1f}x")


if __name__ == "__main__":
    main()
