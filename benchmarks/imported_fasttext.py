"""Time imported fastText models beside fastText itself, and measure how well they agree.

`fasttext-turbo` installs the same module as `fasttext`, so it needs a folder of its own:
`pip install --no-deps --target WORK/turbo fasttext-turbo`. If that is there, it is timed too.
"""

from argparse import Namespace
from pathlib import Path

import fasttext
import numpy as np
import pyarrow.parquet as pq
from inputs import made
from speed import PEERS
from timing import SCORE, Command, arguments, header, once, row, side_by_side

import scorer

# The settings of the models that are trained here, by their data sets.
TRAINED = {
    "imdb": {"dim": 100, "wordNgrams": 2, "lr": 0.5},
    "languages": {"dim": 64, "minn": 2, "maxn": 5, "lr": 1.0},
}
JOBS = [
    ("imdb", "reviews", 500_000),
    ("lid.176", "sentences", 1_000_000),
    ("lid.176", "reviews", 100_000),
    ("languages", "sentences", 1_000_000),
]
SMALL = {"dim": 16, "wordNgrams": 2, "minn": 2, "maxn": 4, "bucket": 100_000, "epoch": 2}
SMALL_ROWS, COMPARED_ROWS = 4000, 1000


def sample(name: str, split: str, rows: int | None, args: Namespace) -> dict[str, list[str]]:
    table = pq.read_table(args.data / name / f"{split}.parquet")
    return table.take(np.random.default_rng(0).permutation(len(table))[:rows]).to_pydict()


def train(name: str, rows: int | None, settings: dict, args: Namespace):
    table = sample(name, "train", rows, args)
    texts = (text.replace("\n", " ") for text in table["text"])
    lines = (
        f"__label__{label} {text}\n" for label, text in zip(table["label"], texts, strict=True)
    )
    path = args.work / "fasttext-rows.txt"
    path.write_text("".join(lines), "utf-8")
    return fasttext.train_supervised(str(path), thread=12, verbose=0, **settings)


def original(name: str, args: Namespace) -> Path:
    if name not in TRAINED:
        return args.data / "languages" / f"{name}.ftz"
    path = args.work / f"ft-{name}.bin"
    if not path.exists():
        train(name, None, TRAINED[name], args).save_model(str(path))
    return path


def imported(name: str, args: Namespace) -> Path:
    return args.work / f"{original(name, args).stem}.onnx"


def speed(args: Namespace) -> None:
    header("Import", "Original MB", "Model file MB", "Seconds", "Peak MiB")
    for name in ("lid.176", *TRAINED):
        source, model = original(name, args), imported(name, args)
        seconds, peak = once([*SCORE, "export", source, "-o", model])
        sizes = (f"{path.stat().st_size / 1e6:.1f}" for path in (source, model))
        row(name, *sizes, f"{seconds:.1f}", f"{peak:.0f}")

    header("Model", "Rows", "Tool", "Seconds", "Peak MiB", "Time against score")
    folder, turbo = args.work / "out", args.work / "turbo"
    for name, kind, rows in JOBS:
        source = made(kind, rows, args.data, args.work)
        peer = [*PEERS, "run_fasttext_as_it_is", source, folder, original(name, args)]
        ours = [*SCORE, "run", source, "-m", imported(name, args), "-o", folder / "out.parquet"]
        commands: dict[str, Command] = {"score": ours, "fastText": peer}
        if turbo.exists():
            commands["fasttext-turbo"] = ["env", f"PYTHONPATH={turbo}", *peer]
        timings = side_by_side(commands, args.runs, folder)
        for tool, timing in timings.items():
            ratio = timing.seconds / timings["score"].seconds
            row(name, f"{rows:,} {kind}", tool, timing, f"{timing.peak_mib:.0f}", f"{ratio:.1f}")


def compare(path: Path, texts: list[str], args: Namespace) -> tuple[str, str]:
    """Count the texts whose likeliest label differs, and find the largest difference in any.

    fastText adds 1e-5 to a probability, and with `hs` to each branch's. Its sigmoid is a table,
    which ties labels that are close.
    """
    names = scorer.export_model(path, args.work / "compared.onnx").labels.names
    table = scorer.load(args.work / "compared.onnx").score(texts, probabilities=True)
    ours = np.stack([table[f"prob_{name}"].to_numpy() for name in names], axis=1)
    theirs, model = np.zeros_like(ours), fasttext.load_model(str(path))
    columns = {f"__label__{name}": column for column, name in enumerate(names)}
    for at, text in enumerate(texts):
        for probability, label in model.f.predict(text.replace("\n", " ") + "\n", -1, 0, "strict"):
            theirs[at, columns[label]] = probability
    differing = theirs[np.arange(len(texts)), ours.argmax(1)] < theirs.max(1)
    return f"{differing.sum()} of {len(texts):,}", f"{abs(ours - theirs).max():.1e}"


def agreement(args: Namespace) -> None:
    header("Data", "Model", "Other labels", "Largest difference")
    path = args.work / "compared.bin"
    for name in TRAINED:
        texts = sample(name, "test", COMPARED_ROWS, args)["text"]
        row(name, "lid.176", *compare(original("lid.176", args), texts, args))
        for loss in ("softmax", "hs", "ova", "ns"):
            model = train(name, SMALL_ROWS, SMALL | {"loss": loss, "lr": 1.0}, args)
            model.save_model(str(path))
            row(name, f"{loss}, dense", *compare(path, texts, args))
            model.quantize(cutoff=2000, qnorm=True, dsub=4)
            model.save_model(str(path))
            row(name, f"{loss}, quantized", *compare(path, texts, args))


def main() -> None:
    parts = {part.__name__: part for part in (agreement, speed)}
    args = arguments(__doc__, list(parts))
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
