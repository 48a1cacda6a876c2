import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scorer
from scorer.cli import main
from scorer.export import tracing
from scorer.text.inputs import Inputs
from scorer.train.checkpoint import load_checkpoint
from scorer.train.recipes.recipe import shipped_recipes

LAYERS = "epochs=2 embedding=6 learning_rate=0.05"
TINY = f"{LAYERS} hidden=4 attention_size=6 heads=2"
SEQUENCE = f"model=sequence {TINY}"
VECTORS = Path(__file__).with_name("vectors.txt")
CNN = f"--recipe=cnn --vectors={VECTORS} {LAYERS} filters=4 search=false refit=false"
THREE = ("good", "bad", "meh")
MODELS = {
    "default": {},
    "linear, three classes": {"labels": THREE},
    "word counts": {"options": "count_power=0.7 lead_words=3 concentration=true"},
    "counts, three classes": {"options": "count_power=0.7 norm=plain", "labels": THREE},
    "shared columns": {"options": "search=false columns=shared norm=plain", "pairs": True},
    "pair": {"pairs": True},
    "sarcasm-mlp": {"options": f"--recipe=sarcasm-mlp {LAYERS}"},
    "reviews-rnn": {"options": f"--recipe=reviews-rnn {TINY}"},
    "imdb-lstm": {"options": f"--recipe=imdb-lstm {TINY}"},
    "imdb-attention": {"options": f"--recipe=imdb-attention {TINY}"},
    "fnc-bilstm": {"options": f"--recipe=fnc-bilstm {TINY} attention=self", "pairs": True},
    "rnn both ways": {"options": f"{SEQUENCE} cell=rnn bidirectional=true pooling=last+attention"},
    "both attentions": {"options": f"{SEQUENCE} attention=both pooling=mean+max", "labels": THREE},
    "ensemble": {"options": f"{SEQUENCE} cell=none attention=multihead ensemble=3 unknown=drop"},
    "cnn": {"options": CNN},
    "deep cnn": {
        "options": f"{CNN} layers=3 kernel_size=2 tune_vectors=true ensemble=2 min_count=1",
        "pairs": True,
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_onnx_equals_pytorch_whatever_the_batch(trained, data, name):
    path = trained(**MODELS[name])
    model, (manifest, classifier) = scorer.load(path), load_checkpoint(path.with_suffix(".pt"))
    texts = data.invent(37, seed=9)["text"].to_pylist()
    texts += ["zzqq", "?!", "great", " ".join(texts), "awful " * 700]
    columns = [pa.array(texts), pa.array([None, *texts[:5] * 8, texts[-1]])][
        : len(manifest.columns)
    ]
    together = model.scores(columns, 2).probabilities
    expected = classifier.probabilities(Inputs(manifest.tokenizer, columns))
    alone = [model.scores([c[at : at + 1] for c in columns]).probabilities[0] for at in range(42)]
    np.testing.assert_allclose(together, expected, atol=1e-5, rtol=0)
    np.testing.assert_allclose(together, alone, atol=1e-5, rtol=0)
    assert together.std(0).min() > 1e-4
    assert str(data.root).encode() not in model.file.content


HALVED = ["imdb-attention", "fnc-bilstm", "both attentions", "ensemble"]


def halved(path):
    output = path.with_name("fp16.onnx")
    if not output.exists():
        command = ["export", str(path.with_suffix(".pt")), "-o", str(output), "--precision=fp16"]
        assert main(command) == 0
    return output


@pytest.mark.parametrize("name", HALVED)
def test_a_sequence_model_keeps_its_results_in_fp16(trained, data, name):
    path = trained(**MODELS[name])
    models = scorer.load(path), scorer.load(halved(path))
    columns = [data.invent(30)["text"].chunk(0)] * len(models[0].manifest.columns)
    np.testing.assert_allclose(
        *(model.scores(columns).probabilities for model in models), atol=0.01
    )


def test_every_graph_stays_on_cuda(trained, cuda_placement):
    assert set(shipped_recipes()) <= {*MODELS, "transformer", "encoder"}
    paths = [trained(**settings) for settings in MODELS.values()]
    paths += [halved(trained(**MODELS[name])) for name in HALVED]
    done = subprocess.run([*cuda_placement, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_ensemble_averages_members_that_differ(trained):
    path = trained(**MODELS["ensemble"])
    manifest, classifier = load_checkpoint(path.with_suffix(".pt"))
    inputs = Inputs(manifest.tokenizer, [pa.array(["the film"])])
    each = np.array([member.scores(inputs).softmax(1)[0] for member in classifier.networks])
    assert len(set(each[:, 0])) == 3
    np.testing.assert_allclose(classifier.scores(inputs).softmax(1)[0], each.mean(0), atol=1e-6)


@pytest.mark.parametrize("name", ["default", "imdb-lstm", "cnn"])
def test_a_checkpoint_exports_the_same_model_again(trained, score, data, name):
    path = trained(**MODELS[name])
    pq.write_table(data.invent(20), "sample.parquet")
    score("export", path.with_suffix(".pt"), "-o", "again.onnx", "--sample", "sample.parquet")
    assert Path("again.onnx").read_bytes() == path.read_bytes()


def test_export_fails_on_a_mismatch(trained, score, monkeypatch):
    checkpoint, real = trained().with_suffix(".pt"), tracing.trace

    def wrong(classifier, example):
        graph = real(classifier, example)
        classifier.inverse_temperature /= 2
        return graph

    monkeypatch.setattr(tracing, "trace", wrong)
    assert "differs from the original" in score("export", checkpoint, "-o", "a.onnx", code=1).err
    assert not Path("a.onnx").exists()


def test_a_damaged_checkpoint_gets_a_clear_error(trained, score):
    content = trained().with_suffix(".pt").read_bytes()
    for bad in (b"", content[:-99], content[:-9000] + b"junk" + content[-8996:]):
        Path("bad.pt").write_bytes(bad)
        assert "damaged" in score("export", "bad.pt", "-o", "a.onnx", code=1).err
