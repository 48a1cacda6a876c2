from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.text.characters import current_characters
from scorer.text.counting import Counting
from scorer.text.ngrams import NgramEncoder

pytestmark = pytest.mark.kernels

WORDS = ["oil", "wheat", "gold"]
NO_KEYS = np.zeros(0, np.uint64)
texts = st.lists(st.lists(st.sampled_from([*WORDS, "zzz"]), max_size=12), min_size=1, max_size=5)


@given(texts, st.sampled_from([1, 90, 9000]), st.integers(0, 4), st.integers(1, 3))
def test_counts_equal_plain_python(rows, repeats, lead_words, max_length):
    counting = Counting.sublinear(0.7, lead_words, 3)
    encoder = NgramEncoder(current_characters(), WORDS, NO_KEYS, NO_KEYS, 1, 1, counting=counting)
    rows = [words * repeats for words in rows]
    found = encoder.encode(pa.array([" ".join(words) for words in rows]), max_length)
    for row, words in enumerate(rows):
        uses = Counter(words) + Counter(words[:lead_words] * 2)
        known = [word for word in uses if word in WORDS][:max_length]
        span = slice(found.offsets[row], found.offsets[row + 1])
        assert found.ids[span].tolist() == [WORDS.index(word) + 1 for word in known]
        assert found.counts[span].tolist() == [min(127, round(8 * uses[w] ** 0.7)) for w in known]
