"""Describe a model file."""

import argparse
import json

from scorer.cli import options
from scorer.cli.layout import aligned
from scorer.errors import listing


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="default: $SCORE_MODEL, else 'sentiment'"
    )
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.model.file import open_model

    file = open_model(arguments.model)
    manifest = file.manifest
    facts = {
        "model": file.name,
        "sha256": file.sha256,
        "bytes": len(file.content),
        "text_columns": manifest.columns,
        "label_column": manifest.label_column,
        "labels": manifest.labels.values,
        "label_type": manifest.labels.type,
        "vocabulary": [stream.encoder.size for stream in manifest.tokenizer.streams],
        "max_length": [stream.max_length for stream in manifest.tokenizer.streams],
        "precision": manifest.precision,
        "agreement": manifest.agreement,
        "architecture": manifest.architecture,
        "recipe": manifest.recipe,
        "training": manifest.training,
        "validation": manifest.validation,
    }
    if arguments.json:
        print(json.dumps(facts, indent=2))
        return
    rows = []
    for name, value in facts.items():
        if isinstance(value, dict):
            rows += [[f"{name}.{k}", v] for k, v in value.items() if not isinstance(v, dict | list)]
        elif isinstance(value, list):
            rows.append([name, listing(value) if isinstance(value[0], str) else str(value)[1:-1]])
        else:
            rows.append([name, value])
    print(aligned(rows))
