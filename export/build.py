"""Make a model file, check it against PyTorch, and only then publish it."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from scorer.export.graph import embedding_names, seal, trace
from scorer.export.samples import invented
from scorer.train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from scorer.train.preparation import Prepared
from scorer.train.training import choose_device, train

from scorer.arrays import from_strings, to_arrow
from scorer.batching import Inputs
from scorer.errors import ScoreError
from scorer.manifest import Manifest
from scorer.model import AGREEMENT, Model
from scorer.modelfile import parse_model
from scorer.publish import published
from scorer.tables.formats import open_reader
from scorer.tables.reader import Reading
from scorer.tables.view import View, open_join

log = logging.getLogger(__name__)

PROBE_LENGTHS = [3, 12]
CHECK_LENGTHS = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 377, 987, 2584]
CHECK_ROWS = 1000


def train_and_export(prepared: Prepared, output: Path, device: str) -> Manifest:
    checkpoint = train(prepared, choose_device(device))
    save_checkpoint(checkpoint, output.with_suffix(".pt"))
    export(checkpoint, output, prepared.data.validation.texts)
    return checkpoint.manifest


def export_checkpoint(path: Path, output: Path, sample: Path | None, reading: Reading) -> None:
    checkpoint, texts = load_checkpoint(path), None
    if sample:
        manifest = checkpoint.manifest
        with open_reader(sample, reading, manifest.columns) as reader:
            view = View(reader, open_join(reading))
            names = view.find_texts((), manifest)
            texts = view.rows(reader.read(view.wanted([], names)), names).texts
    export(checkpoint, output, texts)


def export(checkpoint: Checkpoint, output: Path, sample: list[pa.Array] | None = None) -> None:
    manifest, classifier = checkpoint
    texts = invented(manifest, PROBE_LENGTHS)
    inputs = Inputs(manifest.tokenizer, [from_strings(column) for column in texts])
    example = inputs.feed(np.arange(len(inputs)))
    probes = {
        "texts": texts,
        "inputs": {name: array.tolist() for name, array in example.items()},
        "probabilities": classifier.probabilities(inputs).tolist(),
    }
    graph = trace(classifier, example)
    embeddings = [] if manifest.recipe["model"] == "linear" else embedding_names(graph)
    content = seal(graph, replace(manifest, probes=probes, embeddings=embeddings))

    generated = [from_strings(column) for column in invented(manifest, CHECK_LENGTHS)]
    checks = [generated, [column[:1] for column in generated]]
    if sample and len(sample[0]):
        rows = to_arrow(np.random.default_rng(0).permutation(len(sample[0]))[:CHECK_ROWS])
        checks.append([column.take(rows) for column in sample])
    model = Model(parse_model(str(output), content), "cpu")
    difference = float(np.max([_difference(model, checkpoint, columns) for columns in checks]))
    if not difference <= AGREEMENT:
        raise ScoreError(
            f"The graph differs from PyTorch by {difference:.1e}, over the limit of {AGREEMENT}, "
            "so it was not written; export the checkpoint with the versions in constraints.txt."
        )
    log.info("ONNX and PyTorch agree to %.1e.", difference)
    with published(output) as file:
        file.write(content)


def _difference(model: Model, checkpoint: Checkpoint, columns: list[pa.Array]) -> float:
    found = model.scores(columns, model.threads)
    expected = checkpoint.classifier.probabilities(Inputs(checkpoint.manifest.tokenizer, columns))
    return float(abs(found.probabilities - expected.numpy())[~found.blank].max(initial=0))
