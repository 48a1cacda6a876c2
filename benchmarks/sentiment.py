"""The built-in model's accuracy and speed, beside VADER and DistilBERT.

    python benchmarks/sentiment.py DATA [--only accuracy markup languages speed distilbert]

It needs `vaderSentiment`. `--before MODEL` adds another model file, such as an earlier release's.
A row that a model leaves unanswered, or that VADER scores as 0, counts as half right.
"""

import argparse
import html
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PARTS = ["accuracy", "markup", "languages", "speed", "distilbert"]
SETS_WITH_TEST_ROWS = [
    "cebab",
    "semeval_tweets",
    "everyday_tweets",
    "semeval_absa",
    "opener_hotels",
]
SURE = 0.8
MARKUP = {
    "`**text**`": lambda text: f"**{text}**",
    "`<p><b>text</b></p>`": lambda text: f"<p><b>{text}</b></p>",
    "Entities": lambda text: html.escape(text).replace(" ", "&nbsp;", 1),
}

Predict = Callable[[list[str]], np.ndarray]  # It gives P(pos), or NaN for no answer.


def with_score(model: str, texts: list[str]) -> np.ndarray:
    import scorer

    scores = scorer.load(model).scores([pa.array(texts)])
    return np.where(scores.answered, scores.probabilities[:, 1], np.nan)


@cache
def _vader():
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    return SentimentIntensityAnalyzer()


def _vader_scores(texts: list[str]) -> list[float]:
    return [_vader().polarity_scores(text)["compound"] for text in texts]


def with_vader(texts: list[str]) -> np.ndarray:
    """Use a process for each core. Its compound score is no probability, but has the same side."""
    chunks = [texts[start : start + 500] for start in range(0, len(texts), 500)]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        compound = np.concatenate(list(pool.map(_vader_scores, chunks)))
    return np.where(compound == 0, np.nan, (1 + compound) / 2)


def with_distilbert(texts: list[str]) -> np.ndarray:
    from transformers import pipeline

    classify = pipeline("text-classification", DISTILBERT, device="cpu", truncation=True)
    order = np.argsort([len(text) for text in texts])
    answers = classify([texts[at] for at in order], batch_size=16)
    positive = [a["score"] if a["label"] == "POSITIVE" else 1 - a["score"] for a in answers]
    return np.array(positive)[order.argsort()]


def test_sets(data: Path) -> dict:
    import pandas as pd

    def test_rows(name: str):
        frame = pd.read_parquet(data / "sentiment" / f"{name}.parquet")
        return frame[frame.split == "test"]

    dynasent, reviews = test_rows("dynasent"), pd.read_csv(data / "reviews" / "test.csv")
    return {
        "DynaSent round 1": dynasent[dynasent.part == "r1"],
        "DynaSent round 2": dynasent[dynasent.part == "r2"],
        "`imdb`": pd.read_parquet(data / "imdb" / "test.parquet"),
        "`reviews`": reviews.assign(label=reviews.sentiment.map({0: "neg", 1: "pos"})),
        **{f"`{name}`": test_rows(name) for name in SETS_WITH_TEST_ROWS},
        "CheckList": test_rows("checklist"),
    }


def mean_recall(labels, positive: np.ndarray) -> str:
    credit = np.where(np.isnan(positive), 0.5, (positive > 0.5) == (labels == "pos"))
    return f"{100 * np.mean([credit[labels == label].mean() for label in set(labels)]):.1f}"


def accuracy(sets: dict, models: dict[str, Predict], sizes: dict[str, int]) -> None:
    """Give the mean recall of `pos` and `neg`. `sizes` limits some sets to a seeded sample."""
    from timing import header, row

    header("Mean recall of `pos` and `neg`", "Rows", *models)
    for name, frame in sets.items():
        frame = frame[frame.label != "neutral"]
        frame = frame.sample(min(len(frame), sizes.get(name, len(frame))), random_state=0)
        labels = frame.label.to_numpy()
        answers = [predict(frame.text.tolist()) for predict in models.values()]
        row(name, f"{len(frame):,}", *(mean_recall(labels, found) for found in answers))
        if name == "CheckList" and name not in sizes:
            for part, at in frame.groupby("part").indices.items():
                row(f"- {part}", f"{len(at):,}", *(mean_recall(labels[at], a[at]) for a in answers))


