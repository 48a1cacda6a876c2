import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import scorer
from scorer.errors import ScoreError, UsageError
from scorer.labelled.splitting import cross_validation_folds
from scorer.text.inputs import Inputs
from scorer.train import search
from scorer.train.data import preparation
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.recipes.recipe import make_recipe
from scorer.train.search import fastest_within_noise
from scorer.train.training import train

FILLER = ["the", "a", "of", "and", "to", "it", "was", "on"]


def prepared(columns, **settings):
    pq.write_table(pa.table(columns), "train.parquet")
    texts = [name for name in columns if name != "label"]
    sources = Sources(data="train.parquet", text=texts, label="label")
    return preparation.plan_training(load_dataset(sources, make_recipe(settings)), settings)


def searched(columns, **settings):
    # A large split stands in for the five folds that so few rows would get.
    return train(prepared(columns, validation_share=0.5, **settings), torch.device("cpu"))


def predicted(checkpoint, *columns):
    inputs = Inputs(checkpoint.manifest.tokenizer, [pa.array(column) for column in columns])
    classes = checkpoint.classifier.probabilities(inputs).argmax(1).tolist()
    return [checkpoint.manifest.labels.values[number] for number in classes]


def filler(chance, count=8):
    return " ".join(chance.choices(FILLER, k=count))


def test_it_chooses_counts_where_only_their_number_tells_the_topic(monkeypatch):
    monkeypatch.setattr(search, "SMALL_PROBLEM", 0)
    chance, texts, labels = random.Random(0), [], ["oil", "wheat", "gold"] * 340
    for label in labels:
        words = [*{*labels}, *[label] * 4, *filler(chance, 30).split()]
        texts.append(" ".join(chance.sample(sorted(words), len(words))))
    checkpoint = searched({"text": texts, "label": labels})
    assert checkpoint.manifest.training["chosen"] == "word counts"
    assert "trigrams and pieces" not in checkpoint.manifest.training["candidates"]
    assert predicted(checkpoint, ["oil gold gold gold wheat", "oil oil oil gold wheat"]) == [
        "gold",
        "oil",
    ]


def order_rows():
    chance, labels = random.Random(0), ["dog bites man", "man bites dog"] * 510
    return {
        "text": [f"{filler(chance)} {label} {filler(chance)}" for label in labels],
        "label": labels,
    }


def test_it_chooses_word_ngrams_where_only_the_order_tells():
    checkpoint = searched(order_rows())
    assert checkpoint.manifest.recipe["max_phrase"] > 1
    assert checkpoint.manifest.validation["accuracy"] == 1


def test_large_data_is_searched_on_a_sample_and_validated_whole(monkeypatch):
    monkeypatch.setattr(search, "SEARCH_ROWS", 100)
    manifest = searched(order_rows()).manifest
    assert (manifest.training["rows"], manifest.validation["rows"]) == (1020, 510)
    assert manifest.recipe["max_phrase"] > 1


def test_a_pinned_setting_holds_in_every_candidate():
    recipes = [c.recipe for c in prepared(order_rows(), max_phrase=1, l2=3).candidates]
    assert len(recipes) > 1
    assert {(recipe.max_phrase, recipe.l2) for recipe in recipes} == {(1, 3)}
    assert all(c.recipe.count_power for c in prepared(order_rows(), lead_words=5).candidates)
    with pytest.raises(UsageError, match="count_power"):
        prepared(order_rows(), lead_words=5, search=False)


def test_it_chooses_the_overlap_where_two_columns_must_be_compared(data):
    table, bodies = data.pairs(1200)
    columns = {
        "kind": ["news", "news", "blog"] * 400,
        "first": table["first"],
        "second": bodies["second"].take(table["key"]),
        "label": table["label"],
    }
    checkpoint = searched(columns)
    assert checkpoint.manifest.training["chosen"].startswith("overlap")
    assert list(checkpoint.manifest.tokenizer.compared) == [1, 2]
    found = predicted(checkpoint, ["blog"] * 2, ["zzz yyy", "www"], ["xxx zzz yyy vvv"] * 2)
    assert found == ["same", "unrelated"]


def test_each_of_three_columns_has_its_own_weights(score):
    chance, rows = random.Random(0), []
    for number in range(1200):
        label = ["subject", "body", "product"][number % 3]
        row = {"subject": filler(chance, 6), "body": filler(chance, 12), "product": "basic"}
        row[label] = "urgent" if label == "product" else f"{row[label]} urgent {filler(chance, 2)}"
        rows.append(row | {"label": label})
    pq.write_table(pa.Table.from_pylist(rows), "in.parquet")
    texts = ["--text=subject", "--text=body", "--text=product"]
    score(
        "train",
        "in.parquet",
        *texts,
        "--label=label",
        "-o",
        "m.onnx",
        "--threads=1",
        "--set=validation_share=0.5",
    )
    score("run", "in.parquet", "-m", "m.onnx", "-o", "out.parquet")
    out = pq.read_table("out.parquet")
    assert out["prediction"] == out["label"]
    found = scorer.load("m.onnx").score([("it was", None, "urgent"), (None, "", None)])
    assert found["prediction"].to_pylist() == ["product", None]


