"""From a data set to a calibrated checkpoint."""

import logging
from dataclasses import asdict, replace

import numpy as np
import torch
from scorer.train.calibration import calibrate
from scorer.train.checkpoint import Checkpoint
from scorer.train.classifier import Classifier, build_network, build_streams
from scorer.train.dataset import Dataset, Rows
from scorer.train.loop import best_epoch, fit
from scorer.train.network import Examples, Network
from scorer.train.recipe import Recipe

from scorer.arrays import Array
from scorer.batching import Inputs
from scorer.errors import ScoreError
from scorer.manifest import Manifest, Stream
from scorer.metrics import measure
from scorer.overlap import ordered_map
from scorer.runtime import check_device_name

log = logging.getLogger(__name__)

SUMMARY_FIGURES = ("rows", "accuracy", "macro_f1", "roc_auc", "pr_auc", "calibration_error")


def train(data: Dataset, recipe: Recipe, device: torch.device) -> Checkpoint:
    """Fit on the training rows and calibrate on the others. Then, with `refit`, fit on both."""
    log.info(
        "Training on %s: %s rows of %d classes, and %s for validation.",
        device,
        f"{len(data.training):,}",
        len(data.labels),
        f"{len(data.validation):,}",
    )
    weights = _class_weights(data, recipe)

    def encode(rows: Rows) -> tuple[list[Stream], Examples]:
        streams = build_streams(rows.texts, len(data.labels), recipe)
        return streams, _examples(streams, rows)

    def new_network(streams: list[Stream]) -> Network:
        torch.manual_seed(recipe.seed)
        return build_network(streams, len(data.labels), recipe).to(device)

    refits = recipe.refit and len(data.everything) > len(data.training)
    stages = list(ordered_map(encode, [data.training, data.everything][: 1 + refits], 2))
    streams, used = stages.pop(0)
    network, held = new_network(streams), _examples(streams, data.validation)
    history = fit(network, used, held, weights, recipe)
    scores = network.scores(held.inputs)
    sharpness, _ = calibrate(scores, torch.from_numpy(held.classes))
    probabilities = (scores * sharpness).softmax(1).numpy()
    figures = measure(held.classes, probabilities.argmax(1), probabilities, data.labels.names)

    for streams, used in stages:
        log.info("Training again on all %s rows.", f"{len(used.classes):,}")
        network = new_network(streams)
        fit(network, used, None, weights, replace(recipe, epochs=best_epoch(history)))

    manifest = Manifest(
        labels=data.labels,
        columns=data.columns,
        label_column=data.label_column,
        streams=streams,
        batch_ids=network.batch_ids,
        prefers_gpu=network.prefers_gpu,
        recipe=asdict(recipe),
        training={
            "rows": len(used.classes),
            **data.left_out,
            "class_rows": np.bincount(used.classes).tolist(),
            "best_epoch": best_epoch(history),
            "history": history,
        },
        validation={name: figures[name] for name in SUMMARY_FIGURES},
    )
    return Checkpoint(manifest, Classifier(network.cpu(), sharpness))


def choose_device(name: str) -> torch.device:
    check_device_name(name)
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ScoreError(
            f"Cannot train on {name}, because PyTorch sees {torch.cuda.device_count()} GPUs; "
            "install its CUDA build, or use --device cpu."
        )
    return device


def _examples(streams: list[Stream], rows: Rows) -> Examples:
    return Examples(Inputs(streams, rows.texts), rows.classes, rows.weights)


def _class_weights(data: Dataset, recipe: Recipe) -> Array:
    """Return a weight for each class, such that the mean row has weight 1."""
    counts = np.bincount(data.training.classes)
    weights = 1 / counts if recipe.class_weights == "balanced" else np.ones(len(counts))
    if isinstance(recipe.class_weights, dict):
        for label, weight in recipe.class_weights.items():
            weights[data.labels.number(label, "class_weights")] = weight
    scaled: Array = weights / np.average(weights, weights=counts)
    return scaled
