import os
import pty
import re
import subprocess
import sys
import termios
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer


def test_run_names_its_model_and_device_and_writes_beside_the_input(score, data):
    pq.write_table(data.invent(10), "in.parquet")
    done = score("run", "in.parquet")
    assert "10 rows" in done.out
    assert "with model sentiment on cpu" in done.out
    assert done.err == ""
    assert pq.read_table("in.scored.parquet").column_names[-2:] == ["prediction", "confidence"]


def test_a_terminal_gets_a_progress_bar(data):
    pq.write_table(data.invent(10), "in.parquet")
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([sys.executable, "-m", "scorer", "run", "in.parquet"], stderr=theirs, check=True)
    assert b"Scoring:" in os.read(ours, 9999)


def test_the_model_comes_from_the_option_then_the_environment(score, trained, monkeypatch):
    monkeypatch.setenv("SCORE_MODEL", str(trained()))
    assert score("predict", "superb", "--json").json[0]["prediction"] == "good"
    assert score("predict", "superb", "-m", "sentiment", "--json").json[0]["prediction"] == "pos"
    monkeypatch.setenv("SCORE_MODEL", "")
    assert "SCORE_MODEL" in score("predict", "superb", code=1).err


def test_a_trained_model_never_guesses_its_column(score, trained):
    pq.write_table(pa.table({"id": [1], "body": ["superb"]}), "in.parquet")
    assert "'id', 'body' with --text" in score("run", "in.parquet", "-m", trained(), code=1).err
    score("run", "in.parquet", "-m", trained(), "--text", "body")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["missing.csv"], 1, "no file or folder missing.csv"),
        (["in.csv", "-o", "in.csv"], 1, "would replace the input"),
        (["in.csv", "-o", "link.csv", "--overwrite"], 1, "would replace the input"),
        (["in.csv", "-o", "out.doc"], 2, "does not tell its format"),
        (["in.csv", "-o", "in.csv/out.csv"], 1, "in.csv"),
        (["in.csv", "-m", "missing.onnx"], 1, "no model file"),
        (["in.csv", "--keep", "nope"], 1, "with --keep"),
        (["in.csv", "--threads", "0"], 2, "--threads"),
        (["in.csv", "--threshold", "pos"], 2, "LABEL=P"),
        (["in.csv", "--threshold", "pos=2"], 2, "from 0 to 1"),
        (["in.csv", "--threshold", "spam=0.2"], 1, "'neg', 'pos'"),
        (["in.csv", "--text", "id", "--text", "text"], 2, "1 text column"),
        (["in.csv", "--encoding", "klingon"], 2, "no encoding"),
    ],
)
def test_a_mistake_gets_a_message_and_spares_the_input(score, arguments, code, message):
    Path("in.csv").write_text("id,text\n1,fine\n")
    Path("link.csv").symlink_to("in.csv")
    assert message in score("run", *arguments, code=code).err
    assert Path("in.csv").read_text() == "id,text\n1,fine\n"


def test_predict_gives_a_row_for_each_text_or_pair(score, trained):
    lines = score("predict", "wonderful", "", "awful\x1b[2J").out.splitlines()
    assert [line.split()[0] for line in lines] == ["prediction", "pos", "-", "neg"]
    assert lines[3].endswith("awful\\x1b[2J")
    model = trained(pairs=True)
    rows = score("predict", "aa bb cc", "aa bb cc dd", "aa bb", "ee ff", "-m", model, "--json").json
    assert [row["prediction"] for row in rows] == ["same", "unrelated"]
    assert "even number" in score("predict", "aa", "-m", model, code=2).err


def test_info_describes_the_model(score, trained):
    facts = score("info", trained(), "--json").json
    assert (facts["labels"], facts["text_columns"]) == (["bad", "good"], ["text"])
    assert facts["training"]["class_rows"] == [150, 150]
    assert "'neg', 'pos'" in score("info").out


def test_info_does_not_round_a_small_setting_to_zero(score, trained):
    lines = score("info", trained("l2=2e-5")).out.splitlines()
    assert ["recipe.l2", "2e-05"] in map(str.split, lines)


def test_eval_counts_unscored_rows_as_wrong_and_matches_labels_however_typed(score, trained):
    rows = ["superb, Good", "awful,BAD", "awful,good", ",bad", "superb,", "superb,odd"]
    Path("in.csv").write_text("\n".join(["text,label", *rows]))
    figures = score("eval", "in.csv", "-m", trained(), "--json").json
    assert (figures["rows"], figures["accuracy"], figures["unscored"]) == (5, 0.4, 1)
    assert (figures["unlabelled"], figures["unknown_labels"]) == (1, ["odd"])
    assert figures["confusion_matrix"] == [[1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert figures["macro_f1"] == pytest.approx(1 / 3)
    assert "counted as wrong: 1" in score("eval", "in.csv", "-m", trained()).out
    assert "are not the model's" in score("eval", "in.csv", code=1).err


def test_the_built_in_model_knows_other_names_for_its_labels(score):
    Path("in.csv").write_text("review,stars\nwonderful,1.0\nawful,0\n")
    assert score("eval", "in.csv", "--label", "stars", "--json").json["accuracy"] == 1
    Path("in.csv").write_text("review,stars\nwonderful,2\nawful,1\n")
    assert "are not the model's" in score("eval", "in.csv", "--label", "stars", code=1).err


def test_eval_joins_and_adds_the_fnc_score(score, trained, data):
    for table, name in zip(data.pairs(80, seed=1), ("in.parquet", "bodies.parquet"), strict=True):
        pq.write_table(table, name)
    options = ["--join", "bodies.parquet", "--on", "key", "--metric", "fnc", "--json"]
    assert score("eval", "in.parquet", "-m", trained(pairs=True), *options).json["fnc_score"] == 100


def test_info_takes_any_label_and_gives_an_interval_the_figure_s_decimals(score, data):
    rows = data.invent(60).to_pydict()
    rows["label"] = [["intervals"] if label == "good" else [] for label in rows["label"]]
    rows["label"][1::4] = [["other"]] * 15
    scorer.fit(rows, "tags.onnx", text="text", label="label", settings={"search": False})
    shown = score("info", "tags.onnx").out
    assert "thresholds.intervals" in shown
    assert re.search(r"micro_f1 +\d\.\d{4} \(95% interval \d\.\d{4} to \d\.\d{4}\)", shown)
