"""The encoder recipe, and that encoder as a teacher, on a tiny base with random weights."""

import json
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch.testing import assert_close

import scorer
from scorer.errors import ScoreError
from scorer.model.file import open_model
from scorer.text.inputs import Inputs
from scorer.train import training
from scorer.train.data.dataset import Sources, load_dataset
from scorer.train.data.preparation import plan_training
from scorer.train.networks.sentence_base import load_sentence_encoder
from scorer.train.networks.sentences import Embedder, SentenceEncoder
from scorer.train.recipes.recipe import make_recipe
from scorer.train.teaching import teachers

LABELS = ("good", "bad", "meh")
CPU = torch.device("cpu")
TEXTS = ["great", "a very boring film"]
POOLING = "Pooling/config.json"
POOLS = {
    "cls": lambda states: states[0],
    "max": lambda states: states.amax(0),
    "mean": lambda states: states.mean(0),
}


@pytest.fixture(scope="module")
def base(pretrained):
    return pretrained("bert", "AutoModel", num_hidden_layers=1)


@pytest.fixture(scope="module")
def dense_base(pretrained):
    """A base that uses every setting which changes its graph. Return it and its dense layer."""
    folder = pretrained("bert", "AutoModel", num_hidden_layers=1)
    prompts = {"prompts": {"classification": "the film "}}
    files = {
        POOLING: {"pooling_mode": ["mean"], "include_prompt": False},
        "Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "config_sentence_transformers.json": {"truncate_dim": 12, **prompts},
    }
    save_modules(folder, files, ["Dense", "Normalize"])
    layer = torch.nn.Linear(32, 20)
    save_file(layer.state_dict(prefix="linear."), folder / "Dense/model.safetensors")
    return folder, layer


@pytest.fixture(scope="module")
def model(trained, dense_base):
    return trained(f"--recipe=encoder base={dense_base[0]} search=false", LABELS)


@pytest.fixture(scope="module")
def pair_model(trained, base):
    return trained(f"--recipe=encoder base={base} columns=separate --precision=int8", pairs=True)


def settings_of(base, **more):
    return {"model": "encoder", "base": str(base), **more}


def dataset(table, settings, **columns):
    pq.write_table(table, "rows.parquet")
    sources = Sources(data="rows.parquet", text=["text"], label=["label"], **columns)
    return load_dataset(sources, make_recipe(settings))


def test_it_learns_and_its_checkpoint_stands_alone(model, dense_base, score, data):
    rows = data.invent(90, LABELS, seed=5)
    found = scorer.load(model).score(rows)
    assert np.mean(np.equal(found["prediction"].to_pylist(), rows["label"].to_pylist())) > 0.9
    assert str(dense_base[0]).encode() not in model.read_bytes()
    assert open_model(model).manifest.format_version == 3
    score("export", model.with_suffix(".pt"), "-o", "again.onnx")
    assert scorer.load("again.onnx").score(rows) == found


def test_a_row_does_not_depend_on_its_neighbours(model):
    texts = ["great", None, "awful boring " * 300, "an average film", " "]
    loaded = scorer.load(model)
    together = loaded.score(texts)["confidence"].to_pylist()
    alone = [loaded.score([text])["confidence"][0].as_py() for text in texts]
    assert [value is None for value in together] == [False, True, False, False, True]
    assert together == pytest.approx(alone, abs=1e-5)


def test_pairs_are_compared(pair_model, data):
    assert open_model(pair_model).manifest.format_version == 2
    pairs, bodies = data.pairs(80, seed=3)
    rows = pairs.join(bodies, "key")
    found = scorer.load(pair_model).score(rows)["prediction"].to_pylist()
    assert np.mean(np.equal(found, rows["label"].to_pylist())) > 0.9