def test_the_fastest_wins_unless_it_is_worse_beyond_noise_or_by_much():
    noise = np.random.default_rng(0).normal(size=400)
    noise -= noise.mean()
    best = np.ones(400)
    assert fastest_within_noise({"fast": best + 0.005 + 0.4 * noise, "slow": best}) == "fast"
    assert fastest_within_noise({"fast": best + 0.005 + 0.01 * noise, "slow": best}) == "slow"
    assert fastest_within_noise({"fast": best + 0.05 + 4 * noise, "slow": best}) == "slow"


def test_forty_rows_are_all_validated_on_and_get_wide_intervals(score, data):
    rows = data.invent(40).to_pylist()
    Path("in.csv").write_text("text,label\n" + "".join(f"{r['text']},{r['label']}\n" for r in rows))
    done = score("train", "in.csv", "--text=text", "--label=label", "-o", "m.onnx")
    assert "On 40 cross-validated rows" in done.out
    assert "Chose " in done.err
    figures = score("info", "m.onnx", "--json").json["validation"]
    for name in ("accuracy", "macro_f1", "roc_auc", "pr_auc", "calibration_error"):
        low, high = figures["intervals"][name]
        assert low <= figures[name] <= high
        assert high - low >= 0.07


def test_folds_are_stratified_keep_groups_whole_and_keep_every_class():
    classes, groups = np.repeat([0, 1, 2], [60, 20, 1]), np.arange(81) // 2
    folds = cross_validation_folds(classes, groups[:, None], 0)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(80))
    for training, held in folds:
        assert np.bincount(classes[held]).tolist() == [12, 4]
        assert not set(groups[training]) & set(groups[held])


def noisy_rows():
    """Each text has one telling word and many rare ones, and a third of the labels are wrong."""
    chance, texts, labels = random.Random(0), [], []
    for number in range(2000):
        label = ["good", "bad"][number % 2]
        texts.append(" ".join([label, *(f"w{chance.randrange(1500)}" for _ in range(8))]))
        labels.append(label if chance.random() < 0.67 else ["bad", "good"][number % 2])
    return {"text": texts, "label": labels}


def test_noisy_labels_get_a_stronger_penalty_unless_it_is_pinned():
    assert searched(noisy_rows(), max_phrase=1).manifest.recipe["l2"] > 3
    assert searched(noisy_rows(), max_phrase=1, l2=0.7).manifest.recipe["l2"] == 0.7


@pytest.mark.parametrize(
    ("classes", "settings", "expected"),
    [
        ([4500, 4500], {}, 900),
        ([8100, 900], {}, 1800),
        ([8100, 900], {"validation_share": 0.1}, 900),
        ([8100, 900], {"refit": False}, 900),
        ([10] * 3000, {}, 2096),
    ],
)
def test_the_validation_rows_suit_a_rare_class_and_many_classes(classes, settings, expected):
    labels = np.repeat([f"class{number}" for number in range(len(classes))], classes)
    table = pa.table({"text": [f"row{row}" for row in range(len(labels))], "label": labels})
    pq.write_table(table, "train.parquet")
    sources = Sources(data="train.parquet", text=["text"], label="label")
    [split] = load_dataset(sources, make_recipe(settings), settings).splits
    assert len(split.validation) == expected


def test_a_winner_is_validated_on_all_rows_if_only_those_were_sampled(monkeypatch):
    monkeypatch.setattr(search, "SEARCH_ROWS", 500)
    plan = prepared(order_rows(), validation_share=0.6)
    trial, _ = search.best_trial(plan, torch.device("cpu"))
    assert len(trial.scores) == len(plan.data.splits[0].validation) > 500


@pytest.mark.parametrize("as_label", [str, lambda name: [name, "common"]])
def test_too_many_labels_are_refused_with_the_limit(as_label, monkeypatch):
    monkeypatch.setattr("scorer.train.tasks.classes.MAX_CLASSES", 10)
    labels = [as_label(f"class{row % 11}") for row in range(44)]
    with pytest.raises(ScoreError, match="the limit is 10"):
        prepared({"text": [f"row {row}" for row in range(44)], "label": labels})


def test_a_slow_search_logs_its_epochs(monkeypatch, score, data):
    pq.write_table(data.invent(200), "train.parquet")
    command = "train", "train.parquet", "--text=text", "--label=label"
    monkeypatch.setattr("scorer.train.loop.QUIET_SECONDS", 0)
    before_first_result = score(*command, "-o", "model.onnx").err.partition("Tried")[0]
    assert "Epoch 1" in before_first_result
