import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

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


def test_mistakes_are_those_that_scikit_learn_expects():
    with pytest.raises(NotFittedError):
        QUICK.predict(["text"])
    with pytest.raises(ValueError, match="differ only in case"):
        clone(QUICK).fit(["a", "b"], ["Spam", "spam"])
    with pytest.raises(ValueError, match="continuous"):
        clone(QUICK).fit(["a", "b"], [0.5, 1.5])
