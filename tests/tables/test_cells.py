import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from scorer.errors import ScoreError
from scorer.tables.cells import csv_cells, escape_formulas, json_members
from scorer.tables.columns import as_text

NANOSECONDS = 1_700_000_000_123_456_789


def as_json(values):
    _, texts = json_members(["a"], [pa.chunked_array([values])])
    assert not any("\n" in text for text in texts.to_pylist())
    return [json.loads(text) for text in texts.to_pylist()]


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (NANOSECONDS, pa.timestamp("ns"), "2023-11-14 22:13:20.123456789"),
        (NANOSECONDS, pa.timestamp("ns", "UTC"), "2023-11-14 22:13:20.123456789Z"),
        (1, pa.time64("ns"), "00:00:00.000000001"),
        (1001, pa.duration("ns"), "1001"),
        (2**64 - 1, pa.uint64(), 2**64 - 1),
        (0.1, pa.float32(), 0.1),
        (0.5, pa.float16(), 0.5),
        (float("nan"), pa.float64(), None),
        (None, pa.null(), None),
        (Decimal("1.10"), pa.decimal128(5, 2), "1.10"),
        (b"\xff", pa.binary(1), "/w=="),
        ('a\x01"', pa.dictionary(pa.int8(), pa.string()), 'a\x01"'),
        (uuid.UUID(int=1).bytes, pa.uuid(), str(uuid.UUID(int=1))),
        ("[1,\n 2]", pa.json_(), [1, 2]),
        ([(1, "a")], pa.map_(pa.int8(), pa.string()), [[1, "a"]]),
        ([1, 2], pa.list_(pa.int8(), 2), [1, 2]),
        ([1, 2], pa.list_view(pa.int8()), [1, 2]),
        ([], pa.large_list(pa.string()), []),
        ({}, pa.struct([]), {}),
    ],
)
def test_a_nested_value_is_written_exactly(value, kind, expected):
    structs = pa.StructArray.from_arrays([pa.array([value, value, None], kind)], ["at"])
    lists = pa.ListArray.from_arrays([0, 1, 3, None, 3], structs)[1:]
    assert as_json(lists) == [[{"at": expected}, {"at": None}], [], None]
    cell = csv_cells(pa.chunked_array([structs]), "a", ",")[0].as_py()
    assert json.loads(cell[1:-1].replace('""', '"')) == {"at": expected}


def test_a_json_column_gives_one_valid_value_on_each_line():
    values = pa.array(['{\r\n "a": "b c"\n}', '1,"b":2', "", None, "{oops"], pa.json_())
    assert as_json(values) == [{"a": "b c"}, '1,"b":2', "", None, "{oops"]


def test_a_json_column_is_text_only_if_it_holds_no_objects_or_lists():
    values = pa.array(['"a\\nb"', "12", "null", None], pa.json_())
    assert as_text(values, "a").to_pylist() == [b"a\nb", b"12", None, None]
    with pytest.raises(ScoreError, match="JSON object or list"):
        as_text(pa.array(['"a"', ' ["b"]'], pa.json_()), "a")


def test_only_texts_that_would_run_as_formulas_are_escaped():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "=\n1"]
    others = ["a=1", "-5", "+1.5e-3", "-", "", None]
    texts = pa.array(formulas + others).dictionary_encode()
    found = escape_formulas(pa.table({"=name": texts, "number": [-1] * 12}))
    expected = [f"'{text}" for text in formulas] + others
    assert found.to_pydict() == {"'=name": expected, "number": [-1] * 12}


def test_categories_that_are_string_views_are_written():
    names = pa.DictionaryArray.from_arrays([1, None], pa.array(["a", "b"], pa.string_view()))
    lists = pa.ListArray.from_arrays([0, 2], names)
    assert csv_cells(pa.chunked_array([names]), "x", "\t").to_pylist() == ["b", None]
    assert json_members(["x"], [pa.chunked_array([lists])])[1].to_pylist() == ['["b",null]']
