import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.tables.reader import ReadOptions
from scorer.train.teaching.unlabelled import _Reservoir, draw_unlabelled


def test_blank_repeated_and_labelled_rows_are_left_out():
    table = {"a": ["x", "x", "x", None, " ", "z"], "b": ["1", "1", "2", None, "", None]}
    pq.write_table(pa.table(table), "plain.parquet")
    labelled = [[pa.array(["x"]), pa.array(["2"])]]
    drawn = draw_unlabelled("plain.parquet", ReadOptions(), ["a", "b"], 10, 0, labelled)
    assert set(zip(*(c.to_pylist() for c in drawn), strict=True)) == {(b"x", b"1"), (b"z", None)}


def test_a_copy_of_a_labelled_row_in_another_case_is_left_out():
    pq.write_table(pa.table({"a": ["My  CARD is lost!", "my card is late"]}), "plain.parquet")
    labelled = [[pa.array(["my card is lost"])]]
    [drawn] = draw_unlabelled("plain.parquet", ReadOptions(), ["a"], 10, 0, labelled)
    assert drawn.to_pylist() == [b"my card is late"]


def test_text_that_is_all_labelled_is_refused():
    pq.write_table(pa.table({"a": ["x"]}), "plain.parquet")
    with pytest.raises(ScoreError, match="give --unlabelled other rows"):
        draw_unlabelled("plain.parquet", ReadOptions(), ["a"], 10, 0, [[pa.array(["x"])]])


def test_the_sample_is_even_and_little_more_than_it_is_held():
    reservoir, held = _Reservoir(400, 0, ()), []
    for start in range(0, 40_000, 500):
        reservoir.offer([pa.array(map(str, range(start, start + 500)))])
        held.append(sum(len(keys) for keys, _ in reservoir._parts))
    numbers = np.array([int(text) for text in reservoir.finish()[0].to_pylist()])
    assert len(set(numbers)) == 400
    assert np.bincount(numbers // 10_000) == pytest.approx([100] * 4, abs=30)
    assert max(held) <= 800
