import numpy as np
import pytest
from sklearn import metrics as reference

from scorer.evaluation.metrics import RowFacts, fnc_score, measure, pooled_curve


@pytest.mark.parametrize("classes", [2, 5])
def test_figures_equal_scikit_learn(classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=400)
    weights = random.integers(1, 5, (400, classes)) + np.eye(classes)[truth]  # with many ties
    probabilities = weights / weights.sum(1, keepdims=True)
    predicted = probabilities.argmax(1)
    found = measure(truth, predicted, probabilities, list("abcde"[:classes]))
    right, scores = np.eye(classes)[truth], probabilities
    if classes == 2:
        right, scores = truth, probabilities[:, 1]
    assert found["accuracy"] == reference.accuracy_score(truth, predicted)
    assert found["macro_f1"] == pytest.approx(reference.f1_score(truth, predicted, average="macro"))
    assert found["roc_auc"] == pytest.approx(reference.roc_auc_score(right, scores))
    assert found["pr_auc"] == pytest.approx(reference.average_precision_score(right, scores))
    assert found["confusion_matrix"] == reference.confusion_matrix(truth, predicted).tolist()
    precision, recall, *_ = reference.precision_recall_fscore_support(truth, predicted)
    assert [row["precision"] for row in found["classes"].values()] == pytest.approx(precision)
    assert [row["recall"] for row in found["classes"].values()] == pytest.approx(recall)


def test_an_unscored_row_is_wrong_and_outside_the_calibration_error():
    probabilities = np.array([[0.9, 0.1]] * 4 + [[0, 0]])
    found = measure(
        np.array([0, 0, 1, 1, 0]), np.array([0, 0, 0, 0, -1]), probabilities, ["a", "b"]
    )
    assert (found["accuracy"], found["unscored"]) == (0.4, 1)
    assert found["calibration_error"] == pytest.approx(0.4)


def test_fnc_score_follows_the_competition_rule():
    truth, predicted = np.array([3, 3, 0, 0, 1, 2]), np.array([3, 0, 0, 1, 3, -1])
    assert fnc_score(truth, predicted, 3) == pytest.approx(100 * (0.25 + 1 + 0.25) / 4.5)


def test_the_pooled_curve_is_the_micro_average():
    random = np.random.default_rng(0)
    truth = random.integers(8, size=200)
    probabilities = (random.integers(1, 9, (200, 8)) + np.eye(8)[truth]) / 16
    curve = pooled_curve(RowFacts.of(truth, probabilities), np.split(probabilities, 4), 8)
    cases = np.eye(8)[truth].ravel(), probabilities.ravel()
    assert curve.roc_auc() == pytest.approx(reference.roc_auc_score(*cases))
    assert curve.average_precision() == pytest.approx(reference.average_precision_score(*cases))
