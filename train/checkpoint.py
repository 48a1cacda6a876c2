"""A trained model on disk: its manifest and weights. Loading it runs no stored code."""

import json
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from scorer.errors import ScoreError
from scorer.model.file import check_version, foreign_format
from scorer.model.manifest import Manifest
from scorer.storage.permissions import Limit
from scorer.storage.publish import published
from scorer.train.families import FAMILIES
from scorer.train.networks.classifier import Classifier, build_network
from scorer.train.recipes.recipe import make_recipe
from scorer.train.tasks.table import TRAINING_TASKS

# Format 1 stores two tensors of a linear model under other names than they have in the code.
STORED_NAMES = {"coordinates": "steps", "preconditioner": "stride"}
CODE_NAMES = {stored: name for name, stored in STORED_NAMES.items()}


class Checkpoint(NamedTuple):
    manifest: Manifest
    classifier: Classifier


def save_checkpoint(checkpoint: Checkpoint, path: Path, permissions: Sequence[Limit] = ()) -> None:
    """Write a checkpoint that is no more widely readable than the training files' `permissions`."""
    manifest, classifier = checkpoint
    stored = {
        "manifest": json.dumps(manifest.to_json()),
        "weights": _renamed(classifier.state_dict(), STORED_NAMES),
        "sharpness": classifier.inverse_temperature,
        "intercept": classifier.intercept,
    }
    with published(path, permissions) as file:
        torch.save(stored, file)


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise ScoreError(f"There is no checkpoint {path}; give the .pt file beside a model.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums.
                raise ValueError("wrong checksum")
        stored = torch.load(path, map_location="cpu", weights_only=True)
        fields = json.loads(stored["manifest"])
        check_version(str(path), fields)
        manifest = Manifest.from_json(fields)
        recipe = make_recipe(_settings(manifest))
        count = 1 if recipe.model == "cnn" else recipe.ensemble  # Its networks share the n-grams.
        members = [
            build_network(manifest.tokenizer, len(manifest.labels), recipe, manifest.architecture)
            for _ in range(count)
        ]
        classifier = Classifier(
            members, TRAINING_TASKS[recipe.task], stored["sharpness"], stored.get("intercept")
        )
        classifier.finalize()
        classifier.load_state_dict(_renamed(stored["weights"], CODE_NAMES))
    except (zipfile.BadZipFile, pickle.PickleError, ValueError, LookupError, RuntimeError) as error:
        with path.open("rb") as file:
            kind = None if zipfile.is_zipfile(path) else foreign_format(file.read(16))
        what = f"{kind}, not a checkpoint" if kind else "damaged or is not a checkpoint"
        raise ScoreError(
            f"{path} is {what}; give the .pt file that `score train` "
            "wrote beside the model, or a Hugging Face id or folder."
        ) from error
    return Checkpoint(manifest, classifier)


def _settings(manifest: Manifest) -> dict[str, Any]:
    """Return the stored recipe. Earlier releases also stored settings that the family ignores."""
    family = FAMILIES[manifest.recipe["model"]]
    settings = {key: value for key, value in manifest.recipe.items() if key in family.setting_names}
    if settings["model"] == "linear":  # A checkpoint that predates int8 weights keeps floats.
        settings.setdefault("int8_weights", False)
    return settings | {"task": manifest.task}


def _renamed(weights: Mapping[str, torch.Tensor], names: dict[str, str]) -> dict[str, torch.Tensor]:
    renamed = {}
    for key, values in weights.items():
        module, dot, name = key.rpartition(".")
        renamed[module + dot + names.get(name, name)] = values
    return renamed
