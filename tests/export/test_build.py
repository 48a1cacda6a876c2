"""A model file from a graph that PyTorch did not make."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import scorer
from scorer.export.build import build_file
from scorer.export.destination import Destination
from scorer.model.labels import Labels
from scorer.model.manifest import Manifest
from scorer.text.characters import current_characters
from scorer.text.inputs import Inputs
from scorer.text.ngrams import NgramEncoder
from scorer.text.tokenizer import Stream, Tokenizer
from scorer.train.options import Precision

VECTORS = np.float32([[0, 0], [0.2, 0], [0, 0.2]])  # For padding, "great" and "awful".


def summing_graph():
    nodes = [
        helper.make_node("Gather", ["vectors", "ids_0"], ["found"], "gather"),
        helper.make_node("ReduceSum", ["found", "axis"], ["scores"], "sum", keepdims=0),
        helper.make_node("Softmax", ["scores"], ["probabilities"], "softmax"),
    ]
    inputs = [
        helper.make_tensor_value_info("ids_0", TensorProto.INT32, ["texts", "length"]),
        helper.make_tensor_value_info("lengths_0", TensorProto.INT32, ["texts"]),
    ]
    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["texts", 2])
    constants = [
        numpy_helper.from_array(VECTORS, "vectors"),
        numpy_helper.from_array(np.array([1]), "axis"),
    ]
    graph = helper.make_graph(nodes, "sum", inputs, [output], constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def write_model(precision="fp32", vectors=VECTORS):
    no_hashes = np.zeros(0, np.uint64)
    encoder = NgramEncoder(current_characters(), ["great", "awful"], no_hashes, no_hashes, 1, 1)
    manifest = Manifest(
        labels=Labels(["good", "bad"], "string"),
        columns=["text"],
        label_column="label",
        tokenizer=Tokenizer([Stream([0], encoder, 100)]),
        batch_ids=1000,
        prefers_gpu=False,
        recipe={"model": "sum", "ensemble": 1},
    )

    def reference(columns):
        ids = Inputs(manifest.tokenizer, columns).feed(np.arange(len(columns[0])))["ids_0"]
        odds = np.exp(vectors[ids].sum(1))
        return odds / odds.sum(1, keepdims=True)

    target = Precision(precision=precision)
    file = build_file(
        summing_graph(), manifest, reference, name="m", sample=None, target=target, threads=1
    )
    Destination(Path("m.onnx")).publish(file.content, source=None)


def test_a_graph_is_checked_lowered_and_published_without_pytorch():
    script = (
        "import runpy, sys; sys.modules.update(torch=None, transformers=None, onnxscript=None); "
        f"import scorer.export.sources; runpy.run_path({__file__!r})['write_model']('fp16')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    model = scorer.load("m.onnx")
    assert model.manifest.precision == "fp16"
    assert model.score(["great", "so awful"])["prediction"].to_pylist() == ["good", "bad"]


def test_a_graph_that_differs_from_its_reference_is_not_written():
    with pytest.raises(scorer.ScoreError, match="differs from the original"):
        write_model(vectors=VECTORS * 1.01)
    assert not Path("m.onnx").exists()
