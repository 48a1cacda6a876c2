"""A trained model on disk: its manifest and weights, and nothing that runs when it is loaded."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import NamedTuple

import torch

from scorer.errors import ScoreError
from scorer.model.file import check_version
from scorer.model.manifest import Manifest
from scorer.storage.publish import published
from scorer.train.networks.classifier import Classifier, build_network
from scorer.train.recipes.recipe import make_recipe


class Checkpoint(NamedTuple):
    manifest: Manifest
    classifier: Classifier


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    manifest, classifier = checkpoint
    stored = {
        "manifest": json.dumps(manifest.to_json()),
        "weights": classifier.state_dict(),
        "sharpness": classifier.sharpness,
    }
    with published(path) as file:
        torch.save(stored, file)


def load_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise ScoreError(f"There is no checkpoint {path}; give the .pt file beside a model.")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums
                raise ValueError("wrong checksum")
        stored = torch.load(path, map_location="cpu", weights_only=True)
        fields = json.loads(stored["manifest"])
        check_version(str(path), fields)
        manifest = Manifest.from_json(fields)
        recipe = make_recipe(manifest.recipe)
        members = [
            build_network(manifest.tokenizer, len(manifest.labels), recipe, manifest.architecture)
            for _ in range(recipe.ensemble)
        ]
        classifier = Classifier(members, stored["sharpness"])
        classifier.load_state_dict(stored["weights"])
    except (zipfile.BadZipFile, pickle.PickleError, ValueError, LookupError, RuntimeError) as error:
        raise ScoreError(
            f"{path} is damaged or is not a checkpoint; give the .pt file that `score train` "
            "wrote beside the model, or a Hugging Face id or folder."
        ) from error
    return Checkpoint(manifest, classifier)
