"""Make a model file, check it against its original, and return its bytes."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx
import pyarrow as pa
import torch

from scorer.compute.arrays import Array, from_strings
from scorer.errors import ScoreError
from scorer.export.graph import embedding_names, seal, trace
from scorer.export.precision import check_agreement, in_precision
from scorer.export.samples import CHECK_LENGTHS, PROBE_LENGTHS, chosen_rows, invented
from scorer.model.engine import AGREEMENT, differences
from scorer.model.file import parse_model
from scorer.model.loaded import Model
from scorer.model.manifest import Manifest
from scorer.text.inputs import Inputs
from scorer.train.checkpoint import Checkpoint
from scorer.train.families import FAMILIES
from scorer.train.options import Precision

log = logging.getLogger(__name__)

Columns = list[pa.Array]
CHECK_BATCHES = 32  # PyTorch is slow, so only this many batches of the sample go through it.
GENERATED_LENGTHS = [1 + row % 40 for row in range(400)]


def build_model(
    checkpoint: Checkpoint,
    name: str,
    sample: Columns | None,
    target: Precision,
    original: Callable[[Columns], Array] | None = None,
) -> tuple[bytes, Manifest]:
    """`original` gives the outputs to match, if they are not the checkpoint's own."""
    family = checkpoint.manifest.recipe["model"]
    FAMILIES[family].check_precision(family, target.precision)
    graph, manifest = _traced(checkpoint)

    def own(columns: Columns) -> Array:
        return checkpoint.classifier.probabilities(Inputs(manifest.tokenizer, columns)).numpy()

    model = _loaded(name, graph, manifest, "cpu")
    sample = chosen_rows(sample) if sample else None
    _check(model, original or own, sample)
    if target.precision == "fp32":
        return model.file.content, manifest

    rows = sample or _generated(manifest, GENERATED_LENGTHS, len(manifest.columns))
    expected = model.scores(rows, model.threads)
    examples = _generated(manifest, CHECK_LENGTHS, len(manifest.columns))
    graph = in_precision(graph, target.precision, Inputs(manifest.tokenizer, examples))
    manifest = replace(manifest, precision=target.precision, prefers_gpu=target.precision == "fp16")
    model = _loaded(name, graph, manifest, "auto")
    found = model.scores(rows, model.threads)
    agreement = check_agreement(target, manifest.scoring_task, expected, found, not sample)
    manifest = replace(manifest, agreement=agreement | {"device": model.device})
    return seal(graph, manifest), manifest


def _loaded(name: str, graph: onnx.ModelProto, manifest: Manifest, device: str) -> Model:
    return Model(parse_model(name, seal(graph, manifest)), device, torch.get_num_threads())


def _traced(checkpoint: Checkpoint) -> tuple[onnx.ModelProto, Manifest]:
    manifest, classifier = checkpoint
    texts = invented(manifest, PROBE_LENGTHS, max(manifest.widths))
    inputs = Inputs(manifest.tokenizer, [from_strings(column) for column in texts])
    example = inputs.feed(np.arange(len(inputs)))
    probes = {
        "texts": texts,
        "inputs": {name: array.tolist() for name, array in example.items()},
        "probabilities": classifier.probabilities(inputs).tolist(),
    }
    graph = trace(classifier, example)
    embeddings = embedding_names(graph) if FAMILIES[manifest.recipe["model"]].word_vectors else []
    return graph, replace(manifest, probes=probes, embeddings=embeddings)


def _generated(manifest: Manifest, lengths: list[int], width: int) -> Columns:
    return [from_strings(column) for column in invented(manifest, lengths, width)]


def _check(model: Model, original: Callable[[Columns], Array], sample: Columns | None) -> None:
    manifest, checks = model.manifest, []
    for width in manifest.widths:
        generated = _generated(manifest, CHECK_LENGTHS, width)
        checks += [generated, [column[:1] for column in generated]]
    if sample:
        ids = np.cumsum(Inputs(manifest.tokenizer, sample).lengths[0])
        rows = 1 + ids.searchsorted(CHECK_BATCHES * manifest.batch_ids)
        checks.append([column[:rows] for column in sample])

    def difference(columns: Columns) -> float:
        found = model.scores(columns, model.threads)
        of_rows = differences(found.probabilities, original(columns))
        return float(of_rows[~found.blank].max(initial=0))

    largest = np.max([difference(columns) for columns in checks])
    if not largest <= AGREEMENT:
        remedy = "export it with the versions in constraints.txt"
        if "config" in manifest.architecture:
            remedy = "in some families padding changes a row's result, so choose another"
        raise ScoreError(
            f"The graph differs from PyTorch by {largest:.1e}, over the limit of {AGREEMENT}, "
            f"so it was not written; {remedy}."
        )
    log.info("ONNX and PyTorch agree to %.1e.", largest)
