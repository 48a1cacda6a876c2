import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.tables.floats import float_texts

pytestmark = pytest.mark.kernels


def assert_written_as_arrow_does(values):
    assert float_texts(values) == values.cast(pa.large_string())


@given(st.lists(st.none() | st.floats(width=32) | st.floats(0, 1, width=32), max_size=5))
def test_any_floats_are_written_as_arrow_writes_them(numbers):
    assert_written_as_arrow_does(pa.array([None, *numbers], pa.float32())[1:])


def test_floats_of_every_size_have_the_shortest_digits():
    bits = np.random.default_rng(0).integers(0, 150 << 23, 200_000, np.uint32)
    # The batches are small, since one doubtful number sends its whole batch to Arrow.
    for batch in np.sort(bits).view(np.float32).reshape(-1, 100):
        assert_written_as_arrow_does(pa.array(batch))


def test_round_numbers_and_their_neighbours_have_the_shortest_digits():
    numbers = np.float32([*(2.0 ** np.arange(-149, 25)), *(10.0 ** np.arange(-45, 9))])
    for number in [*numbers, *np.nextafter(numbers, 0), *np.nextafter(numbers, np.inf)]:
        assert_written_as_arrow_does(pa.array([number, -number], pa.float32()))
    written = float_texts(pa.array([0, 1, 0.1, 1e-6, 1.5e-7, 1200], pa.float32()))
    assert written.to_pylist() == ["0", "1", "0.1", "0.000001", "1.5e-7", "1200"]
