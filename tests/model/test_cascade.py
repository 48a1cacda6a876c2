import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer

BIG = "--recipe=sarcasm-mlp epochs=2 embedding=6 learning_rate=0.05"


@pytest.fixture
def models(trained, data):
    """Two models, and rows of which half have no word that tells their label."""
    Path("fast.onnx").write_bytes(trained().read_bytes())
    Path("big.onnx").write_bytes(trained(BIG).read_bytes())
    rows = data.invent(200, seed=4).to_pydict()
    rows["text"][100:] = [f"the film was {'a ' * row}story" for row in range(99)] + [None]
    pq.write_table(pa.table(rows), "in.parquet")
    return [scorer.load(name).score(rows["text"]).to_pylist() for name in ("fast.onnx", "big.onnx")]


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out.jsonl"])
def test_only_unsure_rows_go_to_the_second_model(models, score, output):
    import pandas

    options = ["-m", "fast.onnx", "--escalate", "big.onnx", "--below", "0.95", "--json"]
    summary = score("run", "in.parquet", "-o", output, *options).json
    read = {"parquet": pandas.read_parquet, "csv": pandas.read_csv}
    frame = read.get(output[4:], lambda path: pandas.read_json(path, lines=True))(output)
    unsure = [row["confidence"] < 0.95 for row in models[0][:-1]]
    expected = [models[second][at] for at, second in enumerate(unsure)]
    assert 0 < summary["escalated"]["rows"] == sum(unsure) < 199
    assert list(frame["answered_by"][:-1]) == ["big.onnx" if u else "fast.onnx" for u in unsure]
    assert list(frame["prediction"][:-1]) == [row["prediction"] for row in expected]
    np.testing.assert_allclose(
        frame["confidence"][:-1], [r["confidence"] for r in expected], 0, 1e-5
    )
    assert frame.iloc[-1][["prediction", "answered_by"]].isna().all()


def test_a_rerun_notices_a_new_threshold_or_second_model(models, trained):
    def scored(**options):
        return scorer.run("in.parquet", model="fast.onnx", **options).files["scored"]

    assert [scored(escalate="big.onnx"), scored(escalate="big.onnx", below=0.9)] == [1, 0]
    assert scored(escalate="big.onnx", below=0.8) == 1
    Path("big.onnx").write_bytes(trained().read_bytes())
    assert [scored(escalate="big.onnx", below=0.8), scored(), scored()] == [1, 1, 0]


@pytest.mark.parametrize(
    "options",
    [{"escalate": "big.onnx", "below": 1}, {"min_confidence": 1}, {"thresholds": {"good": 0}}],
)
def test_drift_is_that_of_the_first_models_own_predictions(models, options):
    plain = scorer.run("in.parquet", "plain.csv", model="fast.onnx")
    changed = scorer.run("in.parquet", "out.csv", model="fast.onnx", **options)
    assert changed.classes != plain.classes
    assert changed.drift == plain.drift
    assert scorer.run("in.parquet", "out.csv", model="fast.onnx", **options).files["skipped"] == 1


def test_a_cascade_resumes_with_its_answers(models, monkeypatch):
    model = scorer.load("fast.onnx", threads=1, escalate="big.onnx", below=0.95)
    monkeypatch.setattr(scorer.Model, "batch_bytes", 1000)
    scorer.run("in.parquet", "whole.csv", model=pickle.loads(pickle.dumps(model)))
    calls, real = iter(range(8)), model.member.answer

    def failing(*arguments):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(model.member, "answer", failing)
    with pytest.raises(KeyboardInterrupt):
        scorer.run("in.parquet", "out.csv", model=model)
    summary = scorer.run(
        "in.parquet", "out.csv", model="fast.onnx", escalate="big.onnx", below=0.95
    )
    assert summary.resumed_rows > 50
    assert Path("out.csv").read_text() == Path("whole.csv").read_text()


def test_the_api_takes_loaded_models_and_a_new_threshold(models):
    model = scorer.load("fast.onnx", escalate=scorer.load("big.onnx"), below=0)
    assert scorer.run("in.parquet", model=model).escalated["rows"] == 0
    assert scorer.run("in.parquet", model=model, below=1).escalated["rows"] == 199


def test_labels_match_by_name_and_not_by_position(score, data):
    table = data.invent(200)
    for name, labels in (("fast", ["a", "B"]), ("big", ["A", "b"])):
        pq.write_table(table.set_column(2, "label", pa.array(labels * 100)), "train.parquet")
        score("train", "train.parquet", "--text=text", "--label=label", "-o", f"{name}.onnx")
    model = scorer.load("fast.onnx", escalate="big.onnx", below=1)
    assert (model.labels, model.member.second.manifest.labels.values) == (["B", "a"], ["A", "b"])
    [row] = model.score(["great and superb"]).to_pylist()
    assert (row["prediction"], row["answered_by"]) == ("a", "big.onnx")


def test_models_that_do_not_fit_together_are_refused(models, score, trained):
    run = "run", "in.parquet", "-m", "fast.onnx"
    assert "same labels" in score(*run, "--escalate", "sentiment", code=1).err
    assert "add --escalate" in score(*run, "--below", "0.5", code=2).err
    assert "from 0 to 1" in score(*run, "--escalate", "big.onnx", "--below", "90", code=2).err


def test_eval_shows_the_trade_and_recommends_a_threshold(models, score):
    def evaluated(*options):
        return score("eval", "in.parquet", "--json", *options).json

    cascade = "-m", "fast.onnx", "--escalate", "big.onnx"
    found = evaluated(*cascade, "--html", "page.html")
    curve, recommended = found["cascade"]["curve"], found["cascade"]["recommended"]
    assert curve[0]["accuracy"] == evaluated("-m", "fast.onnx")["accuracy"]
    assert curve[-1]["accuracy"] == evaluated("-m", "big.onnx")["accuracy"]
    assert (curve[0]["escalated"], curve[-1]["escalated"]) == (0, 199 / 200)
    assert found["accuracy"] >= curve[-1]["accuracy"] - 0.0025
    assert all(p["accuracy"] < found["accuracy"] for p in curve if p["below"] < recommended)
    assert "<h2>Cascade" in Path("page.html").read_text()
    chosen = evaluated(*cascade, "--below", "0.97")
    point = next(p for p in chosen["cascade"]["curve"] if p["below"] == 0.97)
    assert chosen["accuracy"] == point["accuracy"]
    assert "Recommended: --below" in score("eval", "in.parquet", *cascade).out


def test_a_text_that_only_the_second_model_finds_blank_counts_as_blank(trained):
    pq.write_table(pa.table({"text": ["great", "<br>", "<p></p>", None]}), "in.parquet")
    cascade = {"model": trained(), "escalate": trained("markup=strip"), "below": 1}
    summary = scorer.run("in.parquet", **cascade)
    assert summary.unscored == {"blank": 3, "unmatched": 0, "unreadable": 0, "abstained": 0}
    with pytest.raises(scorer.ScoreError, match=r"75\.00% of rows are unscored"):
        scorer.run("in.parquet", "gated.parquet", max_unscored=0.5, **cascade)
