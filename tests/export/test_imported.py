import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import scorer
from scorer.cli import main
from scorer.export.imported import import_classifier
from scorer.export.int8 import rounded_weights
from scorer.model.sessions import Session
from scorer.text.inputs import Inputs
from scorer.train.networks.pretrained import Pretrained

FAMILIES = ["bert", "distilbert", "roberta", "xlm-roberta"]
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@pytest.fixture(scope="session")
def imported(pretrained, data):
    @cache
    def export(family="bert", precision="fp32"):
        folder = pretrained(family)
        pq.write_table(data.invent(100), folder / "sample.parquet")
        options = ["--precision", precision, "--sample", folder / "sample.parquet"]
        options += ["-o", folder / "model.onnx"]
        if precision != "fp32":
            options.append("--min-agreement=0.9")
        with pytest.MonkeyPatch.context() as patched:
            if family == "distilbert":  # This covers a model whose heads run in groups.
                patched.setattr("scorer.train.networks.transformer.MAX_SCORES", 2 * 40**2)
            assert main(["export", *map(str, [folder, *options])]) == 0
        return folder / "model.onnx"

    return export


def awkward_texts(data):
    texts = data.invent(20, seed=3)["text"].to_pylist()
    return [*texts, "Z\u00f6e \u623f \U0001f44d", "a <pad> [PAD] </s> b", " ".join(texts * 3)]


