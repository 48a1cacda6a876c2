from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.labelled.reading import read_labelled
from scorer.model.labels import Labels
from scorer.tables.reader import ReadOptions

MAP = pa.map_(pa.string(), pa.bool_())


def read(cells, label="y", task="auto", word="a", **options):
    """Read lines of a CSV file, or the values of a Parquet column."""
    if isinstance(cells, str):
        name, (header, *lines) = "in.csv", cells.split("\n")
        Path(name).write_text(f"text,{header}\n" + "".join(f"{word},{line}\n" for line in lines))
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
        ('y\n"[a, b]"\n[a]', {}, [("a", "b"), ("a",)]),
        ('y\n"[0, 1]"\n"[0, 2]"', {}, [("0", "1"), ("0", "2")]),
        ('y\n"[a],[b]"\n[a]', {"separator": ","}, [("[a]", "[b]"), ("[a]",)]),
        ([{"a": 1.0, "b": 1.0}, {"a": 0.0}, None], {}, [("a", "b"), (), None]),
        (pa.array([[("a", True), ("b", False)], []], MAP), {}, [("a",), ()]),
        ("p,q\n1,0\np,q\n0,1", {"label": ["p", "q"], "word": "text"}, [("p",), None, ("q",)]),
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
        ([1.5, 2.0, float("inf")], {}, "'inf' among numbers"),
        ("y\n1\n2\n-Infinity", {}, "'-infinity' among numbers"),
        ("y\n1.5\n2\n#DIV/0!", {}, "'#div/0!' among numbers"),
        (["a", '{"choices": ["a", "b"]}'], {"separator": ","}, "objects written as text"),
        (['[{"name": "a"}]', "[{'name': 'b'}, {'name': 'a'}]"], {}, "objects written as text"),
        (["a", "{a,b}"], {"separator": ","}, "between its brackets"),
        (["a", '["a", "b"]'], {"separator": ","}, "between its brackets"),
        ([{"a": 0.7, "b": 0.3}], {}, "nested values"),
        ([{"name": "bug"}], {}, "--label y.name"),
        ("p,q\n1,2", {"label": ["p", "q"]}, "must hold 0 or 1"),
        ([["a", "b"]], {"task": "single"}, "--task multilabel"),
    ],
)
def test_labels_that_do_not_suit_the_task_are_refused(cells, options, cause):
    with pytest.raises(ScoreError, match=cause):
        read(cells, **options)


@pytest.mark.parametrize(
    "names",
    [
        ["[Bug]", "[Feature request]"],
        ["[Bug][UI]", "[Bug]"],
        ["[Bug, minor]", "[Feature]"],
        ["[0, 10]", "[10, 20]", "[20, inf]"],
        ["[0-10]", "[11-20]"],
    ],
)
def test_names_in_brackets_are_not_lists(names):
    assert read(names) == ("single", names)


def test_a_model_that_knows_the_items_reads_brackets_as_lists():
    known = Labels(["Bug", "UI"], "string")
    assert read(["[Bug]", "[UI]"], known=known) == ("single", ["Bug", "UI"])


def test_only_a_whole_row_of_names_is_a_repeated_header():
    assert read("y\n1.5\nY\n2", word="text") == ("regression", [1.5, None, 2])
    assert read("y\nx\ny") == ("single", ["x", "y"])


def test_many_whole_numbers_bring_a_word_about_regression_unless_the_task_is_given(caplog):
    read(list(range(15, 75)), task="single")
    assert not caplog.text
    read(list(range(15, 75)))
    assert "--task regression" in caplog.text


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
