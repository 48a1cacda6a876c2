"""What a model file says of itself."""

from typing import Any

from scorer.model.loaded import ModelSource, open_one
from scorer.model.manifest import Manifest
from scorer.model.scorers import Cascade, OneModel


def describe(model: ModelSource | None = None) -> dict[str, Any]:
    """Return the facts that `score info --json` prints, without loading the graph.

    A loaded cascade also has `below`, and the facts of its second model under `escalate`.
    """
    return _facts(open_one(model))


def _facts(member: OneModel) -> dict[str, Any]:
    file = member.file
    manifest = file.manifest
    streams = manifest.tokenizer.streams
    facts = {
        "model": file.name,
        "sha256": file.sha256,
        "bytes": len(file.content),
        "task": manifest.task,
        "text_columns": manifest.columns,
        "label_column": manifest.label_column,
        **manifest.scoring_task.facts(),
        "vocabulary": [stream.encoder.size for stream in streams],
        "max_length": [stream.max_length for stream in streams],
        "precision": manifest.precision,
        "agreement": manifest.agreement,
        "architecture": manifest.architecture,
        "recipe": manifest.recipe,
        "training": readable_training(manifest),
        "validation": manifest.validation,
    }
    if isinstance(member, Cascade):
        facts |= {"below": member.below, "escalate": _facts(member.second)}
    return facts


def readable_training(manifest: Manifest) -> dict[str, Any]:
    """Return the facts about training, without the fingerprint, which only a program can use."""
    return {name: value for name, value in manifest.training.items() if name != "fingerprint"}
