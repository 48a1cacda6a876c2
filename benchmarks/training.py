"""Time training on many rows and on many labels, beside fastText.

With `--only millions`, it trains on 5 million rows, which takes several minutes.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from inputs import halves
from peers import cleaned
from timing import SCORE, arguments, header, output_of, row, side_by_side

# These are fastText's settings besides its default of five epochs.
FASTTEXT = {
    "languages": {"dim": 64, "minn": 2, "maxn": 5, "lr": 1.0},
    "queries": {"dim": 100, "wordNgrams": 2, "lr": 0.5},
}
LABELS, ROWS_PER_LABEL = 4000, 15


def recombined_queries(data: Path, rows: int) -> pa.Table:
    """Join the first half of a query to the second half of another of its intent.

    The rows are sorted by label. An intent has only 10,000 such pairs, so some rows repeat.
    """
    table = pyarrow.csv.read_csv(data / "clinc150" / "train.csv").sort_by("label")
    heads, tails = map(pa.array, zip(*map(halves, table["text"].to_pylist()), strict=True))
    _, starts, intents, sizes = np.unique(
        table["label"].to_pylist(), return_index=True, return_inverse=True, return_counts=True
    )
    random = np.random.default_rng(0)
    first = np.sort(random.integers(len(table), size=rows))
    second = starts[intents[first]] + random.integers(sizes[intents[first]])
    texts = pc.binary_join_element_wise(heads.take(first), tails.take(second), "")
    return pa.table({"text": texts, "label": table["label"].take(first)})


def many_labels(rows: int, most_labels: int, seed: int) -> pa.Table:
    """Make short rows in which each label shows by two of its three words, among common words."""
    own_words = np.random.default_rng(0).integers(3 * LABELS, size=(LABELS, 3))
    random = np.random.default_rng(seed)
    texts, labels = [], []
    for _ in range(rows):
        chosen = random.choice(LABELS, random.integers(1, most_labels + 1), replace=False)
        words = [
            f"w{word}" for label in chosen for word in random.permutation(own_words[label])[:2]
        ]
        words += [f"c{word}" for word in random.integers(200, size=3)]
        texts.append(" ".join(random.permutation(words)))
        names = [f"label{label}" for label in chosen]
        labels.append(names if most_labels > 1 else names[0])
    return pa.table({"text": texts, "label": labels})


def fasttext_lines(table: pa.Table, kind: str) -> list[str]:
    texts = table["text"].combine_chunks()
    if kind == "languages":  # Its scripts and punctuation tell languages apart.
        return [" ".join(text.splitlines()) for text in texts.to_pylist()]
    return cleaned(texts)


def write_for_fasttext(source: Path, kind: str, path: Path) -> None:
    """fastText needs its rows shuffled. That is not timed."""
    table = pq.read_table(source)
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    with path.open("w") as file:
        for label, text in zip(
            table["label"].to_pylist(), fasttext_lines(table, kind), strict=True
        ):
            print(f"__label__{label}", text, file=file)


def train_fasttext(kind: str, lines: str, model: str) -> None:
    import fasttext

    fasttext.train_supervised(lines, thread=12, verbose=0, **FASTTEXT[kind]).save_model(model)


def fasttext_accuracy(model: Path, test: Path, kind: str) -> float:
    import fasttext

    lines = model.with_suffix(".test.txt")
    write_for_fasttext(test, kind, lines)
    return fasttext.load_model(str(model)).test(str(lines))[1]


def files_of(name: str, data: Path, work: Path, rows: int) -> tuple[Path, Path]:
    """Return the training and the test file."""
    if name == "languages":
        return data / name / "train.parquet", data / name / "test.parquet"
    if name in ("queries", "millions"):
        train = recombined_queries(data, rows if name == "queries" else 10 * rows)
        test = pyarrow.csv.read_csv(data / "clinc150" / "test.csv")
    else:
        most_labels = 1 if name == "classes" else 3
        train = many_labels(LABELS * ROWS_PER_LABEL, most_labels, seed=1)
        test = many_labels(5000, most_labels, seed=2)
    paths = work / f"{name}-train.parquet", work / f"{name}-test.parquet"
    for table, path in zip((train, test), paths, strict=True):
        pq.write_table(table, path)
    return paths


def main() -> None:
    parts = ["languages", "queries", "classes", "tags", "millions"]
    args = arguments(__doc__, parts, rows=500_000)
    header("Data", "Trainer", "Seconds", "Peak MiB", "Accuracy or micro F1 (%)")
    for name in parts[:-1] if args.only == parts else args.only:
        train, test = files_of(name, args.data, args.work, args.rows)
        model, peer = args.work / f"{name}-timed.onnx", args.work / f"{name}.bin"
        commands = {"score": [*SCORE, "train", train, "--text=text", "--label=label", "-o", model]}
        kind = "queries" if name == "millions" else name
        if kind in FASTTEXT:
            lines = peer.with_suffix(".txt")
            write_for_fasttext(train, kind, lines)
            commands["fastText"] = [sys.executable, __file__, "train_fasttext", kind, lines, peer]
        for trainer, timing in side_by_side(commands, args.runs).items():
            if trainer == "score":
                figures = json.loads(output_of([*SCORE, "eval", test, "-m", model, "--json"]))
                figure = figures["micro_f1" if name == "tags" else "accuracy"]
            else:
                figure = fasttext_accuracy(peer, test, kind)
            row(name, trainer, timing, f"{timing.peak_mib:,.0f}", f"{100 * figure:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["train_fasttext"]:
        train_fasttext(*sys.argv[2:])
    else:
        main()
