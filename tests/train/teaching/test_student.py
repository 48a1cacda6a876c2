"""Teaching by a model file. The encoder's teaching is in export/test_sentence_encoder.py."""

import stat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.labelled.frames import as_data
from scorer.model.file import open_model
from scorer.model.labels import Labels
from scorer.train.options import TrainOptions
from scorer.train.tasks.multilabel import MultiLabelTraining
from scorer.train.teaching import teachers
from scorer.train.training import train_checkpoint

QUICK = ["--set=search=false", "-o", "student.onnx"]
WITH_LABELS = ["few.parquet", "--text=text", "--label=label", "--unlabelled=plain.parquet"]


def taught(teacher, data, unlabelled=None, **columns):
    keywords = {"teacher": teacher, "unlabelled": unlabelled, "settings": {"search": False}}
    checkpoint, _ = train_checkpoint(as_data(data), TrainOptions.from_keywords(keywords | columns))
    return checkpoint.manifest


def test_without_labels_the_figure_is_called_agreement(trained, score, data):
    pq.write_table(data.invent(300, seed=1).select(["text"]), "plain.parquet")
    done = score("train", "plain.parquet", "--teacher", trained(), "--teacher-rows=200", *QUICK)
    assert "labels 200 of the 300 rows" in done.err
    assert "agreement with the teacher" in done.out
    facts = score("info", "student.onnx", "--json").json
    assert "accuracy" not in done.out + done.err + str(facts)
    assert facts["validation"]["teacher_agreement"] > 0.95
    assert facts["training"]["model_labelled_rows"] == 200
    pq.write_table(data.invent(100, seed=2), "test.parquet")
    report = ["-m", "student.onnx", "--json", "--html", "page.html"]
    assert score("eval", "test.parquet", *report).json["accuracy"] > 0.95


def test_unlabelled_rows_help_and_stay_private(trained, score, data):
    pq.write_table(data.invent(16, seed=3), "few.parquet")
    texts = data.invent(300, seed=1)["text"].to_pylist()
    texts[:5] = [f"{text} card 4111111111111111" for text in texts[:5]]
    pq.write_table(pa.table({"text": texts}), "plain.parquet")
    Path("plain.parquet").chmod(0o600)
    score("train", *WITH_LABELS, "--teacher", trained(), *QUICK)
    manifest = open_model("student.onnx").manifest
    assert (manifest.training["model_labelled_rows"], manifest.validation["rows"]) == (300, 16)
    assert manifest.training["taught_accuracy"] == 1 > manifest.training["untaught_accuracy"]
    words = manifest.tokenizer.streams[0].encoder.words
    assert "card" in words
    assert not any("4111" in word for word in words)
    for name in ("student.onnx", "student.pt"):
        assert stat.S_IMODE(Path(name).stat().st_mode) == 0o600


def test_a_teacher_that_does_harm_is_dropped(trained, data):
    rows = data.invent(100, seed=3)
    pq.write_table(rows.set_column(2, "label", pa.array(["bad", "good"] * 50)), "few.parquet")
    plain = data.invent(300, seed=1)
    manifest = taught(trained(), "few.parquet", plain, text=["text"], label=["label"])
    assert (manifest.training["model_labelled_rows"], manifest.training["rows"]) == (0, 100)
    assert manifest.validation["accuracy"] > 0.9


@pytest.mark.parametrize(
    "values", [{"good": 250.5, "bad": 100.25}, {"good": ["a", "b"], "bad": ["c"]}]
)
def test_the_other_tasks_are_taught(score, data, values):
    rows = data.invent(200)
    labels = pa.array([values[label] for label in rows["label"].to_pylist()])
    pq.write_table(rows.set_column(2, "label", labels), "few.parquet")
    pq.write_table(data.invent(300, seed=1), "plain.parquet")
    score("train", *WITH_LABELS[:3], "--set=search=false", "-o", "teacher.onnx")
    both = taught("teacher.onnx", "few.parquet", "plain.parquet", text=["text"], label=["label"])
    assert both.validation.get("pearson", both.validation.get("micro_f1")) > 0.9
    score("train", "plain.parquet", "--teacher=teacher.onnx", *QUICK)
    texts = data.invent(20, seed=2)["text"].to_pylist()
    expected, found = (
        scorer.load(name).score(texts)["prediction"].to_pylist()
        for name in ("teacher.onnx", "student.onnx")
    )
    if isinstance(expected[0], list):
        assert list(map(sorted, found)) == list(map(sorted, expected))
    else:
        assert np.abs(np.subtract(found, expected)).mean() < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label=label --teacher-rows=5", "--teacher-rows needs a teacher"),
        ("--teacher=T --teacher-rows=0", "must be 1 or more"),
        ("--teacher=T --classes=c.txt", "brings its own classes"),
        ("--classes=c.txt --label=label", "--classes is for text with no labels"),
        ("--teacher=T --label=label", "has nothing to label"),
        ("--teacher=student.onnx", "would replace its teacher"),
        ("--teacher=T --group=id", "--group is for labelled rows"),
        ("--teacher=T --task=regression", "leave out --task"),
        ("--teacher=T --set=base=x", "'base' does nothing"),
        ("--teacher=T --text=id", "The teacher reads 1 text column"),
    ],
)
def test_options_that_would_be_ignored_are_refused(trained, score, data, options, message):
    pq.write_table(data.invent(30), "few.parquet")
    given = options.replace("=T", f"={trained()}").split()
    assert message in score("train", "few.parquet", "--text=text", *given, *QUICK, code=2).err


