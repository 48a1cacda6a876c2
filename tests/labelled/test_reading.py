import json
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from scorer.errors import ScoreError
from scorer.labelled.reading import read_labelled
from scorer.model.labels import Labels
from scorer.tables.reader import ReadOptions


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def read(names, text=("text",), label="label", **extras):
    data = read_labelled(names, ReadOptions(), text, label, **extras)
    labels = [data.values[code] if code >= 0 else None for code in data.codes]
    texts = data.texts[0].cast(pa.string()).to_pylist()
    return list(zip(texts, labels, strict=True)), data


def test_files_folders_and_globs_make_one_data_set():
    write("parts/0.csv", "")
    write("parts/1.csv", "Label,text\n1,a\n,b\n")
    write("more.jsonl", '{"text": null, "label": 0}\n')
    write("texts/2/x.txt", "d, e")
    rows, data = read(["texts", "parts", "*.jsonl", "parts/1.csv"])
    assert rows == [("d, e", "2"), ("a", "1"), ("b", None), (None, 0)]
    assert data.type is None


def test_partition_keys_are_labels_groups_and_weights():
    write("in/label=spam/weight=2/a.csv", "text\na\n")
    write("in/label=ham/weight=0.5/a.csv", "text\nb\n")
    rows, data = read("in", weight="weight")
    assert rows == [("b", "ham"), ("a", "spam")]
    assert data.extras["weight"].cast(pa.float32()).to_pylist() == [0.5, 2]


@pytest.mark.parametrize("name", ["a.txt", "a.train"])
def test_fasttext_lines_need_no_column_names(name):
    write(name, '__label__spam buy, "now\n\nhello there __label__ham\nno label\n')
    rows, data = read(name, (), None)
    assert rows == [('buy, "now', "spam"), ("hello there", "ham"), ("no label", None)]
    assert (data.columns, data.label_column) == (["text"], "label")
    write(name, "__label__a __label__b both\n")
    with pytest.raises(ScoreError, match="several labels"):
        read(name)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_list_of_one_is_its_label(name):
    table = pa.table({"text": list("abcd"), "label": [[], [7], None, [8]]})
    pq.write_table(table, "a.parquet")
    write("a.jsonl", "\n".join(map(json.dumps, table.to_pylist())))
    rows, data = read(name)
    assert rows == [("a", None), ("b", 7), ("c", None), ("d", 8)]
    assert data.type == pa.int64()


@pytest.mark.parametrize(("kind", "first"), [("ClassLabel", None), ("Value", -1)])
def test_minus_one_is_no_label_only_in_a_class_label(kind, first):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"_type": kind}}}})}
    pq.write_table(pa.table({"text": ["a", "b"], "label": [-1, 1]}, metadata=metadata), "a.parquet")
    assert read("a.parquet")[0] == [("a", first), ("b", 1)]


def class_labels(numbers, names):
    feature = {"_type": "ClassLabel", "names": names}
    if isinstance(numbers[0], list):
        feature = {"_type": "List", "feature": feature}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    return pa.table({"text": ["a"] * len(numbers), "label": numbers}, metadata=metadata)


def labels_of(data, **options):
    return [label for _, label in read(data, **options)[0]]


def test_each_file_gives_its_own_names_to_its_class_numbers():
    pq.write_table(class_labels([0, 1, -1], ["x", "y"]), "a.parquet")
    pq.write_table(class_labels([0, 1], ["y", "x"]), "b.parquet")
    write("c.csv", "text,label\na,1\na,x\n")
    assert labels_of(["a.parquet", "b.parquet"]) == ["x", "y", None, "y", "x"]
    assert labels_of(["a.parquet", "c.csv"]) == ["x", "y", None, "y", "x"]


def test_lists_of_class_numbers_in_a_table_are_named():
    table = class_labels([[0, 1], [1, 0]], ["x", "y"])
    assert labels_of(table, task="auto") == [("x", "y"), ("y", "x")]
    with pytest.raises(ScoreError, match="class number 2"):
        read(class_labels([2], ["x", "y"]))


