import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from scorer.evaluation.metrics import (
    ClassCounts,
    KeyProbabilities,
    calibration_bins,
    confusion_matrix,
    fnc_score,
    pearson,
)
from scorer.evaluation.ranking import Ranking


def measure(truth, predicted, probabilities, names):
    counts = ClassCounts.of(truth, predicted, len(names))
    kept = KeyProbabilities.of(truth, probabilities)
    curves = kept.curves(len(names), [probabilities])
    return {
        "accuracy": counts.accuracy(),
        **counts.f1_scores(),
        **kept.figures(curves),
        "classes": counts.by_class(names, curves),
        "confusion_matrix": confusion_matrix(truth, predicted, len(names)),
    }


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
    assert (found["accuracy"], found["confusion_matrix"]) == (0.4, [[2, 0], [2, 0]])
    assert found["calibration_error"] == pytest.approx(0.4)


def test_fnc_score_follows_the_competition_rule():
    truth, predicted = np.array([3, 3, 0, 0, 1, 2]), np.array([3, 0, 0, 1, 3, -1])
    assert fnc_score(truth, predicted, 3) == pytest.approx(100 * (0.25 + 1 + 0.25) / 4.5)


def test_whole_weights_are_repeated_rows_and_a_correlation_takes_any():
    random = np.random.default_rng(0)
    truth, weights = random.integers(3, size=200), random.integers(1, 5, 200)
    probabilities = random.dirichlet([1, 1, 1], 200).astype(np.float32)
    rows = np.arange(200).repeat(weights)
    predicted = probabilities.argmax(1)
    found = measure(truth[rows], predicted[rows], probabilities[rows], list("abc"))
    f1 = reference.f1_score(truth, predicted, average="macro", sample_weight=weights)
    area = reference.roc_auc_score(np.eye(3)[truth], probabilities, sample_weight=weights)
    assert (found["macro_f1"], found["roc_auc"]) == pytest.approx((f1, area))
    assert ClassCounts.of(truth, predicted, 3, weights).f1_scores()["macro_f1"] == pytest.approx(f1)
    first, second = random.normal(size=(2, 200))
    expected = np.corrcoef(first[rows], second[rows])[0, 1]
    assert pearson(first, second, weights / 7) == pytest.approx(expected)


@pytest.mark.kernels
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 9, 40, 263, 300]),
    st.integers(1, 4),
    st.sampled_from([2, 9, 999]),
)
def test_a_curve_counts_the_rows_at_and_above_each_threshold(seed, rows, classes, levels):
    random = np.random.default_rng(seed)
    probabilities = (random.integers(levels + 1, size=(rows, classes)) / levels).astype(np.float32)
    answered = random.random(rows) < 0.9
    is_true = (random.random((rows, classes)) < 0.5) & answered[:, None]
    ranking = Ranking(is_true.nonzero()[1], probabilities[is_true], classes)
    for batch in (slice(0, 7), slice(7, None)):
        ranking.add(probabilities[batch], answered[batch])
    for label, curve in enumerate(ranking.curves()):
        positives = probabilities[is_true[:, label], label]
        negatives = probabilities[answered & ~is_true[:, label], label]
        if not len(positives) or not len(negatives):
            assert curve is None
            continue
        thresholds = sorted(set(positives), reverse=True)
        assert curve.true.tolist() == [(positives >= at).sum() for at in thresholds]
        assert curve.false.tolist() == [(negatives >= at).sum() for at in thresholds]
        assert curve.false_above.tolist() == [(negatives > at).sum() for at in thresholds]


@pytest.mark.kernels
def test_calibration_bins_take_both_ends():
    bins = calibration_bins(np.array([0, 0.5, 0.52, 1]), np.array([False, True, False, True]))
    assert bins[:, [0, 7, 14]] == pytest.approx(np.array([[1, 2, 1], [0, 1.02, 1], [0, 1, 1]]))
    assert bins[0].sum() == 4


@pytest.mark.kernels
@pytest.mark.parametrize("labels", [2, 8, 19])
def test_f1_of_weighted_lists_equals_scikit_learn(labels):
    random = np.random.default_rng(labels)
    truth, predicted = random.random((2, 100, labels)) < 0.3
    weights = random.random(100)
    bits = np.packbits(truth, axis=1), np.packbits(predicted, axis=1)
    found = ClassCounts.of_bits(*bits, labels, weights).f1_scores()
    for average in ("micro", "macro"):
        expected = reference.f1_score(truth, predicted, average=average, sample_weight=weights)
        assert found[f"{average}_f1"] == pytest.approx(expected)
