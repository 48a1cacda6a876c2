"""Make a model file, check it against PyTorch, and only then publish it."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from scorer.export.graph import seal, trace
from scorer.export.samples import invented
from scorer.train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from scorer.train.dataset import Sources, load_dataset
from scorer.train.recipe import Recipe
from scorer.train.training import choose_device, train

from scorer.arrays import from_strings, to_arrow
from scorer.batching import Inputs
from scorer.columns import as_text, find_texts
from scorer.errors import ScoreError, UsageError
from scorer.manifest import Manifest
from scorer.model import PARITY, Model
from scorer.modelfile import parse_model
from scorer.publish import check_output, published
from scorer.tables.formats import open_reader
from scorer.tables.reader import Reading

log = logging.getLogger(__name__)

PROBE_LENGTHS = [3, 12]
CHECK_LENGTHS = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 377, 987, 2584]
CHECK_ROWS = 1000


def train_and_export(sources: Sources, recipe: Recipe, output: Path, device: str) -> Manifest:
    _check_name(output)
    chosen = choose_device(device)
    data = load_dataset(sources, recipe)
    checkpoint = train(data, recipe, chosen)
    save_checkpoint(checkpoint, output.with_suffix(".pt"))
    export(checkpoint, output, data.validation.texts)
    return checkpoint.manifest


def export_checkpoint(path: Path, output: Path, sample: Path | None, reading: Reading) -> None:
    _check_name(output)
    check_output(output, path)
    checkpoint, texts = load_checkpoint(path), None
    if sample:
        manifest = checkpoint.manifest
        with open_reader(sample, reading, manifest.columns) as reader:
            names = find_texts(reader.names, (), manifest, str(sample), reader.strings)
            table = reader.read(reader.text_schema(names))
        texts = [as_text(table[name], name) for name in names]
    export(checkpoint, output, texts)


def export(checkpoint: Checkpoint, output: Path, sample: list[pa.Array] | None = None) -> None:
    manifest, classifier = checkpoint
    texts = invented(manifest, PROBE_LENGTHS)
    inputs = Inputs(manifest.streams, [from_strings(column) for column in texts])
    example = inputs.feed(np.arange(len(inputs)))
    probes = {
        "texts": texts,
        "inputs": {name: array.tolist() for name, array in example.items()},
        "probabilities": classifier.probabilities(inputs).tolist(),
    }
    content = seal(trace(classifier, example), replace(manifest, probes=probes))

    generated = [from_strings(column) for column in invented(manifest, CHECK_LENGTHS)]
    checks = [generated, [column[:1] for column in generated]]
    if sample and len(sample[0]):
        rows = to_arrow(np.random.default_rng(0).permutation(len(sample[0]))[:CHECK_ROWS])
        checks.append([column.take(rows) for column in sample])
    model = Model(parse_model(str(output), content), "cpu")
    difference = float(np.max([_difference(model, checkpoint, columns) for columns in checks]))
    if not difference <= PARITY:
        raise ScoreError(
            f"The ONNX graph differs from PyTorch by {difference:.1e}, over the limit of {PARITY}, "
            "so it was not written; export the checkpoint with the versions in constraints.txt."
        )
    log.info("ONNX and PyTorch agree to %.1e.", difference)
    with published(output) as file:
        file.write(content)


def _difference(model: Model, checkpoint: Checkpoint, columns: list[pa.Array]) -> float:
    found = model.scores(columns)
    expected = checkpoint.classifier.probabilities(Inputs(checkpoint.manifest.streams, columns))
    return float(abs(found.probabilities - expected.numpy())[~found.blank].max(initial=0))


def _check_name(output: Path) -> None:
    if output.suffix.lower() != ".onnx":
        raise UsageError(f"A model's name must end in .onnx, and {output} does not; change -o.")
    check_output(output)