def test_a_teacher_with_other_labels_is_refused(trained, score, data):
    pq.write_table(data.invent(30, ("good", "meh")), "few.parquet")
    done = score("train", *WITH_LABELS, "--teacher", trained(), *QUICK, code=1)
    assert "are not those of the rows" in done.err


def test_a_teacher_that_has_seen_the_validation_rows_is_reported(trained, data, caplog):
    plain, columns = data.invent(300, seed=1), {"text": "text", "label": "label"}
    seen, fresh = data.invent(60), data.invent(60, seed=7)  # The teacher learnt from seed 0.
    assert taught(trained(), seen, plain, **columns).training["teacher_seen_share"] > 0.8
    assert "figures are too high" in caplog.text

    caplog.clear()
    manifest = taught(trained(), seen, plain, validation=fresh, **columns)
    assert "teacher_seen_share" not in manifest.training
    assert "too high" not in caplog.text


@pytest.mark.parametrize("has_key", [True, False])
def test_plain_text_needs_no_match_among_joined_labels(trained, data, caplog, has_key):
    rows = data.invent(200, seed=4)
    pq.write_table(rows.select(["id", "label"])[:20], "labels.parquet")
    texts = rows.select(["id", "text"])
    plain = texts if has_key else texts.select(["text"])
    with caplog.at_level("INFO", "scorer"):
        taught(trained(), texts, plain, text="text", label="label", join="labels.parquet", on="id")
    assert "labels 180 of the 200 rows" in caplog.text


def test_a_class_that_the_teacher_never_gives_is_reported(trained, data, caplog):
    taught(trained(labels=("good", "bad", "meh")), data.invent(100, seed=1))
    assert "never gives the classes 'meh'" in caplog.text


def test_stripping_markup_does_not_hide_that_a_teacher_may_know_the_rows(trained, data, caplog):
    settings = {"search": False, "markup": "strip"}
    rows, plain = data.invent(60, seed=7), data.invent(100, seed=1)
    taught(trained(), rows, plain, text="text", label="label", settings=settings)
    assert "not known whether the teacher was trained" in caplog.text


def test_a_student_can_be_validated_on_numbers_that_are_all_equal(data, caplog):
    def rated(seed, numbers):
        return {"text": data.invent(len(numbers), seed=seed)["text"].to_pylist(), "label": numbers}

    rows, columns = rated(0, np.linspace(0, 1, 40)), {"text": "text", "label": "label"}
    scorer.fit(rows, "teacher.onnx", settings={"search": False}, **columns)
    plain, validation = data.invent(30, seed=1), rated(2, [0.5] * 10)
    with caplog.at_level("INFO", "scorer"):
        taught("teacher.onnx", rows, plain, validation=validation, **columns)
    assert "Pearson is undefined" in caplog.text


@pytest.mark.parametrize("values", [{"good": "a", "bad": "b"}, {"good": ["a", "b"], "bad": ["c"]}])
def test_a_student_of_very_many_rows_learns_from_decisions(data, values, monkeypatch):
    monkeypatch.setattr(teachers, "MOST_SOFT_SCORES", 100)
    monkeypatch.setattr(teachers, "BLOCK_SCORES", 150)
    rows, plain = data.invent(200), data.invent(300, seed=1)
    rows = rows.set_column(2, "label", [[values[label] for label in rows["label"].to_pylist()]])
    scorer.fit(rows, "teacher.onnx", text="text", label="label", settings={"search": False})
    alone = taught("teacher.onnx", plain)
    assert alone.validation["teacher_agreement"] > 0.95
    assert alone.training["class_rows"][0] == plain["label"].to_pylist().count("good")
    beside = taught("teacher.onnx", rows[:16], plain, text=["text"], label=["label"])
    assert beside.training[f"taught_{'accuracy' if alone.task == 'single' else 'micro_f1'}"] == 1


def test_a_teachers_decisions_are_renumbered_as_the_students_labels():
    teacher = SimpleNamespace(labels=Labels(["c", "a", "b"], "string"))
    task = MultiLabelTraining(Labels(["a", "b", "c"], "string"))
    decisions = task.hardened(np.array([[0.9, 0.8, 0.1], [0.1, 0.1, 0.1], [0.2, 0.1, 0.7]]))
    assert task.targets_of_model(teacher, decisions).tolist() == [[2, 0], [-1, -1], [1, -1]]
