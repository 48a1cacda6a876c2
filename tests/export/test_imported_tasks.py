"""Transformers that are multi-label, or that have one logit."""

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


@pytest.mark.parametrize(("good", "bad", "agreed"), [(9.5, -2, "variance"), (["x"], [], "labels")])
def test_a_fine_tuned_model_keeps_its_task_in_int8(pretrained, score, data, good, bad, agreed):
    table = data.invent(200)
    labels = [good if label == "good" else bad for label in table["label"].to_pylist()]
    pq.write_table(table.set_column(2, "label", pa.array(labels)), "in.parquet")
    base = pretrained(kind="AutoModel", spread=0.02)
    options = ["--text=text", "--label=label", "--recipe=transformer", "--precision=int8"]
    options += [f"--set=base={base}", "--set=learning_rate=0.005", "--set=epochs=12"]
    assert f"of the {agreed}" in score("train", "in.parquet", *options, "-o", "a.onnx").err
    found = scorer.load("a.onnx").score(table)["prediction"].to_pylist()
    if agreed == "variance":
        assert np.abs(np.subtract(found, labels)).mean() < 2
    else:
        assert found[:2] == [good, bad]
