"""What a model file says of itself."""

from typing import Any

from scorer.model.file import Name, open_model

HEADLINE_FIGURES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "calibration_error": "calibration error",
}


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


def validation_sentence(figures: dict[str, Any]) -> str:
    """Say how a model did on its validation rows."""
    source = "cross-validated rows" if figures["folds"] > 1 else "validation rows"
    if figures["weighted"]:
        source += ", weighted to the mix of classes"
    parts = []
    for name, title in HEADLINE_FIGURES.items():
        if name in figures["intervals"]:
            low, high = figures["intervals"][name]
            parts.append(f"{title} {figures[name]:.4f} ({low:.4f} to {high:.4f})")
    return f"On {figures['rows']:,} {source}, with 95% intervals: {', '.join(parts)}."
