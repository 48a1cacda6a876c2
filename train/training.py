"""From prepared rows to a calibrated checkpoint."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from scorer.compute.arrays import Array
from scorer.errors import ScoreError
from scorer.evaluation.metrics import measure
from scorer.model.manifest import Manifest
from scorer.model.sessions import check_device_name
from scorer.train.calibration import calibrate
from scorer.train.checkpoint import Checkpoint
from scorer.train.data.dataset import Dataset
from scorer.train.data.preparation import Examples, Prepared, Stage
from scorer.train.loop import History, best_epoch, fit
from scorer.train.networks.classifier import Classifier, build_network
from scorer.train.networks.network import Network
from scorer.train.recipes.recipe import Recipe, applicable

log = logging.getLogger(__name__)

SUMMARY_FIGURES = ("rows", "accuracy", "macro_f1", "roc_auc", "pr_auc", "calibration_error")


def train(prepared: Prepared, device: torch.device) -> Checkpoint:
    """Fit on the training rows and calibrate on the others. Then, with `refit`, fit on both."""
    data, recipe, stage, held, refit = prepared
    log.info(
        "Training on %s: %s rows of %d classes, and %s for validation.",
        device,
        f"{len(data.training):,}",
        len(data.labels),
        f"{len(data.validation):,}",
    )
    weights = _class_weights(data, recipe)
    architecture = dict(stage.base.architecture) if stage.base else {}

    def learn(
        stage: Stage, held: Examples | None, member: int, epochs: int
    ) -> tuple[Network, History]:
        if recipe.ensemble > 1:
            log.info("Member %d of %d.", member + 1, recipe.ensemble)
        settings = replace(recipe, seed=recipe.seed + member, epochs=epochs)
        torch.manual_seed(settings.seed)
        network = build_network(stage.tokenizer, len(data.labels), settings, architecture)
        network.start_from(stage)
        return network, fit(network.to(device), stage.examples, held, weights, settings)

    learned = [learn(stage, held, member, recipe.epochs) for member in range(recipe.ensemble)]
    members = [network for network, _ in learned]
    histories = [history for _, history in learned]
    scores = Classifier(members).scores(held.inputs)
    inverse_temperature, _ = calibrate(scores, held)
    rows = np.arange(len(scores))
    if data.unused:  # The weights restore the mix of classes, so the figures follow them too.
        rows = rows.repeat(np.rint(4 * held.weights).astype(int).clip(1))
    probabilities = (scores * inverse_temperature).softmax(1).numpy()[rows]
    figures = measure(held.classes[rows], probabilities.argmax(1), probabilities, data.labels.names)
    figures["rows"] = len(scores)

    if refit:
        stage = refit
        log.info("Training again on all %s rows.", f"{len(data.everything):,}")
        members = [learn(stage, None, k, best_epoch(h))[0] for k, h in enumerate(histories)]

    manifest = Manifest(
        labels=data.labels,
        columns=data.columns,
        label_column=data.label_column,
        tokenizer=stage.tokenizer,
        batch_ids=members[0].batch_ids,
        prefers_gpu=members[0].prefers_gpu,
        architecture=architecture,
        recipe=applicable(recipe),
        training={
            **_statistics(stage.examples, held),
            **data.left_out,
            "best_epoch": best_epoch(histories[0]),
            "history": histories[0],
        },
        validation={name: figures[name] for name in SUMMARY_FIGURES},
    )
    return Checkpoint(manifest, Classifier(members, inverse_temperature).cpu())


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


def _statistics(used: Examples, held: Examples) -> dict[str, Any]:
    """Unknown words are counted in validation rows, which the vocabulary did not see."""
    return {
        "rows": len(used.classes),
        "class_rows": np.bincount(used.classes).tolist(),
        "mean_words": float(used.inputs.words.mean()),
        "unknown_word_rate": float(held.inputs.unknown.sum() / max(1, held.inputs.words.sum())),
    }


def _class_weights(data: Dataset, recipe: Recipe) -> Array:
    """Return a weight for each class, such that the mean row has weight 1."""
    counts = np.bincount(data.everything.classes)
    weights = np.ones(len(counts))
    if isinstance(recipe.class_weights, dict):
        for label, weight in recipe.class_weights.items():
            weights[data.labels.number(label, "class_weights")] = weight
    elif recipe.class_weights == "balanced":
        weights /= counts
    elif recipe.class_weights != "none":
        weights /= counts ** float(recipe.class_weights)
    scaled: Array = weights / np.average(weights, weights=counts)
    return scaled
