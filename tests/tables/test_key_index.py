import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.tables.key_index import ABSENT, KeyIndex

KEYS = st.lists(st.one_of(st.none(), st.text("abé", max_size=3)), max_size=40)


@pytest.mark.kernels
@given(KEYS, KEYS)
def test_a_key_finds_the_first_row_that_has_it(keys, wanted):
    index = KeyIndex(pa.array(keys, pa.large_string()))
    expected = [keys.index(key) if key and key in keys else ABSENT for key in wanted]
    assert index.rows_of(pa.array(wanted, pa.large_string())).tolist() == expected
