import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.compute.arrays import read_only
from scorer.tables.records import find_any


@pytest.mark.kernels
@given(st.integers(0, 100), st.binary(max_size=100), st.integers(0, 40))
def test_the_first_of_three_bytes_is_found(gap, tail, start):
    data = b"x" * (start + gap) + tail
    places = [at for at in range(start, len(data)) if data[at] in (0, 10, 255)]
    assert find_any(read_only(data), start, 0, 10, 255) == min(places, default=len(data))
