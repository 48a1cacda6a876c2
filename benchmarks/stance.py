"""Stance detection on FNC-1: the pair model, and a cascade from it to a small cross-encoder.

Both models train on the same side of the split that `score train` would make. The cascade's
threshold is the one with the best FNC score on the other side.
"""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from timing import SCORE, arguments, header, output_of, row

import scorer
from scorer.evaluation.metrics import fnc_score
from scorer.labelled.splitting import split_rows

CLASSES = ["agree", "disagree", "discuss", "unrelated"]
COLUMNS = ["--text=Headline", "--text=articleBody", "--label=Stance"]
CROSS_ENCODER = ["--recipe=transformer", "--set=max_length=96", "--set=epochs=2"]
HARD_UNRELATED = 2500
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def pairs(split: str, data: Path) -> pd.DataFrame:
    stances, bodies = (
        pd.read_csv(data / "fnc1" / f"{split}_{n}.csv") for n in ("stances", "bodies")
    )
    return stances.merge(bodies, on="Body ID", how="left")


def classes_of(labels: pd.Series) -> np.ndarray:
    return pd.Categorical(labels, CLASSES).codes.astype(np.int64)


def sides(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    links = pd.factorize(pd.concat([frame.Headline, frame.articleBody]))[0].reshape(2, -1).T
    training, validation = split_rows(classes_of(frame.Stance), links, 0.1, 0)
    return frame.iloc[training], frame.iloc[validation]


def trained(name: str, rows: pd.DataFrame, options: list[str], args: Namespace) -> Path:
    path, data = args.work / f"stance-{name}.onnx", args.work / f"stance-{name}.parquet"
    if not path.exists():
        rows.to_parquet(data, index=False)
        held = ["--validation", args.work / "stance-validation.parquet"]
        output_of([*SCORE, "train", data, *COLUMNS, *held, *options, "-o", path])
    return path


def figures(frame: pd.DataFrame, predictions: pd.Series) -> tuple[float, float]:
    truth, predicted = classes_of(frame.Stance), classes_of(predictions)
    score = fnc_score(truth, predicted, CLASSES.index("unrelated"))
    return score, f1_score(truth, predicted, average="macro")


def main() -> None:
    args = arguments(__doc__, ["all"])
    training, validation = sides(pairs("train", args.data))
    validation.to_parquet(args.work / "stance-validation.parquet", index=False)
    fast = trained("pair", training, ["--recipe=pair"], args)

    # The cross-encoder sees only the rows that the pair model is unsure of. So it trains on the
    # related pairs, and on the unrelated ones that look most like them.
    results = scorer.load(fast).score(training, probabilities=True).to_pandas()
    is_unrelated = training.Stance == "unrelated"
    hardest = results.prob_unrelated[is_unrelated].nsmallest(HARD_UNRELATED).index
    rows = pd.concat([training[~is_unrelated], training.loc[hardest]])
    slow = trained("encoder", rows, [*CROSS_ENCODER, "--set=class_weights=0.5"], args)

    first, second = (scorer.load(path).score(validation).to_pandas() for path in (fast, slow))
    header("Validation rows, below", "FNC score", "Macro F1")
    found = {}
    for below in THRESHOLDS:
        predictions = first.prediction.where(first.confidence >= below, second.prediction)
        found[below] = figures(validation, predictions)
        row(below, f"{found[below][0]:.2f}", f"{found[below][1]:.3f}")
    below = max(found, key=found.get)

    test = pairs("competition_test", args.data)
    header("Test rows", "FNC score", "Macro F1", "Escalated")
    cascade = scorer.load(fast, escalate=slow, below=below)
    for name, model in {"Pair": scorer.load(fast), f"Cascade below {below}": cascade}.items():
        results = model.score(test).to_pandas()
        score, macro_f1 = figures(test, results.prediction)
        share = (results.answered_by == slow.name).mean() if model is cascade else 0
        row(name, f"{score:.2f}", f"{macro_f1:.3f}", f"{share:.1%}")


if __name__ == "__main__":
    main()
