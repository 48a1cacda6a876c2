"""Trace a classifier into ONNX, and seal it with its manifest."""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr

import onnx
import onnxscript.function_libs.torch_lib.ops  # noqa: F401  (It loads while rows are encoded.)
import torch
import torch._dynamo
from onnx_ir.passes.common import DeduplicateHashedInitializersPass

from scorer import __version__
from scorer.compute.arrays import Array
from scorer.errors import ScoreError, first_sentence
from scorer.model.file import CHECKSUM_KEY, MANIFEST_KEY, checksum
from scorer.model.manifest import Manifest
from scorer.train.networks.classifier import Classifier

OPSET = 20


def trace(classifier: Classifier, example: dict[str, Array]) -> onnx.ModelProto:
    """Export for any number of texts and any length."""
    for name in ("torch.onnx", "torch.fx.experimental.symbolic_shapes", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # On a failure, PyTorch prints the whole graph.
    with warnings.catch_warnings(), torch.no_grad(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                classifier.exportable(),
                ([torch.from_numpy(array) for array in example.values()],),
                input_names=list(example),
                output_names=["probabilities"],
                dynamic_shapes=([dict(enumerate(_axes(name))) for name in example],),
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ScoreError(
                "PyTorch cannot export this network to ONNX "
                f"({first_sentence(error.__cause__ or error)}); choose a model of another family."
            ) from error
    assert program
    # The exporter copies a shared weight for each use, and all of ALBERT's layers share theirs.
    DeduplicateHashedInitializersPass()(program.model)
    model: onnx.ModelProto = program.model_proto
    model.producer_name, model.producer_version = "score", __version__
    _forget_sources(model.graph)
    return model


def seal(model: onnx.ModelProto, manifest: Manifest) -> bytes:
    text = json.dumps(manifest.to_json(), ensure_ascii=False, separators=(",", ":"))
    digest = checksum(model.graph.SerializeToString(), text.encode())
    onnx.helper.set_model_props(model, {MANIFEST_KEY: text, CHECKSUM_KEY: digest})
    content: bytes = model.SerializeToString()
    return content


def embedding_names(model: onnx.ModelProto) -> list[str]:
    """Name the table that each stream's ids are first looked up in."""
    tables: dict[str, str] = {}
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[1].startswith("ids_"):
            tables.setdefault(node.input[1], node.input[0])
    return [tables[name] for name in sorted(tables)]


def _axes(name: str) -> list[str]:
    kind, _, stream = name.partition("_")
    return {
        "ids": [f"texts_{stream}", f"length_{stream}"],
        "counts": [f"texts_{stream}", f"length_{stream}"],
        "types": [f"texts_{stream}", f"length_{stream}"],
        "lengths": [f"texts_{stream}"],
    }.get(kind, ["rows"])


def _forget_sources(graph: onnx.GraphProto) -> None:
    """Drop the exporter's notes, which hold stack traces with the author's paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
