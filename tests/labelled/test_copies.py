import numpy as np
import pytest

from scorer.labelled.copies import numbered


@pytest.mark.parametrize("rows", [0, 1, 2, 1000])
def test_hashes_are_numbered_by_their_first_use(rows):
    # These share their low bits, so they all collide in the hash table.
    hashes = np.random.default_rng(0).integers(300, size=rows).astype(np.uint64) << np.uint64(40)
    hashes -= np.uint64(1)
    numbers = {}
    expected = [numbers.setdefault(key, len(numbers)) for key in hashes.tolist()]
    assert numbered(hashes).tolist() == expected
