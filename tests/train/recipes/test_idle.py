import pytest

from scorer.train.options import TrainOptions
from scorer.train.recipes.recipe import shipped_recipes


def warnings_of(caplog, settings, **options):
    TrainOptions.from_keywords({"text": "body", "settings": settings.split()} | options)
    return caplog.messages


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ("epsilon=0.1", {}, "'epsilon' does nothing with optimizer=lbfgs"),
        ("lead=5", {}, "'lead' does nothing with one text column"),
        ("lead=5 columns=shared", {"text": ["a", "b"]}, "'lead' does nothing with columns=shared"),
        ("max_length=[5,9]", {}, "more values than there are text columns"),
        ("ensemble=3", {}, "'ensemble' does nothing here, because every seed"),
        ("validation_share=0.2", {"validation": "held.csv"}, "with separate validation rows"),
        ("model=multihot cell=gru", {}, "'cell' does nothing in a multihot model"),
        ("cell=none hidden=9", {"recipe": "imdb-lstm"}, "'hidden' does nothing with cell=none"),
        ("heads=2", {"recipe": "imdb-attention"}, "without attention=multihead"),
        ("tune_vectors=false", {"recipe": "imdb-lstm"}, "without word vectors"),
        ("embedding=8", {"recipe": "imdb-lstm", "vectors": "v.txt"}, "their own width"),
    ],
)
def test_a_setting_without_effect_is_named(caplog, settings, options, message):
    [warning] = warnings_of(caplog, settings, **options)
    assert message in warning


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_a_shipped_recipe_is_not_the_users_fault(caplog, recipe):
    assert warnings_of(caplog, "epochs=1 optimizer=adam epsilon=0.1", recipe=recipe) == []


def test_a_setting_for_the_teacher_is_not_idle(caplog):
    assert warnings_of(caplog, "base=other prefix=query:", unlabelled="plain.csv") == []
