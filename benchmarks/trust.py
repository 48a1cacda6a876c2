"""Measure how well `score audit` finds wrong labels, and how `--target-accuracy` holds up."""

import statistics
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from timing import arguments, header, row

import scorer

FLIPPED_SHARE, TOP_SHARE = 0.05, 0.1
TARGET, HALVES = 0.95, 20


def audit(data: Path) -> None:
    """Give some of the Reuters training rows another class, chosen at random."""
    table = pq.read_table(data / "reuters" / "train.parquet")
    classes, labels = np.unique(table["label"].to_pylist(), return_inverse=True)
    random = np.random.default_rng(0)
    flipped = random.choice(len(table), round(FLIPPED_SHARE * len(table)), replace=False)
    labels[flipped] += random.integers(1, len(classes), len(flipped))
    table = table.drop_columns("label").append_column("row", pa.array(range(len(table))))
    table = table.append_column("label", pa.array(classes[labels % len(classes)]))

    ranked = scorer.audit(table, text=["subject", "body"], label="label")
    top = ranked["row"].to_numpy()[: int(TOP_SHARE * len(table))]
    header("Rows", "Flipped", "Of those, in the top tenth")
    row(f"{len(table):,}", len(flipped), f"{np.isin(flipped, top).mean():.1%}")


def target(data: Path) -> None:
    """Choose the threshold on a random half of the CLINC150 test rows, and try it on the other."""
    model = scorer.fit(data / "clinc150" / "train.csv", text="text", label="label")
    table = pyarrow.csv.read_csv(data / "clinc150" / "test.csv")
    found = []
    for seed in range(HALVES):
        first, second = np.array_split(np.random.default_rng(seed).permutation(len(table)), 2)
        chosen = scorer.evaluate(model, table.take(first), target_accuracy=TARGET)["target"]
        threshold = chosen["min_confidence"]
        found.append(scorer.evaluate(model, table.take(second), min_confidence=threshold))
    header(f"On the other half, {HALVES} times", "Lowest", "Mean", "Highest")
    for name in ("answered_accuracy", "coverage"):
        values = [figures[name] for figures in found]
        row(name, *(f"{summary(values):.1%}" for summary in (min, statistics.mean, max)))


if __name__ == "__main__":
    parts = {"audit": audit, "target": target}
    options = arguments(__doc__, list(parts))
    for name in options.only:
        parts[name](options.data)