@torch.no_grad()
def original(name, *columns, max_length=40):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(
        *columns, truncation=True, max_length=max_length, padding=True, return_tensors="pt"
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return model(**batch).logits.softmax(1).numpy()


def probabilities(model, rows):
    table = model.score(rows, probabilities=True)
    return np.stack([table[f"prob_{label}"] for label in model.labels], 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_import_equals_the_original_on_texts_and_pairs(imported, data, family):
    path, texts = imported(family), awkward_texts(data)
    model, others = scorer.load(path), [texts[-1], "", *texts[2:]]
    assert model.labels == ["good", "bad"]
    found = probabilities(model, texts)
    np.testing.assert_allclose(found, original(path.parent, texts), atol=1e-5)
    assert found.std(0).min() > 0.005
    pairs = list(zip(texts, others, strict=True))
    np.testing.assert_allclose(
        probabilities(model, pairs), original(path.parent, texts, others), atol=1e-5
    )
    assert str(path.parent).encode() not in model.file.content


@pytest.mark.parametrize(("family", "side"), [("bert", "right"), ("roberta", "left")])
def test_pairs_are_cut_as_transformers_cuts_them(pretrained, family, side):
    folder = pretrained(family)
    transformers.AutoTokenizer.from_pretrained(folder, truncation_side=side).save_pretrained(folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | {
        "truncation_side": side
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    theirs, ours = Pretrained(str(folder)).load_tokenizer(2, 11 + (family == "bert"))
    text = st.lists(st.sampled_from(["the", "film", "awful", "zq"]), max_size=14).map(" ".join)

    @given(text, text)
    def check(first, second):
        expected = theirs([first], [second], truncation=True, max_length=ours.streams[0].max_length)
        inputs = Inputs(ours, [pa.array([first]), pa.array([second])])
        feed = inputs.feed(np.arange(1))
        assert feed["ids_0"].tolist() == expected["input_ids"]
        assert feed.get("types_0", np.array(None)).tolist() == expected.get("token_type_ids")
        assert inputs.cut[0] == (theirs([first], [second])["input_ids"] != expected["input_ids"])

    check()


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_special_tokens_in_a_text_are_split_if_the_tokenizer_says_so(pretrained, family):
    folder, text = pretrained(family), "a [SEP] film </s> <mask>"
    whole = transformers.AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    settings = folder / "tokenizer_config.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"split_special_tokens": True})
    )
    theirs, ours = Pretrained(str(folder)).load_tokenizer(1)
    [ids] = Inputs(ours, [pa.array([text])]).feed(np.arange(1))["ids_0"].tolist()
    assert ids == theirs(text, truncation=True, max_length=40)["input_ids"] != whole


def test_a_real_model_imports_and_scores_without_torch(score, data, program):
    score("export", SST2, "-o", "sst2.onnx")
    texts = ["A wonderful film.", "Dull, slow and far too long.", "It was fine. " * 300, " "]
    pq.write_table(pa.table({"review": texts}), "in.parquet")
    blocked = "import sys; sys.modules.update(torch=None, transformers=None, onnx=None)"
    script = (
        f"{blocked}; import scorer; scorer.run('in.parquet', model='sst2.onnx', probabilities=True)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    table = pq.read_table("in.scored.parquet")
    assert table["prediction"].to_pylist() == ["POSITIVE", "NEGATIVE", "POSITIVE", None]
    expected = original(SST2, texts[:3], max_length=512)[:, 1]
    np.testing.assert_allclose(table["prob_POSITIVE"].to_pylist()[:3], expected, atol=1e-4)


def test_every_command_takes_an_imported_model(imported, score, data):
    path, table = imported(), data.invent(30)
    numbered = table.set_column(2, "label", pa.array([0, 1] * 15))
    pq.write_table(table.append_column("other", table["text"]), "names.parquet")
    pq.write_table(numbered, "numbers.parquet")
    by_name = score("eval", "names.parquet", "-m", path, "--json", "--html", "page.html").json
    assert score("eval", "numbers.parquet", "-m", path, "--json").json == by_name
    summary = score(
        "run", "names.parquet", "-m", path, "--text=text", "--text=other", "--json"
    ).json
    assert (summary["scored"], summary["drift"]) == (30, {})
    assert (
        "no training data"
        in score("run", "names.parquet", "-m", path, "--max-drift=0.1", code=2).err
    )
    assert score("predict", "great", "-m", path, "--explain", "--json").json[0]["explanation"]
    assert score("info", path, "--json").json["architecture"]["layers"] == 2
    assert "no word vectors" in score("embeddings", path, "--word=a", code=1).err


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (["bad=neg", "good=pos"], ["pos", "neg"]),
        (["bad=neg"], ["good", "neg"]),
        (["<=50K", ">50K"], ["<=50K", ">50K"]),
    ],
)
def test_labels_are_renamed_by_their_old_names_or_in_order(pretrained, given, names):
    checkpoint, _ = import_classifier(str(pretrained()), (), given)
    assert checkpoint.manifest.labels.names == names


def test_an_import_can_name_its_columns_and_labels(pretrained, score):
    folder = pretrained(num_hidden_layers=1)
    assert "2 labels" in score("export", folder, "-o", "a.onnx", "--labels=x,X", code=2).err
    score("export", folder, "-o", "a.onnx", "--labels=1,0", "--text=claim", "--text=source")
    [row] = score(
        "predict", "the film", "was great", "-m", "a.onnx", "--probabilities", "--json"
    ).json
    assert row["prediction"] in (0, 1)
    assert score("bench", "-m", "a.onnx", "--seconds=0.01", "--batch-sizes=2", "--json").json[
        "devices"
    ]
    assert row["prob_1"] == pytest.approx(
        original(folder, ["the film"], ["was great"])[0, 0], abs=1e-5
    )


def test_an_import_with_a_named_column_takes_no_other(pretrained, score):
    folder = pretrained(num_hidden_layers=1, return_dict=False, id2label={1: "one", 2: "two"})
    assert "--labels" in score("export", folder, "-o", "a.onnx", code=2).err
    score("export", folder, "-o", "a.onnx", "--text=headline", "--labels=one,two")
    Path("in.csv").write_text("id,url\n1,example.org\n")
    assert "no column 'headline'" in score("run", "in.csv", "-m", "a.onnx", code=1).err


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"problem_type": "regression"}, "regression with 2 outputs"),
        ({"kind": "AutoModel"}, "no trained classification head"),
        ({"kind": "AutoModelForTokenClassification"}, "no trained classification head"),
        ({"position_embedding_type": "relative_key"}, "relative positions"),
    ],
)
def test_a_model_that_cannot_be_represented_is_refused(pretrained, score, settings, reason):
    assert reason in score("export", pretrained(**settings), "-o", "a.onnx", code=1).err
    assert not Path("a.onnx").exists()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"auto_map": {"AutoConfig": "own.Config"}}, "own code"),
        ({"model_type": "gpt2"}, "its type is 'gpt2'"),
        ({"vocab_size": 20_000_000}, "over ONNX's limit"),
        ({"architectures": None}, "no trained classification head"),
        ({"architectures": ["BertForMultiLabelSequenceClassification"]}, "no trained class"),
        ({"architectures": ["BertForSequenceRegression"]}, "is a regression"),
        ({"architectures": ["TaggerForSequenceClassification"]}, "may be multi-label"),
        ({"intermediate_size": 8}, "do not have the sizes"),
        ({"num_hidden_layers": 3}, "lacks the weights"),
    ],
)
def test_a_configuration_is_not_taken_on_trust(pretrained, score, changes, reason):
    folder = pretrained(kind="AutoModel")
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["BertForSequenceClassification"]} | changes
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("open('ran', 'w')")
    assert reason in score("export", folder, "-o", "a.onnx", code=1).err
    assert not Path("ran").exists()


