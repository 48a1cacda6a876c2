import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.tables.jsonl.array import array_as_lines

SCALARS = st.none() | st.integers() | st.text('a ,]}[{"\\\né', max_size=5)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("}"), inner)
)


@pytest.mark.kernels
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 0, "\t"]), st.integers(1, 20))
def test_each_item_becomes_a_line_wherever_the_blocks_end(items, indent, size):
    text = f" {json.dumps(items, indent=indent)}\r\n".encode()
    blocks = [(text[at : at + size], 0.5) for at in range(0, len(text), size)]
    found = list(array_as_lines("in.json", iter([*blocks, (b"", 1.0)])))
    lines = b"".join(block for block, _ in found).strip().splitlines()
    assert list(map(json.loads, lines)) == items
    assert [block for block, _ in found].index(b"") == len(found) - 1
