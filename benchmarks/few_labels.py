"""Train on a few labelled rows, or none, and print the test accuracy as a Markdown table.

Each of `--runs` draws takes its labelled rows at random from the training split, and gives the rest
as unlabelled text. All the runs share one loaded encoder, which embeds each text only once.
The part `speed` needs the models that the parts `clinc150` and `all-labels` leave in `--work`.
"""

import functools
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from accuracy import mean_and_range
from timing import SCORE, arguments, header, once, row

import scorer
from scorer import fitting
from scorer.train.networks import sentence_base

# Each data set has a file, a text column and a label column.
SETS = {
    "clinc150": ("clinc150/{}.csv", "text", "label"),
    "reviews": ("reviews/{}.csv", "text", "sentiment"),
    "sarcasm": ("sarcasm/{}.jsonl", "headline", "is_sarcastic"),
}
SETFIT = Path(__file__).with_name("setfit_peer.py")
STUDENT_ROWS, TEACHER_ROWS = 1_000_000, 2000


def read(args: Namespace, name: str, split: str) -> pd.DataFrame:
    pattern, text, label = SETS[name]
    path = args.data / pattern.format(split)
    frame = pd.read_json(path, lines=True) if path.suffix == ".jsonl" else pd.read_csv(path)
    return pd.DataFrame({"text": frame[text], "label": frame[label]})


def written(args: Namespace, name: str, frame: pd.DataFrame) -> Path:
    path = args.work / f"{name}.parquet"
    frame.to_parquet(path, index=False)
    return path


def draw(args: Namespace, name: str, seed: int, per_class: int = 0, rows: int = 0) -> list[Path]:
    """Write some labelled rows, and the text of all the others."""
    everything = read(args, name, "train")
    if per_class:
        labelled = everything.groupby("label").sample(per_class, random_state=seed)
    else:
        labelled = everything.sample(rows, random_state=seed)
    rest = everything.drop(labelled.index)[["text"]]
    stem = f"{name}-{seed}-{per_class or rows}"
    return [written(args, f"{stem}-labelled", labelled), written(args, f"{stem}-text", rest)]


def report(
    args: Namespace, title: str, name: str, file: str, runs: int, options: Callable[[int], Any]
) -> None:
    """`options` gives the data and the options of a draw."""
    test, accuracies = read(args, name, "test"), []
    for seed in range(runs):
        path = args.work / f"few-{file}.onnx"
        data, chosen = options(seed)
        fitting.train(data, path, text="text", **chosen)
        predicted = scorer.load(path).score(test["text"].tolist())["prediction"].to_pylist()
        accuracies.append(100 * float(np.mean(test["label"] == predicted)))
    row(name, title, mean_and_range(accuracies, 1), runs)


def few_labels(args: Namespace, name: str, title: str, **size: int) -> None:
    def taught(seed: int) -> Any:
        labelled, rest = draw(args, name, seed, **size)
        return labelled, {"label": "label", "unlabelled": rest}

    def alone(seed: int) -> Any:
        return draw(args, name, seed, **size)[0], {"label": "label"}

    report(args, f"{title}, the student", name, f"{name}-student", args.runs, taught)
    report(args, f"{title}, the default alone", name, f"{name}-alone", args.runs, alone)


def class_names(args: Namespace) -> None:
    everything = read(args, "clinc150", "train")
    text, names = written(args, "clinc150-text", everything[["text"]]), args.work / "classes.txt"
    names.write_text("\n".join(everything["label"].unique()), encoding="utf-8")

    def options(seed: int) -> Any:
        return text, {"classes": names}

    # No rows are drawn, so every run would be the same.
    report(args, "class names only, the student", "clinc150", "names", 1, options)


def all_labels(args: Namespace) -> None:
    data = written(args, "clinc150-all", read(args, "clinc150", "train"))
    for recipe in ("encoder", "default"):
        options = {"label": "label", "recipe": recipe}
        title = f"all rows, `--recipe {recipe}`"
        report(args, title, "clinc150", recipe, 1, lambda seed, own=options: (data, own))


