from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.model.decision import Decision
from scorer.model.labels import Labels
from scorer.model.scorers import OneModel, Scorer
from scorer.text import tokens


@pytest.fixture
def regression(sentiment):
    manifest = replace(sentiment.manifest, task="regression", labels=Labels(["stars"], "string"))
    return OneModel(replace(sentiment.file, manifest=manifest))


def test_an_option_that_adds_columns_goes_to_the_models_that_have_them(sentiment, regression):
    models = Scorer({"stars": regression, "mood": sentiment.member})
    decisions = models.decisions(Decision(probabilities=True, top=2))
    added = ["prediction", "confidence", "prediction_2", "confidence_2", "prob_neg", "prob_pos"]
    assert models.schema(decisions).names == ["stars_prediction", *(f"mood_{n}" for n in added)]
    with pytest.raises(scorer.ScoreError, match="'stars': --min-confidence has no meaning"):
        models.decisions(Decision(min_confidence=0.9))


def test_an_option_that_suits_no_model_is_refused(regression):
    models = Scorer({"stars": regression, "price": regression})
    with pytest.raises(scorer.ScoreError, match="--probabilities has no meaning"):
        models.decisions(Decision(probabilities=True))


def test_a_text_is_split_once_for_all_the_models(trained, data, monkeypatch):
    texts = [*data.invent(50)["text"].to_pylist(), None, "Unheard-of wordiness"]
    pq.write_table(pa.table({"text": texts}), "in.parquet")
    models = {"two": trained(), "three": trained(labels=("good", "bad", "meh"))}
    split_rows, real = [], tokens.split

    def counting(texts, characters):
        split_rows.append(len(texts))
        return real(texts, characters)

    monkeypatch.setattr(tokens, "split", counting)
    scorer.run("in.parquet", "out.parquet", model=models)
    assert split_rows == [len(texts)]
    for name, path in models.items():
        found = pq.read_table("out.parquet")[f"{name}_confidence"]
        assert found == scorer.load(path).score(texts)["confidence"]
