from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import scorer
from scorer.evaluation.metrics import KeyProbabilities
from scorer.evaluation.report import charts

NEURAL = "model=sequence cell=none embedding=8 stem=true epochs=25 learning_rate=0.02"
MARKUP = '</td><script>alert(1)</script><img src=x onerror="a()"> awful & hated'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], set()
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("options", ["", NEURAL])
def test_the_page_has_every_part_and_keeps_text_as_text(score, trained, data, options):
    table = data.invent(60, seed=3).drop_columns("id")
    odd = pa.table({"text": [MARKUP, "superb", None], "label": ["good", "<b>new</b>", "bad"]})
    pq.write_table(pa.concat_tables([table, odd]), "in.parquet")
    score("eval", "in.parquet", "-m", trained(options), "--html", "report.html")
    page = Page("report.html")
    titles = {"Confusion matrix", "ROC", "Precision and recall", "Calibration", "Training: loss"}
    assert {*titles, "Lengths of text", MARKUP, "<b>new</b>"} <= set(page.texts)
    assert any(text.startswith("cut at") for text in page.texts)
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert ".html" in score("eval", "in.parquet", "--html", "in.parquet", code=2).err


@pytest.mark.parametrize("options", ["", NEURAL])
def test_explain_finds_the_word_that_decided(score, trained, options):
    arguments = ["predict", "The film isn’t AWFUL, this café was awful", "--explain"]
    [row] = score(*arguments, "-m", trained(options), "--json").json
    words = [item["word"] for item in row["explanation"]]
    assert (row["prediction"], words[0], row["explanation"][0]["effect"] > 0) == (
        "bad",
        "AWFUL",
        True,
    )
    assert sorted(words[1:]) == sorted(["The", "film", "isn’t", ",", "this", "café", "was"])
    assert "log odds of bad" in score(*arguments, "-m", trained(options)).out


def test_explain_names_the_side_of_a_pair(score, trained):
    model = trained(pairs=True)
    [row] = score("predict", "aa bb", "aa bb cc", "-m", model, "--explain", "--json").json
    assert {(item["word"], item["column"]) for item in row["explanation"]} == {
        *(("aa", "first"), ("bb", "first")),
        *(("aa", "second"), ("bb", "second"), ("cc", "second")),
    }


def test_embeddings_are_the_trained_rows_with_their_words(score, trained):
    model = trained(NEURAL)
    score("embeddings", model, "-o", "out")
    words, vectors = Path("out/meta.tsv").read_text().splitlines(), np.loadtxt("out/vecs.tsv")
    weights = torch.load(model.with_suffix(".pt"))["weights"]
    table = weights["members.0.sides.0.reader.embedding.weight"]
    np.testing.assert_allclose(vectors, table[1:-1], rtol=1e-5)
    assert (len(words), "café" in words) == (len(vectors), True)

    lines = score("embeddings", model, "--word", "Hating").out.splitlines()
    word, *numbers = lines[0].split()
    assert (word, list(map(float, numbers))) == ("hate", vectors[words.index("hate")].tolist())
    assert lines[3].split()[0] in ("aw", "dread", "bore", "terribl", "broken")
    assert "vocabulary" in score("embeddings", model, "--word", "zzqq", code=1).err
    assert "no word vectors" in score("embeddings", "sentiment", code=1).err


def test_embeddings_are_as_private_as_the_model(score, trained):
    Path("model.onnx").write_bytes(trained(NEURAL).read_bytes())
    Path("model.onnx").chmod(0o600)
    score("embeddings", "model.onnx")
    assert {Path(name).stat().st_mode & 0o777 for name in ("vecs.tsv", "meta.tsv")} == {0o600}


def test_an_explanation_is_the_same_in_small_batches(monkeypatch):
    def effects():
        [row] = scorer.predict("sentiment", "A warm film, but far too long", explain=True)
        return {item["word"]: item["effect"] for item in row["explanation"]}

    at_once = effects()
    monkeypatch.setattr("scorer.evaluation.explanation.BATCH_CHARACTERS", 60)
    assert len(at_once) == 8
    assert effects() == pytest.approx(at_once, abs=1e-4)


def test_the_curve_of_many_classes_has_the_area_that_is_reported(monkeypatch):
    random = np.random.default_rng(0)
    truth = random.integers(9, size=500)
    probabilities = random.dirichlet(np.ones(9), 500) + 0.1 * np.eye(9)[truth]
    kept = KeyProbabilities.of(truth, probabilities)
    curves = kept.curves(9, [probabilities])
    monkeypatch.setattr(charts, "plot", lambda title, axes, series: series[0])
    drawn = charts.class_curves(list("abcdefghi"), curves)
    figures = kept.figures(curves)
    areas = [np.trapezoid(series.y, series.x) for series in drawn]
    assert areas == pytest.approx([figures["roc_auc"], figures["pr_auc"]], abs=0.003)


def test_the_chart_of_lengths_leaves_out_markup_that_the_model_strips():
    manifest = scorer.load().manifest
    stripping = replace(manifest, tokenizer=replace(manifest.tokenizer, markup="strip"))
    plain, tagged = pa.array(["a good film"]), pa.array(["<p title='very bad'>a good film</p>"])
    assert charts.model_charts([tagged], stripping) == charts.model_charts([plain], stripping)
