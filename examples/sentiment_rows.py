"""The rows from which the built-in model learns, with their targets and weights.

A target is the probability that a row is positive, so a neutral row has a half.
docs/sentiment-model.md credits each data set.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sentiment_phrases import generate

from scorer.labelled.copies import copy_hashes
from scorer.text.markup import strip_markup

# The weight of a row of each set. Long reviews need more, since each of their words counts for
# little. Sets that are small, clean or written to be hard get more, and noisy ones less.
WEIGHTS = {
    "imdb": 1,
    "imdb_counterfactual": 1,
    "reviews": 1,
    "cebab": 0.5,
    "semeval_absa": 0.75,
    "opener_hotels": 0.5,
    "amazon_blitzer": 0.5,
    "clothing": 0.175,
    "app_stars": 0.15,
    "android_apps": 0.175,
    "semeval_tweets": 0.175,
    "everyday_tweets": 0.25,
    "sst_phrases": 0.15,
    "mpqa": 0.15,
    "generated": 0.15,
}
LABEL_TARGETS = {"neg": 0.0, "neutral": 0.5, "pos": 1.0}
MILD_TARGETS = {2: 0.08, 4: 0.92}  # These are by stars.
MOST_NEUTRAL_ROWS = 15_000  # This many are drawn from a set, which saves time.
HELD_OUT_ROWS, HELD_OUT_SHARE = 1500, 0.1  # A set with no `dev` rows gives up the lesser of these.
RUN_ROWS = 25  # Neighbours are often about one film or product, so they are held out together.
# A phrase of the treebank is part of others, and generated ones are alike, so neither can validate.
NEVER_HELD_OUT = ("sst_phrases", "generated")
NEVER_TRAINED_ON = ("dynasent", "checklist")
CARRIER_BYTES = 50  # A neutral text of up to this size can carry an emoji or a rating.
OPENING_BYTES = 80  # Long texts that start alike for this long are edits of one review.


def load_rows(folder: Path) -> pd.DataFrame:
    """Return `text` without markup, `target`, `weight`, `source` and `is_validation`."""
    sets = {name: _read(folder, name) for name in WEIGHTS if name != "generated"}
    evaluation = [frame.text[frame.split == "test"] for frame in sets.values()]
    evaluation += [_read(folder, name).text for name in NEVER_TRAINED_ON]
    sets = {name: _with_validation(name, frame) for name, frame in sets.items()}
    sets["generated"] = _generated(folder, sets["everyday_tweets"])

    rows = pd.concat([frame.assign(source=name) for name, frame in sets.items()], ignore_index=True)
    rows = rows[(rows.text.str.strip() != "") & ~_is_copy(rows.text, pd.concat(evaluation))]
    held_out = rows.text[rows.is_validation]
    # A short text such as "Great!" is in every set, and is too useful to lose.
    is_long = rows.text.str.len() > CARRIER_BYTES
    rows = rows[rows.is_validation | ~(is_long & _is_copy(rows.text, held_out))]
    rows = rows.assign(weight=rows.source.map(WEIGHTS) * _balancing_weights(rows))
    return rows[["text", "target", "weight", "source", "is_validation"]].reset_index(drop=True)


def _read(folder: Path, name: str) -> pd.DataFrame:
    if name == "imdb":
        frame = _both_splits(pd.read_parquet, folder / name, "parquet")
    elif name == "reviews":
        frame = _both_splits(pd.read_csv, folder / name, "csv")
        frame["label"] = frame.sentiment.map({0: "neg", 1: "pos"})
    else:
        frame = pd.read_parquet(folder / "sentiment" / f"{name}.parquet")
    frame["text"] = strip_markup(pa.array(frame.text.tolist())).to_pylist()
    frame["target"] = frame.label.map(LABEL_TARGETS)
    if "stars" in frame:
        frame["target"] = frame.stars.map(MILD_TARGETS).fillna(frame.target)
    return frame if "split" in frame else frame.assign(split="train")


def _both_splits(read, folder: Path, extension: str) -> pd.DataFrame:
    parts = [read(folder / f"{name}.{extension}").assign(split=name) for name in ("train", "test")]
    return pd.concat(parts, ignore_index=True)


def _with_validation(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the test rows and any surplus of neutral ones, and mark the validation rows."""
    frame = frame[frame.split != "test"]
    neutral = frame[frame.target == 0.5].sample(frac=1, random_state=0)
    frame = frame.drop(neutral.index[MOST_NEUTRAL_ROWS:])
    is_validation = frame.split == "dev"
    if not is_validation.any() and name not in NEVER_HELD_OUT:
        runs = np.arange(len(frame)) // RUN_ROWS
        ranks = np.random.default_rng(0).permutation(runs[-1] + 1)[runs]
        is_validation = ranks * RUN_ROWS < min(HELD_OUT_ROWS, HELD_OUT_SHARE * len(frame))
    return frame.assign(is_validation=is_validation)


def _generated(folder: Path, tweets: pd.DataFrame) -> pd.DataFrame:
    ranking = pd.read_parquet(folder / "sentiment" / "emoji_ranking.parquet").to_dict("records")
    is_carrier = (tweets.target == 0.5) & (tweets.text.str.len() <= CARRIER_BYTES)
    rows = generate(ranking, tweets.text[is_carrier & ~tweets.is_validation].tolist())
    return pd.DataFrame(rows, columns=["text", "target"]).assign(is_validation=False)


def _is_copy(texts: pd.Series, others: pd.Series) -> np.ndarray:
    """Mark the texts that have the words of one of the others, or its long opening."""
    own, theirs = (copy_hashes([pa.array(s.tolist())], ordered=True) for s in (texts, others))
    openings = others[others.str.len() > 4 * OPENING_BYTES].str[:OPENING_BYTES]
    return np.isin(own, theirs) | texts.str[:OPENING_BYTES].isin(openings).to_numpy()


def _balancing_weights(rows: pd.DataFrame) -> pd.Series:
    """Give each set's two sides the same total, so that no topic is itself positive."""
    side = np.sign(rows.target - 0.5)
    sizes = side.groupby([rows.source, side]).transform("size")
    mean_sizes = side.abs().groupby(rows.source).transform("sum") / 2
    return (mean_sizes / sizes).where(side != 0, 1.0)