def neutral_rows(sets: dict, models: dict[str, Predict]) -> None:
    from timing import header, row

    header(f"Neutral rows at a confidence of {SURE} or more, %", "Rows", *models)
    for name in ("DynaSent round 1", "DynaSent round 2", "CheckList"):
        texts = sets[name].text[sets[name].label == "neutral"].tolist()
        shares = [np.mean(abs(predict(texts) - 0.5) >= SURE - 0.5) for predict in models.values()]
        row(name, f"{len(texts):,}", *(f"{100 * share:.1f}" for share in shares))


def markup(sets: dict, models: dict[str, Predict]) -> None:
    from timing import header, row

    texts = [
        text for name in sets if name not in ("`imdb`", "CheckList") for text in sets[name].text
    ]
    plain = [np.sign(np.nan_to_num(predict(texts) - 0.5)) for predict in models.values()]
    header(f"Answers changed, % of {len(texts):,}", *models)
    for name, mark_up in MARKUP.items():
        marked = list(map(mark_up, texts))
        sides = [np.sign(np.nan_to_num(predict(marked) - 0.5)) for predict in models.values()]
        row(name, *(f"{100 * np.mean(a != b):.2f}" for a, b in zip(plain, sides, strict=True)))


def languages(data: Path, sets: dict, models: dict[str, Predict]) -> None:
    import pandas as pd
    from timing import header, row

    flores = pd.read_parquet(data / "languages" / "test.parquet")
    columns = {name: frame.text for name, frame in sets.items()}
    columns["FLORES-200, English"] = flores.text[flores.label == "eng_Latn"]
    columns["FLORES-200, the other languages"] = flores.text[flores.label != "eng_Latn"]
    columns["`hotels-zh`"] = pd.read_csv(data / "hotels-zh" / "test.csv").text
    header("Rows answered, %", "Rows", *models)
    for name, texts in columns.items():
        shares = [np.mean(~np.isnan(predict(texts.tolist()))) for predict in models.values()]
        row(name, f"{len(texts):,}", *(f"{100 * share:.2f}" for share in shares))


def speed(options: argparse.Namespace, files: dict[str, str]) -> None:
    """Time whole processes, from Parquet to Parquet. VADER is too slow for the large files."""
    from inputs import made
    from timing import SCORE, header, row, side_by_side

    out = options.work / "sentiment-out"
    header("Seconds (peak MiB)", *files, "VADER, a process for each core")
    sizes = [("headlines", 10, True), ("headlines", options.headlines, True)]
    sizes += [("reviews", options.reviews, True), ("reviews", options.many_reviews, False)]
    for kind, rows, has_vader in sizes:
        source, output = made(kind, rows, options.data, options.work), out / "out.parquet"
        commands = {
            name: [*SCORE, "run", source, "-o", output, "-m", file] for name, file in files.items()
        }
        if has_vader:
            commands["VADER"] = [sys.executable, __file__, "--vader", source, output]
        timings = side_by_side(commands, options.runs, out).values()
        cells = [f"{timing} ({timing.peak_mib:.0f})" for timing in timings]
        row(f"{rows:,} {kind}", *cells, *([] if has_vader else [""]))


def run_vader(source: str, output: str) -> None:
    table = pq.read_table(source)
    scores = with_vader(table["text"].to_pylist())
    pq.write_table(table.append_column("score", pa.array(scores)), output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets (see docs/benchmarks.md)")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--before")
    parser.add_argument("--headlines", type=int, default=1_000_000)
    parser.add_argument("--reviews", type=int, default=25_000)
    parser.add_argument("--many-reviews", type=int, default=500_000)
    parser.add_argument("--sample", type=int, default=400, help="DistilBERT's rows of each set")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    files = {"Built-in": "sentiment"} | ({"Before": options.before} if options.before else {})
    own = {name: partial(with_score, file) for name, file in files.items()}
    sets = test_sets(options.data)
    if "accuracy" in options.only:
        accuracy(sets, own | {"VADER": with_vader}, {})
        neutral_rows(sets, own)
    if "markup" in options.only:
        markup(sets, own)
    if "languages" in options.only:
        languages(options.data, sets, own)
    if "speed" in options.only:
        speed(options, files)
    if "distilbert" in options.only:
        sizes = dict.fromkeys(sets, options.sample) | {"`imdb`": options.sample // 4}
        accuracy(sets, own | {"VADER": with_vader, "DistilBERT": with_distilbert}, sizes)


if __name__ == "__main__":
    # VADER's timed process imports no more than it needs, which is why other imports are local.
    if sys.argv[1:2] == ["--vader"]:
        run_vader(*sys.argv[2:])
    else:
        main()
