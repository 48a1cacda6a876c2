from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.labelled.reading import read_labelled
from scorer.tables.reader import ReadOptions


def read(cells, label="y", task="auto", **options):
    """Read lines of a CSV file, or the values of a Parquet column."""
    if isinstance(cells, str):
        name, (header, *lines) = "in.csv", cells.split("\n")
        Path(name).write_text(f"text,{header}\n" + "".join(f"a,{line}\n" for line in lines))
    else:
        name = "in.parquet"
        pq.write_table(pa.table({"text": ["a"] * len(cells), "y": cells}), name)
    data = read_labelled(name, ReadOptions(), ["text"], label, task=task, **options)
    return data.task, [data.values[code] if code >= 0 else None for code in data.codes]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([["a", "b"], [], None], {}, [("a", "b"), (), None]),
        ([[7], []], {}, [(7,), ()]),
        ([[1, 0, 1], [0, 0, 0]], {}, [(0, 2), ()]),
        (["a| b", "", None], {"separator": "|"}, [("a", "b"), (), None]),
        ("y\na;b\n\nb", {"separator": ";"}, [("a", "b"), (), ("b",)]),
        ("y\n\"['a', 'b, c']\"\n[]\n\nNA", {}, [("a", "b, c"), (), None, None]),
        ("y\n['a' 'b']\n[1 2]", {}, [("a", "b"), ("1", "2")]),
        ("p,q\n1,1.0\n0,false\n1,", {"label": ["p", "q"]}, [("p", "q"), (), None]),
        ("p,q\nx,\n,", {"label": ["p", "q"]}, [("p",), ()]),
    ],
)
def test_lists_separators_and_indicator_columns_are_multi_label(cells, options, expected):
    assert read(cells, **options) == ("multilabel", expected)


@pytest.mark.parametrize(
    ("cells", "task", "expected"),
    [
        ([["a"], ["b"]], "auto", ("single", ["a", "b"])),
        ([1.0, 2.0], "auto", ("single", [1.0, 2.0])),
        ("y\n1.1\n1.10", "auto", ("single", ["1.1", "1.10"])),
        ([1.5, float("nan")], "auto", ("regression", [1.5, None])),
        ("y\n-1e-6\n2\nNA", "auto", ("regression", [-1e-6, 2, None])),
        ([1, 5], "regression", ("regression", [1, 5])),
        ('y\n"1,5"\n"1,250"', "regression", ("regression", [1.5, 1.25])),
    ],
)
def test_only_numbers_that_are_not_all_whole_choose_regression(cells, task, expected):
    assert read(cells, task=task) == expected


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ("y\n1.5\ngood", {"task": "regression"}, "'good', and a regression needs numbers"),
        ([1.5, float("inf")], {"task": "regression"}, "'inf'"),
        ('y\n"1,250"\n3', {"task": "regression"}, "thousands or decimals"),
        ("y\n0.5\n20%", {}, "percentages"),
        ("p,q\n1,2", {"label": ["p", "q"]}, "must hold 0 or 1"),
        ([["a", "b"]], {"task": "single"}, "--task multilabel"),
    ],
)
def test_labels_that_do_not_suit_the_task_are_refused(cells, options, cause):
    with pytest.raises(ScoreError, match=cause):
        read(cells, **options)


MANY = [number / 8 for number in range(-200, 200)]
MANY_CELLS = "y\n" + "\n".join(map(str, MANY))


@pytest.mark.parametrize(
    ("cells", "last"),
    [
        ([*MANY, None], None),
        ([*MANY, float("nan")], None),
        ([*map(str, MANY), ""], None),
        (f"{MANY_CELLS}\n", None),
        (f"{MANY_CELLS}\nNA", None),
        (f"{MANY_CELLS}\n1e3", 1000),
        (f"{MANY_CELLS}\n$2", 2),
    ],
    ids=["null", "nan", "empty text", "empty cell", "missing word", "exponent", "currency"],
)
def test_many_different_numbers_are_read_as_a_few_are(cells, last):
    assert read(cells) == ("regression", [*MANY, last])


def test_many_numbers_are_classes_if_they_are_whole_or_verbatim():
    assert read(list(range(400))) == ("single", list(range(400)))
    assert read(MANY, verbatim=True) == ("single", MANY)
