"""Trace a PyTorch classifier into an ONNX graph, which `build.py` checks and makes a file of."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from dataclasses import replace

import onnx
import onnxscript.function_libs.torch_lib.ops  # noqa: F401  (The exporter would import it later.)
import torch
import torch._dynamo
from onnx_ir.passes.common import DeduplicateHashedInitializersPass

from scorer.compute.arrays import Array
from scorer.errors import ScoreError, first_sentence
from scorer.export.build import Columns, Reference, build_file, example_feed
from scorer.model.file import ModelFile
from scorer.text.inputs import Inputs
from scorer.train.checkpoint import Checkpoint
from scorer.train.families import FAMILIES
from scorer.train.networks.classifier import Classifier
from scorer.train.options import Precision

OPSET = 20


def export_checkpoint(
    checkpoint: Checkpoint,
    name: str,
    sample: Columns | None,
    target: Precision,
    original: Reference | None = None,
) -> ModelFile:
    """The graph is checked against `original`, or else against the checkpoint's own network."""
    manifest, classifier = checkpoint
    family = manifest.recipe["model"]
    FAMILIES[family].check_precision(family, target.precision)
    graph = trace(classifier, example_feed(manifest))
    if FAMILIES[family].word_vectors and not manifest.tokenizer.embedded:
        manifest = replace(manifest, embeddings=_embedding_names(graph))

    def in_pytorch(columns: Columns) -> Array:
        return classifier.probabilities(Inputs(manifest.tokenizer, columns)).numpy()

    return build_file(
        graph,
        manifest,
        original or in_pytorch,
        name=name,
        sample=sample,
        target=target,
        threads=torch.get_num_threads(),
    )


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
    _drop_stack_traces(model.graph)
    return model


def _embedding_names(model: onnx.ModelProto) -> list[str]:
    """Name the table that each stream's ids are first looked up in."""
    tables: dict[str, str] = {}
    for node in model.graph.node:
        if node.op_type == "Gather" and node.input[1].startswith("ids_"):
            tables.setdefault(node.input[1], node.input[0])
    return [tables[name] for name in sorted(tables)]


def _axes(name: str) -> list[str]:
    """Name an input's dynamic axes. Axes with the same name have the same size."""
    kind, _, stream = name.partition("_")
    if kind in ("ids", "counts", "types"):
        return [f"texts_{stream}", f"length_{stream}"]
    return [f"texts_{stream}"] if kind == "lengths" else ["rows"]


def _drop_stack_traces(graph: onnx.GraphProto) -> None:
    """The exporter annotates the graph with stack traces, which hold the author's paths."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
