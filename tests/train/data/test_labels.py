from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

from scorer.errors import ScoreError
from scorer.model.labels import Labels
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.recipes.recipe import Recipe


def write(labels, rows=240):
    table = {
        "body": [f"text {row}" for row in range(rows)],
        "tag": [str(labels[row % len(labels)]) for row in range(rows)],
    }
    pyarrow.csv.write_csv(pa.table(table), "in.csv")


def loaded(data="in.csv", text="body", label="tag", **settings):
    return load_dataset(Sources(data=data, text=[text], label=label), Recipe(**settings))


NOT_CLASSES = [
    ([f"{step},{step}7" for step in range(30)], "regression"),
    ([f"{step}.25%" for step in range(30)] + ["unknown"], "regression"),
    (["bug", "ui", "bug,ui"], "multi-label"),
    (["bug|ui", "ui|docs", "bug|docs"], "multi-label"),
    (["bug", "ui", "bug; urgent"], "multi-label"),
    (["1", "2", "1,2"], "multi-label"),
    (["bug", "ui", "bug#ui"], "--label-separator"),
    (["bug", "user help", "bug + user help"], "--label-separator"),
    (["bug", "ui", "docs", "bug ui", "ui docs"], "--label-separator"),
    (["{bug}", "{ui}", "{bug,ui}"], "JSON list"),
]


@pytest.mark.parametrize(("labels", "cause"), NOT_CLASSES)
def test_decimals_and_tags_become_classes_only_on_request(labels, cause):
    write(labels)
    with pytest.raises(ScoreError, match=f"{cause}.*check_labels=false"):
        loaded()
    assert len(loaded(check_labels=False).labels) == len(labels)


def test_half_steps_are_a_regression_unless_classes_are_asked_for():
    write([step / 2 for step in range(1, 11)])
    assert loaded().task.name == "regression"
    assert len(loaded(task="single").labels) == len(loaded(check_labels=False).labels) == 10


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "1,5", "2", "2,5", "5"],
        ["1.9", "1.10", "2.0.1"],
        ["Food, Drink", "Home, Garden", "Toys"],
        ["Paris, France", "Lyon, France", "Paris, Texas"],
        ["DE", "NA", "US"],
        ["(0, 10]", "(10, 20]", "(20, 30]"],
        ["C", "C#", "C++", "audio", "audio/video"],
        ["1", "2", "3", "1-2", "2-3"],
        ["k\u0131r", "kir"],
    ],
)
def test_unusual_names_of_classes_are_kept(labels):
    write(labels)
    assert loaded().labels.names == sorted(labels)


@pytest.mark.parametrize("missing", ["NA", "null", "NaN", "#N/A", "\\N", "None"])
def test_a_missing_value_among_numbers_is_no_label(missing, caplog):
    write([0, 1, missing])
    found = loaded()
    assert (found.labels.values, found.left_out["no_label"]) == ([0, 1], 80)
    assert "as no label" in caplog.text


def test_turkish_capitals_make_no_further_classes():
    write(
        ["\u0130ade", "\u0130ade", "iade", "IADE", "Ar\u0131za", "ARIZA", "ARIZA", "Info", "info"]
    )
    labels = loaded().labels
    assert labels.names == ["ARIZA", "Info", "\u0130ade"]
    assert labels.match(["ar\u0131za", "iade", "INFO"]) == [0, 2, 1]


def test_a_model_with_both_turkish_spellings_keeps_them_apart():
    names = ["ARIZA", "Ar\u0131za"]
    assert Labels(names, "string").match([*names, "other"]) == [0, 1, None]


def test_swapped_columns_are_refused():
    write(["bug", "ui"], rows=20)
    with pytest.raises(ScoreError, match="swapped"):
        loaded(text="tag", label="body")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("2027/a.csv", "x,y\n"),
        ("day=1/a.txt", "hello"),
        ("monday/part-00000", "hello"),
        ("monday/a.txt", "body\ttag\nhello\tbug\n"),
    ],
)
def test_tables_and_partitions_in_a_folder_do_not_become_texts(name, content):
    Path("in", name).parent.mkdir(parents=True)
    Path("in", name).write_text(content)
    with pytest.raises(ScoreError, match=r"no column .body|read them as tables"):
        loaded("in")


def test_eval_leaves_out_missing_labels_and_refuses_tags(score):
    write(["0", "1", "NA"], rows=9)
    options = ["--text", "body", "--label", "tag"]
    assert score("eval", "in.csv", *options, "--json").json["unlabelled"] == 3
    for separator in "|#":
        write(["pos", "neg", f"pos{separator}neg"], rows=9)
        assert "several tags" in score("eval", "in.csv", *options, code=1).err
