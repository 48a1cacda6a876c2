import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.evaluation import evaluation
from scorer.evaluation.evaluate import evaluate
from scorer.evaluation.metrics import KeyProbabilities
from scorer.evaluation.predictions import predict

CHINESE = "这家酒店的房间很干净而且服务非常好"


@pytest.mark.parametrize("cascade", [False, True])
def test_figures_do_not_depend_on_how_many_probabilities_are_kept(data, monkeypatch, cascade):
    table = data.invent(60, seed=2)
    labels = np.random.default_rng(0).choice(["neg", "pos", "other"], 60)
    pq.write_table(table.set_column(2, "label", [labels]), "in.parquet")
    model = scorer.load(escalate="sentiment" if cascade else None)

    def figures():
        found = evaluate(model, "in.parquet", label="label", below=0.8 if cascade else None)
        for point in found.get("cascade", {}).get("curve", []):
            del point["rows_per_second"]
        return found

    at_once = figures()
    # The last bit of a probability can depend on the size of its batch.
    at_once["calibration_error"] = pytest.approx(at_once["calibration_error"])
    monkeypatch.setattr(evaluation, "BATCH_CELLS", 20)
    monkeypatch.setattr(evaluation, "KEPT_CELLS", 70)
    assert figures() == at_once


def test_memory_does_not_grow_with_rows_times_classes():
    random = np.random.default_rng(0)
    probabilities = random.random((10_000, 200), np.float32)
    truth = random.integers(200, size=10_000)

    def measure(rows):
        kept = KeyProbabilities.of(truth[:rows], probabilities[:rows])
        return kept.figures(kept.curves(200, [probabilities[:rows]]))

    measure(9)  # This loads the kernels.
    tracemalloc.start()
    found = measure(10_000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found["roc_auc"] == pytest.approx(0.5, abs=0.02)
    assert peak < probabilities.nbytes / 3


def test_too_many_unknown_labels_are_refused(score, monkeypatch):
    monkeypatch.setattr("scorer.model.labels.MAX_NAMES", 3)
    Path("in.csv").write_text("text,label\nfine,pos\nfine,a\nfine,b\n")
    assert "2 labels that the model never saw" in score("eval", "in.csv", code=1).err


def test_rows_that_the_model_cannot_read_are_counted_and_wrong(score):
    Path("in.csv").write_text(f"text,label\nwonderful,pos\nawful,neg\n{CHINESE},neg\n")
    figures = score("eval", "in.csv", "--json").json
    assert (figures["unscored"], figures["unreadable"], figures["roc_auc"]) == (1, 1, 1)
    assert figures["accuracy"] == pytest.approx(2 / 3)
    Path("in.csv").write_text(f"text,label\n{CHINESE},neg\n")
    assert "cannot read: 1" in score("eval", "in.csv", "--html", "page.html").out


def test_predict_says_why_it_gives_no_answer(score, sentiment):
    done = score("predict", CHINESE, "--explain", "--json")
    assert (done.json[0]["prediction"], done.json[0]["explanation"]) == (None, [])
    assert "No prediction for 1 of 1 texts" in done.err
    assert predict(sentiment, "wonderful")[0]["prediction"] == "pos"


@pytest.mark.parametrize("source", ["in.csv", "folder"])
def test_the_page_is_as_private_as_the_texts_that_it_quotes(score, source):
    Path("folder/pos").mkdir(parents=True)
    for name in ("in.csv", "folder/pos/a.txt"):
        Path(name).write_text("text,label\nawful,pos\n")
        Path(name).chmod(0o600)
    score("eval", source, "--html", "page.html")
    assert Path("page.html").stat().st_mode & 0o777 == 0o600


def test_a_page_that_cannot_be_written_fails_before_the_data_is_read(score):
    Path("file").touch()
    said = score("eval", "missing.csv", "--html", "file/page.html", code=1).err
    assert "file/page.html cannot be written" in said


def test_a_page_never_replaces_the_data(sentiment):
    Path("in.csv").write_text(content := "text,label\nawful,neg\n")
    with pytest.raises(scorer.ScoreError, match="would replace an input"):
        scorer.evaluate(sentiment, "in.csv", html="./in.csv")
    assert Path("in.csv").read_text() == content


def test_a_dash_is_not_scored_as_a_text_or_made_a_folder(score):
    assert "standard input" in score("predict", "fine", "-", code=2).err
    assert "standard output" in score("embeddings", "sentiment", "-o", "-", code=2).err