@pytest.mark.parametrize("lost", ["config.json", "model.safetensors", "tokenizer*"])
def test_an_incomplete_folder_gets_a_clear_error(pretrained, score, lost):
    folder = pretrained()
    for path in folder.glob(lost):
        path.unlink()
    assert score("export", folder, "-o", "a.onnx", code=1).err.count("\n") == 1


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_lower_precision_is_close_and_ignores_neighbours(imported, data, precision):
    model, texts = scorer.load(imported("bert", precision), "cpu"), awkward_texts(data)
    together = probabilities(model, texts * 3)[: len(texts)]
    alone = np.concatenate([probabilities(model, [text]) for text in texts])
    np.testing.assert_allclose(together, alone, atol=1e-6, rtol=0)
    np.testing.assert_allclose(together.sum(1), 1, atol=1e-6)
    assert 1e-6 < abs(together - probabilities(scorer.load(imported()), texts)).max() < 0.05
    assert model.manifest.agreement["rows"] == 100


def test_an_int8_graph_also_takes_padded_rows(imported, data):
    path = imported("bert", "int8")
    model = scorer.load(path, "cpu")
    texts = awkward_texts(data)
    feed = Inputs(model.manifest.tokenizer, [pa.array(texts)]).feed(np.arange(len(texts)))
    padded = Session(path.read_bytes(), "cpu").run(feed)
    np.testing.assert_allclose(padded, probabilities(model, texts), atol=0.005)


def test_export_fails_below_the_floor_of_agreement(pretrained, score, monkeypatch):
    monkeypatch.setattr("scorer.export.int8.WEIGHT_STEPS", 0.6)
    failed = score("export", pretrained(spread=1.0), "-o", "a.onnx", "--precision=int8", code=3)
    assert "floor 98.00%" in failed.err
    assert not Path("a.onnx").exists()


def test_int8_weights_cannot_overflow_a_sum_of_two_products():
    matrix = np.random.default_rng(0).normal(size=(301, 50)).astype(np.float32)
    values, scales = rounded_weights(matrix)
    assert 255 * abs(values[:-1:2].astype(int) + values[1::2]).max() < 2**15
    assert (abs(values * scales - matrix) <= scales * 0.501).all()
    assert abs(values).max(0).mean() > 80


def test_int8_stays_off_the_gpu(imported, score, monkeypatch):
    monkeypatch.setattr("scorer.model.sessions.count_gpus", lambda: 1)
    path = imported("bert", "int8")
    assert score("predict", "a", "-m", path).err.endswith("on cpu.\n")
    assert "only on a CPU" in score("predict", "a", "-m", path, "--device=cuda", code=1).err


def test_a_precision_that_gains_nothing_is_refused(trained, score):
    checkpoint = trained().with_suffix(".pt")
    assert "linear" in score("export", checkpoint, "-o", "a.onnx", "--precision=int8", code=2).err


def test_transformer_graphs_stay_on_cuda(imported, cuda_placement):
    paths = [*map(imported, FAMILIES), imported("bert", "fp16")]
    done = subprocess.run([*cuda_placement, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_fine_tuning_learns_and_its_checkpoint_stands_alone(pretrained, trained, score, data):
    base = pretrained("roberta", "AutoModel", 0.02, num_hidden_layers=1)
    path = trained(
        f"--recipe=transformer base={base} learning_rate=0.003 epochs=8", ("good", "bad", "meh")
    )
    pq.write_table(data.invent(90, ("good", "bad", "meh"), seed=5), "test.parquet")
    assert score("eval", "test.parquet", "-m", path, "--json").json["accuracy"] > 0.9
    assert str(base).encode() not in path.read_bytes()
    base.rename(base.with_name("gone"))
    score("export", path.with_suffix(".pt"), "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == path.read_bytes()


def test_fine_tuning_takes_pairs_and_a_precision(pretrained, trained):
    base = pretrained(num_hidden_layers=1)
    options = f"--recipe=transformer base={base} epochs=1 --precision=int8 --min-agreement=0.5"
    model = scorer.load(trained(options, pairs=True))
    assert model.manifest.agreement["rows"] == model.manifest.validation["rows"]
    assert model.score([("a", "b"), (None, "b"), (" ", None)])["prediction"].null_count == 1
