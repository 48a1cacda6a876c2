"""Transformers that are multi-label, or that have one logit."""

import subprocess
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import scorer

PAIRS = [("a lovely film", "the story was great"), ("awful seats", "we hated it and this café")]


def logits(folder, *columns):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        return model(**tokenizer(*columns, padding=True, return_tensors="pt")).logits


def test_a_multi_label_model_gives_the_sigmoid_of_its_logits(pretrained, score):
    folder = pretrained(problem_type="multi_label_classification")
    score("export", folder, "-o", "a.onnx")
    texts = [first for first, _ in PAIRS]
    expected = logits(folder, texts).sigmoid().numpy()
    found = scorer.load("a.onnx").score(texts, probabilities=True).to_pydict()
    assert np.transpose([found["prob_good"], found["prob_bad"]]) == pytest.approx(
        expected, abs=1e-4
    )
    assert list(map(len, found["prediction"])) == (expected >= 0.5).sum(1).tolist()


def test_one_logit_is_the_prediction_as_it_stands(pretrained, score):
    folder = pretrained(id2label={0: "relevance"})
    assert "no meaning" in score("export", folder, "--labels=a", "-o", "a.onnx", code=2).err
    score("export", folder, "--text=query", "--text=passage", "-o", "a.onnx")
    expected = logits(folder, *map(list, zip(*PAIRS, strict=True)))[:, 0].tolist()
    found = scorer.load("a.onnx").score(PAIRS)["prediction"].to_pylist()
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-4)


LABELS = {"regression": (9.5, -2), "multilabel": (["x"], [])}
AGREED = {"regression": "variance", "multilabel": "labels"}


@pytest.fixture(scope="module")
def fine_tuned(pretrained, data):
    """Train once for each task, and return the checkpoint, the rows and their labels."""

    @cache
    def train(task):
        base, table = pretrained(kind="AutoModel", spread=0.02), data.invent(200)
        good, bad = LABELS[task]
        labels = [good if label == "good" else bad for label in table["label"].to_pylist()]
        table = table.set_column(2, "label", pa.array(labels))
        pq.write_table(table, base / "in.parquet")
        settings = {"base": base, "learning_rate": 0.01, "epochs": 16, "batch_size": 8}
        options = {"text": "text", "label": "label", "recipe": "transformer", "settings": settings}
        scorer.fit(table, base / "tuned.onnx", **options)
        return base / "tuned.pt", base / "in.parquet", labels

    return train


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize("task", LABELS)
def test_a_fine_tuned_model_keeps_its_task_in_a_lower_precision(fine_tuned, score, task, precision):
    checkpoint, rows, labels = fine_tuned(task)
    done = score("export", checkpoint, "--sample", rows, "--precision", precision, "-o", "a.onnx")
    assert f"of the {AGREED[task]}" in done.err
    found = scorer.load("a.onnx").score(pq.read_table(rows))["prediction"].to_pylist()
    if task == "multilabel":
        assert found == labels
        return
    full = scorer.load(checkpoint.with_suffix(".onnx")).score(pq.read_table(rows))
    assert found == pytest.approx(labels, abs=1.5)
    assert found == pytest.approx(full["prediction"].to_pylist(), abs=0.25)


def test_the_graph_of_each_task_stays_on_cuda_in_fp16(fine_tuned, cuda_placement):
    for task in LABELS:
        checkpoint, rows, _ = fine_tuned(task)
        scorer.export_model(checkpoint, f"{task}.onnx", sample=rows, precision="fp16")
    paths = [f"{task}.onnx" for task in LABELS]
    done = subprocess.run([*cuda_placement, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
