import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.text.characters import current_characters
from scorer.text.overlap import LEADS, Overlap

pytestmark = pytest.mark.kernels

WORDS = st.lists(st.sampled_from(["a", "b", "walked", "walker", "c", "d"]), max_size=30)
WEIGHT = 2.0


def plain_features(first, second):
    def kinds(words):
        stems = [word[:5] for word in words]
        return stems, words, list(zip([None, *stems], stems, strict=False))

    features = []
    for a, b in zip(kinds(first), kinds(second), strict=True):
        for mine, other in ((a, b), (b, a)):
            features += [len({*mine} & {*other[:n]}) / max(1, len({*mine})) for n in (*LEADS, None)]
        shared = sum(math.sqrt(n * Counter(b)[term]) for term, n in Counter(a).items())
        features.append(shared / math.sqrt(max(1, len(a) * len(b))))
        features += [math.log1p(WEIGHT * len({*a} & {*b})) / 5, WEIGHT * bool(shared) / 10]
    sizes = [math.log1p(len(words)) / 5 for words in (first, second)]
    return [*features, *sizes, not first, not second]


@given(st.lists(WORDS, min_size=1, max_size=4), st.lists(WORDS, min_size=1, max_size=4))
def test_compiled_features_equal_the_plain_ones(firsts, seconds):
    overlap = Overlap(current_characters(), np.zeros(0, np.uint64), np.float32([WEIGHT]))
    rows = [grid.ravel() for grid in np.indices((len(firsts), len(seconds)))]
    texts = [pa.array(map(" ".join, side)) for side in (firsts, seconds)]
    expected = [plain_features(firsts[a], seconds[b]) for a, b in zip(*rows, strict=True)]
    np.testing.assert_allclose(
        overlap.features(list(zip(texts, rows, strict=True))), expected, atol=1e-6
    )
