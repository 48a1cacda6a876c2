from itertools import product

import numpy as np
import pytest
from sklearn import metrics as reference

from scorer.evaluation.verdicts import (
    against_constant,
    class_verdicts,
    list_verdicts,
    number_verdicts,
)

NAMES = list("abcd")


@pytest.mark.parametrize("rates", [(0.5, 0.3, 0.1, 0), (0.1, 0.1, 0.1, 0.1), (0.05, 0.9, 0, 0.4)])
def test_no_constant_list_has_a_higher_f1_than_the_one_reported(rates):
    truth = np.random.default_rng(0).random((200, 4)) < rates
    bits = np.packbits(truth, axis=1)
    found = against_constant(list_verdicts(bits, bits, np.ones(200, bool), NAMES))
    best = max(
        reference.f1_score(truth, np.tile(labels, (200, 1)), average="micro")
        for labels in product([False, True], repeat=4)
    )
    assert (found["value"], found["gain"]) == pytest.approx((best, 1 - best))
    assert found["beaten"]


def test_the_constant_of_a_regression_is_the_mean_of_the_answered_rows():
    truth = np.random.default_rng(0).normal(7, 2, 200)
    answered = np.arange(200) >= 50
    found = against_constant(number_verdicts(truth, truth + 0.5, answered))
    spread = truth[answered].std()
    assert found["prediction"] == pytest.approx(truth[answered].mean())
    assert (found["value"], found["gain"]) == pytest.approx((spread, spread - 0.5))
    assert found["beaten"]
    assert not against_constant(number_verdicts(truth, truth + 3, answered))["beaten"]


def test_the_commonest_class_follows_the_weights():
    truth = np.array([0, 0, 0, 1])
    found = against_constant(class_verdicts(truth, truth, NAMES), np.array([1, 1, 1, 7]))
    assert (found["prediction"], found["value"]) == ("b", 0.7)


def test_guessing_seldom_beats_the_commonest_class():
    random, ahead, beaten = np.random.default_rng(0), 0, 0
    for _ in range(100):
        found = against_constant(class_verdicts(*random.integers(2, size=(2, 300)), NAMES))
        ahead += found["gain"] > 0
        beaten += found["beaten"]
    assert ahead > 10
    assert beaten <= 2
