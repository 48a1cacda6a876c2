import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from scorer.sklearn import TextClassifier

QUICK = TextClassifier(settings={"search": False})


def test_it_is_cross_validated(data):
    frame = data.invent(200).to_pandas()
    scores = cross_val_score(QUICK, frame.text, frame.label == "good", cv=2, scoring="roc_auc")
    assert scores.tolist() == [1, 1]


@pytest.mark.parametrize("classes", [(10, 2, -1), ("NA", "b, c", "Z")])
def test_probabilities_follow_the_classes_after_pickling(data, classes):
    table = data.invent(240, ("good", "bad", "meh"))
    fitted = clone(QUICK).fit(table["text"].to_pylist(), [*classes] * 80)
    copy = pickle.loads(pickle.dumps(fitted))
    texts = np.array(["superb lovely", "awful boring", "plain average", ""])
    probabilities = copy.predict_proba(texts)
    assert copy.classes_.tolist() == sorted(classes)
    assert copy.predict(texts)[:3].tolist() == [*classes]
    assert copy.classes_[probabilities.argmax(1)][:3].tolist() == [*classes]
    assert probabilities[3] == pytest.approx([1 / 3] * 3)


def test_a_frame_is_read_by_name_and_weights_count(data):
    frame = data.invent(200).to_pandas()
    texts = pd.DataFrame({"label": "note", "body": frame.text})
    misleading = frame.label.map({"good": "bad", "bad": "good"})
    fitted = clone(QUICK).fit(
        pd.concat([texts] * 2), [*frame.label, *misleading], sample_weight=[0] * 200 + [2] * 200
    )
    assert fitted.score(texts[["body", "label"]], misleading) == 1
    with pytest.raises(ValueError, match="give it 'label', 'body'"):
        fitted.predict(texts.set_axis(["body", "title"], axis=1))


def test_mistakes_are_those_that_scikit_learn_expects():
    with pytest.raises(NotFittedError):
        QUICK.predict(["text"])
    with pytest.raises(ValueError, match="differ only in case"):
        clone(QUICK).fit(["a", "b"], ["Spam", "spam"])
    with pytest.raises(ValueError, match="continuous"):
        clone(QUICK).fit(["a", "b"], [0.5, 1.5])
    with pytest.raises(ValueError, match="no label in 1 row"):
        clone(QUICK).fit(["a", "b", "c"], pd.Series(["x", None, "y"]))
    with pytest.raises(ValueError, match="a column twice"):
        clone(QUICK).fit(pd.DataFrame([["a", "b"]], columns=["t", "t"]), ["x"])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([2**60 + 1, 2], dtype="Int64"),
        pd.Series([True, False], dtype="boolean"),
        pd.Series(pd.to_datetime(["2025-01-01", "2024-01-01"])),
    ],
)
def test_predictions_have_the_values_and_the_type_of_the_labels(data, labels):
    texts = data.invent(60).select(["text"]).to_batches()[0]
    predicted = clone(QUICK).fit(texts, pd.concat([labels] * 30)).predict(["superb", "awful"])
    np.testing.assert_array_equal(predicted, np.asarray(labels), strict=True)


def test_a_grid_search_varies_one_setting(data):
    frame = data.invent(80).to_pandas()
    grid = {"settings__min_count": np.array([1000, 1])}
    estimator = TextClassifier(settings=["search=false"])
    search = GridSearchCV(estimator, grid, cv=2, error_score="raise").fit(frame.text, frame.label)
    assert search.best_estimator_.settings == {"search": False, "min_count": 1}
    assert estimator.settings == ["search=false"]


def test_weights_that_add_up_to_one_give_the_model_that_no_weights_give(data):
    frame = data.invent(60).to_pandas()
    plain = clone(QUICK).fit(frame.text, frame.label)
    weighted = clone(QUICK).fit(frame.text, frame.label, sample_weight=np.full(60, 1 / 60))
    assert weighted.model_.file.sha256 == plain.model_.file.sha256
