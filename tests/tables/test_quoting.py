import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scorer.tables.quoting import csv_quoting, json_quoting, quoted

pytestmark = pytest.mark.kernels
TEXTS = st.lists(st.none() | st.text(max_size=6) | st.text('a,;"\\\r\n\x01', max_size=6))


@given(TEXTS)
def test_a_json_string_is_escaped_as_python_escapes_it(texts):
    found = quoted(pa.array(["cut", *texts], pa.string())[1:], json_quoting())
    expected = [None if text is None else json.dumps(text, ensure_ascii=False) for text in texts]
    assert found.to_pylist() == expected


@given(TEXTS)
def test_a_csv_cell_is_quoted_only_if_it_must_be(texts):
    def cell(text):
        if text is None or (text and not set(text) & set('";\r\n')):
            return text
        return '"' + text.replace('"', '""') + '"'

    found = quoted(pa.array(["cut", *texts], pa.string())[1:], csv_quoting(";"))
    assert found.to_pylist() == list(map(cell, texts))