def transformer(args: Namespace) -> None:
    def options(seed: int) -> Any:
        labelled, _ = draw(args, "clinc150", seed, per_class=10)
        return labelled, {"label": "label", "recipe": "transformer"}

    title = "10 a class, `--recipe transformer`"
    report(args, title, "clinc150", "transformer", args.runs, options)


def setfit(args: Namespace) -> None:
    """Train SetFit and the student on the first draw, each in a process of its own."""
    from setfit import SetFitModel

    labelled, rest = draw(args, "clinc150", 0, per_class=10)
    test = read(args, "clinc150", "test")
    folder, path = args.work / "setfit", args.work / "few-timed.onnx"
    options = ["--text=text", "--label=label", "--unlabelled", rest, "-o", path]
    header("One draw of 10 a class", "Accuracy", "Seconds to train", "Rows scored a second")

    def report_timed(title: str, seconds: float, predict: Callable[[list[str]], Any]) -> None:
        texts = test["text"].tolist()
        predict(texts[:10])
        started = time.perf_counter()
        predicted = predict(texts)
        rate = len(texts) / (time.perf_counter() - started)
        accuracy = 100 * np.mean(test["label"] == np.asarray(predicted))
        row(title, f"{accuracy:.1f}", f"{seconds:.0f}", f"{rate:,.0f}")

    seconds, _ = once([*SCORE, "train", labelled, *options])
    student = scorer.load(path)
    report_timed("The student", seconds, lambda texts: student.score(texts)["prediction"])
    seconds, _ = once([sys.executable, SETFIT, labelled, folder])
    report_timed("SetFit", seconds, SetFitModel.from_pretrained(str(folder)).predict)


def speed(args: Namespace) -> None:
    """Time `scorer.run` from Parquet to Parquet, on test rows that are numbered so as to differ."""
    texts = read(args, "clinc150", "test")["text"].sample(
        STUDENT_ROWS, replace=True, random_state=0
    )
    frame = pd.DataFrame({"text": [f"{text} {number}" for number, text in enumerate(texts)]})
    models = {
        "The student": ("clinc150-student", STUDENT_ROWS),
        "The default model on all the true labels": ("default", STUDENT_ROWS),
        "The teacher's network, `--recipe encoder`": ("encoder", TEACHER_ROWS),
    }
    header("Model", "Rows per second", "The student's rate over this")
    rates = []
    for title, (file, rows) in models.items():
        model = scorer.load(args.work / f"few-{file}.onnx")
        source, seconds = written(args, "few-speed", frame[:rows]), []
        for _ in range(args.runs):
            output = args.work / "few-scored.parquet"
            output.unlink(missing_ok=True)
            started = time.perf_counter()
            scorer.run(source, output, model=model, overwrite=True)
            seconds.append(time.perf_counter() - started)
        rates.append(rows / float(np.median(seconds)))
        row(title, f"{rates[-1]:,.0f}", f"{rates[0] / rates[-1]:.2f}")


PARTS: dict[str, Callable[[Namespace], None]] = {
    "clinc150": functools.partial(few_labels, name="clinc150", title="10 a class", per_class=10),
    "names": class_names,
    "reviews": functools.partial(few_labels, name="reviews", title="32 a class", per_class=32),
    "sarcasm": functools.partial(few_labels, name="sarcasm", title="1,000 rows", rows=1000),
    "all-labels": all_labels,
    "transformer": transformer,
    "speed": speed,
    "setfit": setfit,
}


def main() -> None:
    args = arguments(__doc__, list(PARTS))
    load, embedders = sentence_base.load_sentence_encoder, []

    def sharing(*given: Any) -> Any:
        base, recipe = load(*given)
        if not embedders:
            embedders.append(base.embedder)
        return base._replace(embedder=embedders[0]), recipe

    if set(args.only) - {"speed", "setfit"}:
        header("Data", "Labels and model", "Accuracy", "Draws")
    with patch.object(sentence_base, "load_sentence_encoder", sharing):
        for part in args.only:
            PARTS[part](args)


if __name__ == "__main__":
    main()
