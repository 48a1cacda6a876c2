"""Measure whether `score audit`, `--target-accuracy` and drift can be trusted."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from timing import arguments, header, row

import scorer

FLIPPED_SHARE, TOP_SHARE = 0.05, 0.1
TARGET, HALVES = 0.95, 20
DRIFT_ROWS = 6000
# Each set has its file, its text column and its label column.
DRIFT_SETS = {
    "sarcasm": ("sarcasm/train.jsonl", "headline", "is_sarcastic"),
    "semeval_tweets": ("sentiment/semeval_tweets.parquet", "text", "label"),
    "clinc150": ("clinc150/train.csv", "text", "label"),
    "goemotions": ("goemotions/train.parquet", "text", "labels"),
    "emobank": ("emobank/train.csv", "text", "valence"),
}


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

    out_of_scope = pyarrow.csv.read_csv(data / "clinc150" / "out_of_scope.csv")
    out_of_scope = out_of_scope.select(table.column_names)
    header("Threshold chosen on", "Threshold", "Out-of-scope rows answered")
    mixed = pa.concat_tables([table, out_of_scope])
    for name, rows in {"test rows": table, "test and out-of-scope rows": mixed}.items():
        threshold = scorer.evaluate(model, rows, target_accuracy=TARGET)["target"]["min_confidence"]
        figures = scorer.evaluate(model, mixed, min_confidence=threshold)
        row(name, threshold, f"{figures['unknown_label_answered'] / len(out_of_scope):.1%}")


def drift(data: Path) -> None:
    """Train on a random part of each set, and score the rest, which should not drift."""
    readers = {".csv": pyarrow.csv.read_csv, ".jsonl": pyarrow.json.read_json}
    header("Set", "Rows scored", "Drift of the predictions", "Beyond chance")
    for name, (file, text, label) in DRIFT_SETS.items():
        table = readers.get(Path(file).suffix, pq.read_table)(data / file)
        table = table.take(np.random.default_rng(0).permutation(len(table)))
        model = scorer.fit(table[:DRIFT_ROWS], text=text, label=label, settings={"search": False})
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(table[DRIFT_ROWS:], Path(folder, "in.parquet"))
            summary = scorer.run(
                Path(folder, "in.parquet"), Path(folder, "out.parquet"), model=model
            )
        found = summary.drift.get("class_mix") or summary.drift["mean_prediction"]
        row(name, f"{summary.rows:,}", f"{found['drift']:.3f}", f"{found['beyond_chance']:.3f}")


if __name__ == "__main__":
    parts = {"audit": audit, "target": target, "drift": drift}
    options = arguments(__doc__, list(parts))
    for name in options.only:
        parts[name](options.data)
