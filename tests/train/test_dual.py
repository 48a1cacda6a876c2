import random

import numpy as np
import pyarrow as pa
import pytest
import torch

from scorer.errors import UsageError
from scorer.labelled.frames import as_data
from scorer.text.inputs import Inputs
from scorer.train import dual, search
from scorer.train.data import preparation
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.vocabulary import most_ids
from scorer.train.recipes import candidates
from scorer.train.recipes.recipe import make_recipe
from scorer.train.training import train
from scorer.train.trials import fit_ensemble

CPU = torch.device("cpu")
TOPICS = [f"topic{letter}" for letter in "abcdefghijkl"]


def rows_by_topic(count=600):
    """The rows are sorted by topic. A tenth of them name another topic than their own."""
    chance, rows = random.Random(0), []
    for number in range(count):
        own = number * len(TOPICS) // count
        named = TOPICS[own] if chance.random() < 0.9 else chance.choice(TOPICS)
        noise = [f"word{chance.randrange(40)}" for _ in range(4)]
        rows.append(
            {
                "text": " ".join([named, *noise, noise[0]]),
                "subject": f"about{chance.randrange(300)} {named}s",
                "single": TOPICS[own],
                "binary": own % 2,
                "multilabel": [TOPICS[own], "even"][: own % 3],
                "regression": own + chance.random(),
            }
        )
    return pa.Table.from_pylist(rows)


def planned(label, text=("text",), **settings):
    settings = {"validation_share": 0.2, "refit": False} | settings
    if "model" not in settings:
        settings["search"] = False
    sources = Sources(data=as_data(rows_by_topic()), text=text, label=label)
    return preparation.plan_training(load_dataset(sources, make_recipe(settings)), settings)


def scores_after_fit(plan):
    split = preparation.prepare_all_rows(plan, plan.candidates[0].recipe)
    [network] = fit_ensemble(split, plan.data, CPU).members
    return network.scores(Inputs(split.tokenizer, plan.data.everything.texts))


@pytest.mark.parametrize(
    ("label", "settings"),
    [
        ("single", {"count_power": 0.7, "concentration": True, "class_weights": {"topica": 3}}),
        ("single", {"text": ("subject", "text"), "columns": "shared", "norm": "plain"}),
        ("binary", {}),
        ("multilabel", {"concentration": True, "class_weights": 0.4}),
        ("regression", {}),
    ],
)
def test_it_reaches_the_optimum_of_lbfgs(label, settings, monkeypatch):
    monkeypatch.setattr(dual, "MIN_BIAS_FEATURE", 1.0)  # The bias then has about the same penalty.
    monkeypatch.setattr(dual.Linear, "start_bias", lambda *_: None)
    settings = settings | {"int8_weights": False, "epochs": 8, "l2": 2.0}
    found = scores_after_fit(planned(label, optimizer="sdca", **settings))
    expected = scores_after_fit(planned(label, optimizer="lbfgs", **settings))
    assert found.numpy() == pytest.approx(expected.numpy(), abs=0.05)


def test_sorted_rows_train_in_blocks_with_few_duals_and_repeatably(monkeypatch):
    monkeypatch.setattr(preparation, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(preparation, "BLOCK_ROWS", 50)
    monkeypatch.setattr(candidates, "ONE_PASS_ROWS", 100)
    monkeypatch.setattr(dual, "EPOCH_ROWS", 1)
    monkeypatch.setattr(dual, "DUALS_PER_ROW", 4)
    plan = planned("single", refit=True)
    scores = scores_after_fit(plan)
    assert np.mean(scores.argmax(1).numpy() == plan.data.everything.targets) > 0.88
    assert torch.equal(scores, scores_after_fit(plan))
    manifest = train(plan, CPU).manifest
    assert (manifest.training["rows"], manifest.recipe["optimizer"]) == (600, "sdca")
    assert manifest.training["class_rows"] == [50] * 12


@pytest.mark.parametrize(
    ("label", "settings", "optimizer"),
    [
        ("single", {}, "sdca"),
        ("binary", {}, "lbfgs"),
        ("single", {"optimizer": "lbfgs"}, "lbfgs"),
        ("single", {"learning_rate": 0.5}, "lbfgs"),
        ("single", {"loss": "cross_entropy"}, "lbfgs"),
        ("single", {"l2": 0}, "lbfgs"),
        ("single", {"text": ("subject", "text")}, "lbfgs"),
    ],
)
def test_many_labels_get_sdca_where_it_honours_every_setting(label, settings, optimizer):
    assert planned(label, **settings).candidates[0].recipe.optimizer == optimizer


@pytest.mark.parametrize(
    "settings",
    [{"loss": "cross_entropy"}, {"l2": 0}, {"model": "multihot"}, {"text": ("subject", "text")}],
)
def test_sdca_is_refused_for_a_model_that_it_cannot_fit(settings):
    with pytest.raises(UsageError, match="sdca"):
        planned("single", optimizer="sdca", **settings)


@pytest.mark.parametrize(
    ("settings", "labels", "columns", "ids"),
    [
        ({"optimizer": "sdca"}, 256, 1, 65536),
        ({"optimizer": "sdca"}, 4096, 1, 16384),
        ({"optimizer": "sdca"}, 4096, 2, 10922),
        ({"optimizer": "sdca", "task": "multilabel"}, 4096, 1, 8192),
        ({"optimizer": "lbfgs"}, 4096, 1, 4096),
    ],
)
def test_sdca_affords_thousands_of_labels_a_larger_vocabulary(settings, labels, columns, ids):
    assert most_ids(make_recipe(settings), labels, columns) == ids


@pytest.mark.parametrize(
    ("label", "pinned", "has_pairs"),
    [("single", {}, False), ("single", {"overlap": True}, True), ("binary", {}, True)],
)
def test_many_rows_and_labels_try_a_pair_only_on_request(label, pinned, has_pairs, monkeypatch):
    monkeypatch.setattr(candidates, "MOST_PAIR_SCORES", 1000)
    plan = planned(label, text=("subject", "text"), model="linear", **pinned)
    assert any(found.recipe.columns == "separate" for found in plan.candidates) == has_pairs


def test_a_tuned_penalty_grows_with_very_many_rows_and_a_pinned_one_does_not(monkeypatch):
    def chosen_l2(**pinned):
        plan = planned("single", model="linear", max_phrase=1, max_piece=1, **pinned)
        return search.best_trial(plan, CPU)[0].recipe.l2

    usual = chosen_l2()
    monkeypatch.setattr(search, "FULL_L2_ROWS", 150)
    assert chosen_l2() == 4 * usual
    assert chosen_l2(l2=2.0) == 2
