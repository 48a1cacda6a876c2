"""The default model on a multi-label set and on a regression, and its speed beside fastText."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from peers import cleaned, in_parallel
from timing import SCORE, arguments, once, output_of

SETS = {
    "goemotions": ("parquet", "labels", ["macro_f1", "micro_f1"]),
    "emobank": ("csv", "valence", ["pearson", "spearman", "rmse"]),
}


def train_fasttext(source: str, model: str) -> None:
    import fasttext

    lines = Path(model).with_suffix(".txt")
    table = pq.read_table(source)
    texts = cleaned(table["text"].combine_chunks())
    with lines.open("w") as file:
        for labels, text in zip(table["labels"].to_pylist(), texts, strict=True):
            print(*(f"__label__{label}" for label in labels), text, file=file)
    settings = {"loss": "ova", "dim": 10, "wordNgrams": 2, "lr": 0.2, "epoch": 10, "thread": 12}
    fasttext.train_supervised(str(lines), verbose=0, **settings).save_model(model)


def run_fasttext(source: str, folder: str, model: str) -> None:
    import fasttext

    loaded = fasttext.load_model(model)

    def predict(texts: pa.Array) -> dict[str, pa.Array]:
        lines = [text + "\n" for text in cleaned(texts)]
        labels, confidences = loaded.f.multilinePredict(lines, -1, 0.25, "strict")
        return {
            "prediction": pa.array(labels, pa.list_(pa.string())),
            "confidence": pa.array(confidences, pa.list_(pa.float32())),
        }

    in_parallel(source, folder, predict)


def distinct_rows(source: Path, rows: int) -> pa.Table:
    """Join the first half of one comment to the second half of another."""
    words = [text.split() for text in pq.read_table(source)["text"].to_pylist()]
    heads = [" ".join(text[: len(text) // 2]) for text in words]
    tails = [" ".join(text[len(text) // 2 :]) for text in words]
    pairs = np.random.default_rng(0).integers(len(words), size=(rows * 11 // 10, 2)).tolist()
    texts = dict.fromkeys(f"{heads[first]} {tails[second]}" for first, second in pairs)
    return pa.table({"text": list(texts)[:rows]})


def main() -> None:
    args = arguments(__doc__, ["accuracy", "speed"], rows=2_000_000)
    for name, (extension, label, shown) in SETS.items():
        model = args.work / f"{name}.onnx"
        train, test = (args.data / name / f"{part}.{extension}" for part in ("train", "test"))
        if not model.exists():
            once([*SCORE, "train", train, "--text=text", f"--label={label}", "-o", model])
        if "accuracy" in args.only:
            figures = json.loads(output_of([*SCORE, "eval", test, "-m", model, "--json"]))
            print(name, *(f"{key} {figures[key]:.4f}" for key in shown), flush=True)
    if "speed" not in args.only:
        return
    train, rows = args.data / "goemotions/train.parquet", args.work / "comments.parquet"
    peer, folder = args.work / "goemotions.bin", args.work / "scored"
    output = folder / "out.parquet"
    pq.write_table(distinct_rows(train, args.rows), rows, row_group_size=100_000)
    once([sys.executable, __file__, "train_fasttext", train, peer])
    commands = {
        "score": [*SCORE, "run", rows, "-m", args.work / "goemotions.onnx", "-o", output],
        "fastText": [sys.executable, __file__, "run_fasttext", rows, folder, peer],
    }
    for name, command in commands.items():
        seconds = np.median([once(command, folder)[0] for _ in range(args.runs)])
        print(f"{name}: {seconds:.2f} s, {args.rows / seconds:,.0f} rows/s", flush=True)


if __name__ == "__main__":
    if step := {"train_fasttext": train_fasttext, "run_fasttext": run_fasttext}.get(
        "".join(sys.argv[1:2])
    ):
        step(*sys.argv[2:])
    else:
        main()
