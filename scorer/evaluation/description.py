"""What a model file says of itself."""

from typing import Any

from scorer.model.file import Name, open_model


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
        "labels": manifest.labels.values,
        "label_type": manifest.labels.type,
        "vocabulary": [stream.encoder.size for stream in streams],
        "max_length": [stream.max_length for stream in streams],
        "precision": manifest.precision,
        "agreement": manifest.agreement,
        "architecture": manifest.architecture,
        "recipe": manifest.recipe,
        "training": manifest.training,
        "validation": manifest.validation,
    }
