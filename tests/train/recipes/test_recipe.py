from pathlib import Path

import numpy as np
import pytest

from scorer.train.recipes.recipe import load_settings, make_recipe, shipped_recipes


def test_overrides_win_over_the_file_and_the_file_over_defaults():
    Path("mine.toml").write_text('model = "sequence"\nepochs = 3\nhidden = 9\n', "utf-8-sig")
    overrides = ["epochs=4", "dropout=.5", "pooling=max+mean", "dense=8", "class_weights={a=2}"]
    recipe = make_recipe(load_settings("mine.toml", overrides))
    assert (recipe.epochs, recipe.hidden, recipe.dropout, recipe.optimizer) == (4, 9, 0.5, "adam")
    assert (recipe.pooling, recipe.dense, recipe.class_weights) == (["max", "mean"], [8], {"a": 2})


def test_overrides_from_python_may_be_tuples_paths_or_numpy_values():
    overrides = {"l2": np.float64(2), "dense": (np.int64(3), 4), "base": Path("folder")}
    expected = {"model": "linear", "l2": 2.0, "dense": [3, 4], "base": "folder"}
    assert repr(load_settings("default", overrides)) == repr(expected)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=epoch=3", "did you mean 'epochs'"),
        ("--set=epochs=many", "a whole number"),
        ("--set=epochs=0", "at least 1"),
        ("--set=loss=hinge", "squared_hinge or cross_entropy"),
        ("--set=epochs", "KEY=VALUE"),
        ("--set=stem=true", "does nothing in a linear model"),
        ("--recipe=sarcasm-mlp --set=cell=lstm", "does nothing in a multihot model"),
        ("--recipe=nope", "'imdb-lstm'"),
        ("--recipe=typo.toml", "no setting 'colour'"),
        ("--vectors=glove.txt", "no use for --vectors"),
    ],
)
def test_a_wrong_setting_is_a_usage_error(score, option, message):
    Path("typo.toml").write_text("colour = 1")
    assert message in score("train", "in.csv", "-o", "model.onnx", *option.split(), code=2).err


def test_help_lists_the_recipes(score):
    five = {"sarcasm-mlp", "reviews-rnn", "imdb-lstm", "imdb-attention", "fnc-bilstm"}
    assert five < set(shipped_recipes())
    assert ",".join(shipped_recipes()) in "".join(score("train", "--help").out.split())