def test_the_graph_stays_on_cuda(model, cuda_placement):
    done = subprocess.run([*cuda_placement, model], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_other_tasks_are_learned(base, data, task):
    rows = data.invent(240, LABELS)
    values = {"good": 2.5, "meh": 1.25, "bad": 0.1}
    if task == "multilabel":
        values = {"good": ["a", "b"], "meh": ["b"], "bad": []}
    labels = pa.array([values[label] for label in rows["label"].to_pylist()])
    settings = settings_of(base, task=task, search=False)
    rows = dataset(rows.set_column(2, "label", labels), settings)
    manifest = training.train(plan_training(rows, settings), CPU).manifest
    assert manifest.validation[rows.task.headline] > 0.9


def test_each_text_is_embedded_once_in_a_run(base, data, monkeypatch):
    embedded, forward = [], SentenceEncoder.forward

    def spy(self, ids, lengths):
        embedded.extend(tuple(row[:n].tolist()) for row, n in zip(ids, lengths, strict=True))
        return forward(self, ids, lengths)

    monkeypatch.setattr(SentenceEncoder, "forward", spy)
    rows = dataset(pa.concat_tables([data.invent(30)] * 2), settings_of(base))
    manifest = training.train(plan_training(rows, settings_of(base)), CPU).manifest
    assert (manifest.validation["folds"], len(manifest.training["candidates"])) == (5, 3)
    assert len(embedded) == len(set(embedded)) == 30


def save_modules(folder, files, after_pooling=()):
    """Write the files that `sentence-transformers` keeps beside a model."""
    kinds = ["Transformer", "Pooling", *after_pooling]
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    for name, content in {"modules.json": modules, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def embeddings(folder, texts=TEXTS, **settings):
    loaded, _ = load_sentence_encoder(1, make_recipe(settings_of(folder, **settings)))
    inputs = Inputs(loaded.tokenizer.of_embedded, [pa.array(texts)])
    exact = Embedder(loaded.embedder.encoder, is_exact=True).embed(inputs, np.arange(2), CPU)[0]
    quick = loaded.embedder.embed(inputs, np.arange(2), CPU)[0]
    assert_close(quick, exact, atol=0.02, rtol=0)
    return exact


@torch.no_grad()
def expected(folder, prefix, pool):
    original = transformers.AutoModel.from_pretrained(folder)
    split = transformers.AutoTokenizer.from_pretrained(folder)
    states = [original(**split(prefix + text, return_tensors="pt"))[0][0] for text in TEXTS]
    return torch.nn.functional.normalize(torch.stack(list(map(pool, states))))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_base_is_pooled_and_prompted_as_its_files_say(pretrained, family):
    """RoBERTa's tokenizer joins the space at the end of a prompt to the text's first word."""
    folder = pretrained(family, "AutoModel", num_hidden_layers=1)
    files = {
        POOLING: {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "config_sentence_transformers.json": {"prompts": {"classification": "this story "}},
    }
    save_modules(folder, files)
    assert_close(embeddings(folder), expected(folder, "this story ", POOLS["cls"]))
    found = embeddings(folder, encoder_pooling="mean", prefix="the")
    assert_close(found, expected(folder, "the ", POOLS["mean"]))
    found = embeddings(folder, encoder_pooling="max", prefix="")
    assert_close(found, expected(folder, "", POOLS["max"]))


@pytest.mark.parametrize("mode", POOLS)
def test_a_prompt_is_left_out_of_the_pooling_if_the_base_says_so(pretrained, mode):
    folder = pretrained("bert", "AutoModel", num_hidden_layers=1)
    save_modules(folder, {POOLING: {"pooling_mode": mode, "include_prompt": False}})
    without_prompt = expected(folder, "the film ", lambda states: POOLS[mode](states[3:]))
    assert_close(embeddings(folder, prefix="the film"), without_prompt)
    assert_close(embeddings(folder), expected(folder, "", POOLS[mode]))


def test_a_base_with_do_lower_case_reads_capitals_as_lower_case(pretrained):
    folder = pretrained("roberta", "AutoModel", num_hidden_layers=1)
    save_modules(folder, {"sentence_bert_config.json": {"do_lower_case": True}})
    found = embeddings(folder, [text.upper() for text in TEXTS])
    assert_close(found, expected(folder, "", POOLS["mean"]))


def test_dense_layers_follow_only_the_pooling_that_they_were_made_for(dense_base):
    folder, layer = dense_base
    projected = expected(folder, "the film ", lambda states: layer(states[3:].mean(0)).tanh()[:12])
    assert_close(embeddings(folder), projected)
    found = embeddings(folder, encoder_pooling="max", prefix="")
    assert_close(found, expected(folder, "", POOLS["max"]))


@pytest.mark.parametrize(
    ("files", "after_pooling", "cause"),
    [
        ({POOLING: {"pooling_mode_lasttoken": True}}, [], "does not have its pooling, 'lasttoken'"),
        ({POOLING: {"pooling_mode": ["cls", "mean"]}}, [], "does not have its pooling"),
        ({}, ["LayerNorm"], "LayerNorm"),
        ({}, ["Dense"], "lacks the weights"),
        ({"sentence_bert_config.json": {"model_args": {"a": 1}}}, [], "model_args"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(pretrained, files, after_pooling, cause):
    folder = pretrained("bert", "AutoModel", num_hidden_layers=1)
    save_modules(folder, files, after_pooling)
    with pytest.raises(ScoreError, match=cause):
        embeddings(folder)


def test_offline_a_file_is_missing_only_if_the_hub_once_said_so(base, tmp_path, monkeypatch):
    cached, commit = tmp_path / "models--someone--encoder", "1" * 40
    shutil.copytree(base, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ScoreError, match="hub cannot be reached to ask for its modules"):
        embeddings("someone/encoder")
    (cached / ".no_exist" / commit).mkdir(parents=True)
    (cached / ".no_exist" / commit / "modules.json").touch()
    assert_close(embeddings("someone/encoder"), expected(base, "", POOLS["mean"]))


def test_a_teacher_has_not_seen_the_rows_that_validate_its_student(base):
    """The labels are arbitrary, so only a teacher that has seen a row can repeat its label."""
    chance = np.random.default_rng(0)
    words = ["".join(chance.choice(list("abcdefghij"), 7)) for _ in range(100)]
    table = pa.table({"text": [f"{word} {word}" for word in words], "label": ["a", "b"] * 50})
    settings = settings_of(base, search=False, l2=0.01)
    rows = dataset(table, settings)
    lesson = teachers.by_encoder(rows, [pa.array(words)], settings, CPU)
    is_right = []
    for split, targets in zip(rows.splits, lesson.split_targets, strict=True):
        held = np.asarray(split.validation.texts[0].indices)
        is_right += list(targets[held].argmax(1) == split.validation.targets)
    assert np.mean(is_right) < 0.7
    assert np.mean(lesson.targets.argmax(1) == rows.everything.targets) > 0.95


def test_unlabelled_text_gives_a_default_model(base, score, data):
    pq.write_table(data.invent(40), "few.parquet")
    pq.write_table(data.invent(200, seed=1).select(["text"]), "plain.parquet")
    arguments = "few.parquet --text text --label label --unlabelled plain.parquet -o m.onnx"
    score("train", *arguments.split(), f"--set=base={base}", "--set=search=false")
    facts = score("info", "m.onnx", "--json").json
    assert (facts["recipe"]["model"], facts["architecture"]) == ("linear", {})
    assert (facts["validation"]["rows"], facts["training"]["teacher"]) == (40, base.name)
    assert facts["training"]["rows"] == 40 + facts["training"]["model_labelled_rows"]


def test_class_names_alone_give_a_default_model(base, score, data, tmp_path):
    good, bad = "great lovely superb", "awful dreadful boring"
    texts = [f"{cues} {word}" for cues in (good, bad) for word in "abcdefghijklmnopqrst"]
    pq.write_table(pa.table({"text": texts}), "plain.parquet")
    (tmp_path / "classes.txt").write_text(f"1\t{good}\n0\t{bad}\n")
    arguments = "plain.parquet --text text --classes classes.txt -o m.onnx --set=search=false"
    out = score("train", *arguments.split(), f"--set=base={base}").out
    assert "agreement with the teacher" in out
    assert "accuracy" not in out
    assert scorer.load("m.onnx").score([good, bad])["prediction"].to_pylist() == [1, 0]


def test_a_transformer_learns_from_a_few_steps(base, data):
    words = {"good": "great", "bad": "awful", "meh": "plain"}
    table = data.invent(60, LABELS)
    texts = [
        f"{words[label]} " * (3 + k // 3) for k, label in enumerate(table["label"].to_pylist())
    ]
    settings = {"model": "transformer", "base": str(base), "epochs": 1, "learning_rate": 1e-6}
    rows = dataset(table.set_column(1, "text", pa.array(texts)), settings)
    assert training.train(plan_training(rows, settings), CPU).manifest.validation["accuracy"] == 1
