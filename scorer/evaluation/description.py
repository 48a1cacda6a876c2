"""What a model file says of itself."""

from typing import Any

from scorer.evaluation.figures import FIGURES
from scorer.model.file import Name, open_model
from scorer.model.manifest import Manifest


def describe(model: Name | None = None) -> dict[str, Any]:
    """Return the facts that `score info --json` prints, without loading the graph."""
    file = open_model(model)
    manifest = file.manifest
    streams = manifest.tokenizer.streams
    return {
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


def with_interval(figures: dict[str, Any], name: str) -> tuple[str, str, str]:
    """Write a validation figure and the ends of its interval."""
    value, (low, high) = figures[name], figures["intervals"][name]
    form = ".4g" if name in FIGURES and FIGURES[name].has_label_units else ".4f"
    return format(value, form), format(low, form), format(high, form)


def readable_training(manifest: Manifest) -> dict[str, Any]:
    """Return the facts about training, without the fingerprint, which only a program can use."""
    return {name: value for name, value in manifest.training.items() if name != "fingerprint"}


def validation_sentence(figures: dict[str, Any]) -> str:
    """Say how a model did on its validation rows."""
    source = "cross-validated rows" if figures["folds"] > 1 else "validation rows"
    if figures["weighted"]:
        source += ", weighted to the mix of classes"
    parts = []
    for name, figure in FIGURES.items():
        if figure.ends_training and name in figures["intervals"]:
            value, low, high = with_interval(figures, name)
            parts.append(f"{figure.phrase} {value} ({low} to {high})")
    return f"On {figures['rows']:,} {source}, with 95% intervals: {', '.join(parts)}."
