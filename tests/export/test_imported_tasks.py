"""Transformers that are multi-label, or that have one logit."""

import io
import json
import subprocess
from contextlib import redirect_stderr
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import scorer
from scorer.cli import main
from scorer.export.imported import import_classifier
from scorer.text.inputs import Inputs

SIGMOID = "torch.nn.modules.activation.Sigmoid"
IDENTITY = "torch.nn.modules.linear.Identity"
ONE_LOGIT = {"id2label": {0: "relevance"}}
PAIRS = [("a lovely film", "the story was great"), ("awful seats", "we hated it and this café")]


def logits(folder, *columns):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        return model(**tokenizer(*columns, padding=True, return_tensors="pt")).logits


def test_a_multi_label_model_gives_the_sigmoid_of_its_logits(pretrained, score):
    folder = pretrained(problem_type="multi_label_classification", num_hidden_layers=1)
    score("export", folder, "-o", "a.onnx")
    texts = [first for first, _ in PAIRS]
    expected = logits(folder, texts).sigmoid().numpy()
    found = scorer.load("a.onnx").score(texts, probabilities=True).to_pydict()
    assert np.transpose([found["prob_good"], found["prob_bad"]]) == pytest.approx(
        expected, abs=1e-4
    )
    assert list(map(len, found["prediction"])) == (expected >= 0.5).sum(1).tolist()


def test_a_reranker_is_a_regression_that_follows_its_sentence_transformers_files(pretrained, score):
    folder = pretrained("roberta", id2label={0: "relevance"}, problem_type="regression")
    prompts = {"prompts": {"query": "the story "}, "default_prompt_name": "query"}
    files = {
        "modules.json": [{"path": "", "type": "sentence_transformers.models.Transformer"}],
        "config_sentence_transformers.json": {"activation_fn": SIGMOID, **prompts},
        "sentence_bert_config.json": {"do_lower_case": True},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    assert "no meaning" in score("export", folder, "--labels=a", "-o", "a.onnx", code=2).err
    score("export", folder, "--text=query", "--text=passage", "-o", "a.onnx")
    queries = [f"the story {query}" for query, _ in PAIRS]
    expected = logits(folder, queries, [passage for _, passage in PAIRS])[:, 0].sigmoid().tolist()
    model = scorer.load("a.onnx")
    found = model.score([(query.upper(), passage) for query, passage in PAIRS])["prediction"]
    assert found.to_pylist() == pytest.approx(expected, abs=1e-4)
    assert model.manifest.format_version == 3


def imported_outputs(folder):
    """Return an import's task and its network's outputs, which saves tracing it."""
    (manifest, classifier), _ = import_classifier(str(folder), ["text"], [])
    inputs = Inputs(manifest.tokenizer, [pa.array(["a lovely film"])])
    return manifest.task, classifier.probabilities(inputs)[0].tolist()


@pytest.mark.parametrize(
    ("settings", "task"),
    [
        (ONE_LOGIT, "regression"),
        (ONE_LOGIT | {"problem_type": "regression"}, "regression"),
        (ONE_LOGIT | {"problem_type": "multi_label_classification"}, "multilabel"),
        ({"problem_type": "single_label_classification", "function_to_apply": "sigmoid"}, "single"),
        ({"sentence_transformers": {"activation_fn": IDENTITY}}, "single"),
    ],
)
def test_the_activation_is_the_one_that_pipeline_applies(pretrained, settings, task):
    folder = pretrained(**settings)
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    scores = {row["label"]: row["score"] for row in pipeline("a lovely film", top_k=None)}
    expected = [scores[label] for label in pipeline.model.config.id2label.values()]
    assert imported_outputs(folder) == (task, pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize(
    ("settings", "task", "activate"),
    [
        (ONE_LOGIT | {"sbert_ce_default_activation_function": IDENTITY}, "regression", torch.clone),
        ({"sentence_transformers": {"activation_fn": SIGMOID}}, "multilabel", torch.sigmoid),
    ],
)
def test_a_cross_encoder_gets_the_activation_that_it_names(pretrained, settings, task, activate):
    folder = pretrained(**settings)
    expected = activate(logits(folder, ["a lovely film"]))[0].tolist()
    assert imported_outputs(folder) == (task, pytest.approx(expected, abs=1e-5))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"function_to_apply": "sigmoid"}, "function_to_apply is sigmoid"),
        (ONE_LOGIT | {"sentence_transformers": {"activation_fn": "torch.nn.Tanh"}}, "Tanh"),
        (
            {
                "problem_type": "single_label_classification",
                "sentence_transformers": {"activation_fn": SIGMOID},
            },
            "but its problem_type",
        ),
    ],
)
def test_an_unknown_or_contradicted_activation_is_refused(pretrained, settings, cause):
    with pytest.raises(scorer.ScoreError, match=cause):
        imported_outputs(pretrained(**settings))


LABELS = {"regression": (9.5, -2), "multilabel": (["x"], [])}
AGREED = {"regression": "variance", "multilabel": "labels"}


@pytest.fixture(scope="module")
def fine_tuned(pretrained, data):
    """Train once for each task, and return the checkpoint, the rows and their labels."""

    @cache
    def train(task):
        base, table = (
            pretrained(kind="AutoModel", spread=0.02, num_hidden_layers=1),
            data.invent(200),
        )
        good, bad = LABELS[task]
        labels = [good if label == "good" else bad for label in table["label"].to_pylist()]
        table = table.set_column(2, "label", pa.array(labels))
        pq.write_table(table, base / "in.parquet")
        settings = {"base": base, "learning_rate": 0.01, "epochs": 16, "batch_size": 8}
        options = {"text": "text", "label": "label", "recipe": "transformer", "settings": settings}
        scorer.fit(table, base / "tuned.onnx", **options)
        return base / "tuned.pt", base / "in.parquet", labels

    return train


@pytest.fixture(scope="module")
def lowered(fine_tuned):
    @cache
    def export(task, precision):
        checkpoint, rows, _ = fine_tuned(task)
        path = checkpoint.with_name(f"{precision}.onnx")
        arguments = [checkpoint, "--sample", rows, "--precision", precision, "-o", path]
        with redirect_stderr(io.StringIO()) as messages:
            assert main(["export", *map(str, arguments)]) == 0
        return path, messages.getvalue()

    return export


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize("task", LABELS)
def test_a_fine_tuned_model_keeps_its_task_in_a_lower_precision(
    fine_tuned, lowered, task, precision
):
    checkpoint, rows, labels = fine_tuned(task)
    path, messages = lowered(task, precision)
    assert f"of the {AGREED[task]}" in messages
    found = scorer.load(path).score(pq.read_table(rows))["prediction"].to_pylist()
    if task == "multilabel":
        assert found == labels
        return
    full = scorer.load(checkpoint.with_suffix(".onnx")).score(pq.read_table(rows))
    assert found == pytest.approx(labels, abs=1.5)
    assert found == pytest.approx(full["prediction"].to_pylist(), abs=0.25)


def test_the_graph_of_each_task_stays_on_cuda_in_fp16(lowered, cuda_placement):
    paths = [lowered(task, "fp16")[0] for task in LABELS]
    done = subprocess.run([*cuda_placement, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