@pytest.mark.parametrize(
    ("names", "known", "expected"),
    [
        (["x", "y"], Labels([0, 1], "int64"), [0, 1]),
        (["1", "2"], Labels([0, 1], "int64"), [0, 1]),
        (["1", "2"], Labels([1, 2], "int64"), ["1", "2"]),
        (["bad", "pos"], Labels(["neg", "pos"], "string", {"0": 0, "1": 1}), [0, 1]),
        (["pos", "bad"], Labels(["neg", "pos"], "string", {"0": 0, "1": 1}), ["pos", "bad"]),
    ],
)
def test_class_numbers_stay_for_a_model_that_knows_them_better(names, known, expected):
    assert labels_of(class_labels([0, 1], names), known=known) == expected


def test_a_saved_data_set_with_several_splits_is_refused():
    write("saved/dataset_dict.json", '{"splits": ["train", "test"]}')
    write("saved/train/state.json", "{}")
    write("saved/test/state.json", "{}")
    with pytest.raises(ScoreError, match=r"name one, as in saved.train"):
        read("saved")


def test_dotted_names_reach_into_the_structs_of_a_table():
    table = pa.table({"r": [{"body": "a", "meta": {"tags": ["x", "y"]}}, None]})
    rows, _ = read(table, ["r.body"], "r.meta.tags", task="auto")
    assert rows == [("a", ("x", "y")), (None, None)]


def test_lists_of_categories_are_labels():
    items = pa.DictionaryArray.from_arrays([0, 1, 1], pa.array(["x", "y"], pa.string_view()))
    table = pa.table({"text": ["a", "b"], "label": pa.LargeListArray.from_arrays([0, 2, 3], items)})
    assert labels_of(table, task="auto") == [("x", "y"), ("y",)]


def test_the_texts_are_not_held_twice():
    write("a.csv", "text,label\n" + f"{'word ' * 200},a\n" * 60_000)
    write("small.csv", "text,label\nx,a\n")
    read("small.csv")
    tracemalloc.start()
    try:
        data = read_labelled("a.csv", ReadOptions(), ["text"], "label")
        held = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes()
    finally:
        tracemalloc.stop()
    assert held < 1.6 * data.texts[0].nbytes


def test_train_and_eval_take_several_names_and_keep_their_rows_private(score, data):
    Path("parts").mkdir()
    pq.write_table(data.invent(60), "parts/a.parquet")
    pq.write_table(data.invent(40, seed=1), "b.parquet")
    Path("parts/a.parquet").chmod(0o600)
    names = ("b.parquet", "parts/*.parquet")
    score("train", *names, "--text=text", "--label=label", "-o", "m.onnx")
    assert score("eval", *names, "-m", "m.onnx", "--html=r.html", "--json").json["rows"] == 100
    assert [Path(name).stat().st_mode & 0o077 for name in ("m.onnx", "r.html")] == [0, 0]


def test_texts_too_large_for_memory_are_kept_in_an_unnamed_file(monkeypatch, tmp_path):
    monkeypatch.setattr("scorer.labelled.growing_texts.MOST_BYTES_IN_MEMORY", 10)
    texts = ["short", None, "é" * 20, "", "last"]
    for number, text in enumerate(texts):
        table = pa.table({"text": pa.array([text], pa.string()), "label": ["a"]})
        pq.write_table(table, f"{number}.parquet")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    with pytest.raises(ScoreError, match="set TMPDIR"):
        read_labelled("*.parquet", ReadOptions(), ["text"], "label")
    (tmp_path / "scratch").mkdir()
    found = read_labelled("*.parquet", ReadOptions(), ["text"], "label")
    assert found.texts[0].cast(pa.string()).to_pylist() == texts
    assert not list((tmp_path / "scratch").iterdir())
