import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import scorer
from scorer.model.scorers import Scorer

THREE = ("good", "bad", "meh")
BOTH = ("run", "in.parquet", "-o", "out.parquet", "-m", "two.onnx", "-m", "tone=three.onnx")


@pytest.fixture(autouse=True)
def models(in_scratch_folder, trained, data):
    shutil.copy(trained(), "two.onnx")
    shutil.copy(trained(labels=THREE), "three.onnx")
    pq.write_table(data.invent(300, THREE, seed=3), "in.parquet")


def alone(model, **options):
    summary = scorer.run("in.parquet", "alone.parquet", model=model, keep=[], **options)
    return summary, pq.read_table("alone.parquet").to_pydict()


def test_one_pass_equals_separate_runs(score):
    options = "--top=2", "--threshold=meh=0.9", "--threshold=two:good=0.99", "--json"
    summary = score(*BOTH, *options).json
    table = pq.read_table("out.parquet")
    expected = pq.read_table("in.parquet").to_pydict()
    for name, path, thresholds in (
        ("two", "two.onnx", {"good": 0.99}),
        ("tone", "three.onnx", {"meh": 0.9}),
    ):
        own, columns = alone(path, top=2, thresholds=thresholds)
        expected |= {f"{name}_{column}": values for column, values in columns.items()}
        assert summary["models"][name] == {key: vars(own)[key] for key in summary["models"][name]}
        made_by = json.loads(table.schema.metadata[b"score.model"])["models"][name]
        assert made_by == {"name": path, "sha256": own.model_sha256}
    assert list(table.to_pydict().items()) == list(expected.items())


def test_each_model_reads_its_own_columns(trained, data):
    pairs, bodies = data.pairs(40)
    pq.write_table(pairs.append_column("text", data.invent(40)["text"]), "in.parquet")
    pq.write_table(bodies, "bodies.parquet")
    models, join = {"a": "two.onnx", "b": trained(pairs=True)}, {"join": "bodies.parquet"}
    summary = scorer.run("in.parquet", "out.parquet", model=models, on="key", **join)
    assert summary.text_columns == ["text", "first", "second"]
    for name, model in models.items():
        _, columns = alone(model, on="key", **join)
        found = pq.read_table("out.parquet")[f"{name}_confidence"]
        assert found.to_pylist() == columns["confidence"]


def test_a_rerun_notices_any_model_or_name(score):
    assert "[tone] Predictions:" in score(*BOTH).out
    assert score(*BOTH, "--json").json["device"] is None
    assert score(*BOTH[:-1], "three.onnx", "--json").json["files"]["scored"] == 1
    shutil.copy("two.onnx", "three.onnx")
    assert score(*BOTH[:-1], "three.onnx", "--json").json["files"]["scored"] == 1


def test_a_run_resumes_with_every_models_results(monkeypatch):
    monkeypatch.setattr(scorer.Model, "batch_bytes", 1000)
    options = {"model": ["two.onnx", scorer.load("three.onnx")], "top": 2, "probabilities": True}
    whole = scorer.run("in.parquet", "whole.csv", **options)
    calls, real = iter(range(3)), Scorer.score_batch

    def failing(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Scorer, "score_batch", failing)
        scorer.run("in.parquet", "out.csv", threads=1, **options)
    summary = scorer.run("in.parquet", "out.csv", **options)
    assert 0 < summary.resumed_rows < 300
    assert summary.models == whole.models
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()


def test_a_gate_judges_every_model_also_from_its_receipt(score, data):
    pq.write_table(data.invent(2000, seed=3), "in.parquet")  # No row is "meh".
    assert "for model 'tone', class mix" in score(*BOTH, "--max-drift=0.2", code=3).err
    score(*BOTH)
    assert "published before, but for model 'tone'" in score(*BOTH, "--max-drift=0.2", code=3).err


@pytest.mark.parametrize(
    ("option", "code", "said"),
    [
        ("--threshold=good=0.5", 2, "as in 'two:good'"),
        ("--threshold=other=0.5", 1, "which no model has"),
        ("--threshold=two:meh=0.5", 1, "Model 'two': --threshold names the label 'meh'"),
        ("--text=nothing", 1, "Model 'two': in.parquet has no column 'nothing'"),
        ("--top=3", 2, "Model 'two': --top asks for 3"),
        ("--model=TONE=two.onnx", 2, "Two models are called 'TONE'"),
        ("--escalate=two.onnx", 2, "go with one model"),
    ],
)
def test_an_option_that_fits_no_one_model_is_refused(score, option, code, said):
    assert said in score(*BOTH, option, code=code).err


def test_a_threshold_may_name_a_lone_model_as_a_condition_may():
    plain = alone("three.onnx", thresholds={"meh": 0.0})[1]
    assert set(plain["prediction"]) == {"meh"}
    assert alone("three.onnx", thresholds={"three:meh": 0.0}, where="three:meh>=0")[1] == plain


def test_the_summary_of_many_classes_lists_only_those_that_were_predicted():
    summary, _ = alone("two.onnx")
    many = replace(summary, classes=dict(zip("abcdefgh", [0, 1, 0, 9, 0, 0, 0, 0], strict=True)))
    assert "\nPredictions: d 9, b 1\n" in str(many)


def test_only_a_run_takes_several_models():
    with pytest.raises(scorer.ScoreError, match="takes several models"):
        scorer.load(["two.onnx", "three.onnx"])


@pytest.mark.parametrize(("model", "column"), [("v=1.onnx", ""), ("v=two.onnx", "v_")])
def test_an_equals_sign_names_a_model_unless_a_file_has_it(model, column):
    shutil.copy("two.onnx", "v=1.onnx")
    assert list(alone(model)[1]) == [f"{column}prediction", f"{column}confidence"]
