"""Measure a model on labelled rows."""

import argparse
import json
from pathlib import Path
from typing import Any

from scorer.cli import options
from scorer.cli.layout import aligned
from scorer.errors import listing

MAX_MATRIX = 12  # with more classes, a list of the commonest mistakes is easier to read
TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "roc_auc": "ROC AUC",
    "pr_auc": "Precision-recall AUC",
    "calibration_error": "Calibration error",
}


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a file of texts and labels")
    options.add_model(parser)
    options.add_text(parser)
    parser.add_argument("--label", metavar="COLUMN", help="default: the model's label column")
    options.add_decision(parser)
    options.add_json(parser)
    options.add_reading(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.decision import Decision
    from scorer.evaluation import evaluate
    from scorer.model import load
    from scorer.tables.reader import Reading

    result = evaluate(
        load(arguments.model, arguments.device, arguments.threads),
        arguments.data,
        arguments.text,
        arguments.label,
        Decision(**options.fields_of(Decision, arguments)),
        Reading(**options.fields_of(Reading, arguments)),
    )
    print(json.dumps(result.figures, indent=2) if arguments.json else _report(result.figures))


def _report(figures: dict[str, Any]) -> str:
    notes = [f"{figures['rows']:,} rows, with model {figures['model']} on {figures['device']}."]
    if figures["unscored"]:
        notes.append(f"No prediction, counted as wrong: {figures['unscored']:,}.")
    if figures["unlabelled"]:
        notes.append(f"No label, left out: {figures['unlabelled']:,}.")
    if figures["unknown_labels"]:
        notes.append(f"Labels that the model never saw: {listing(figures['unknown_labels'])}.")
    columns = ["precision", "recall", "f1", "support"]
    classes = [[name, *(row[c] for c in columns)] for name, row in figures["classes"].items()]
    return "\n\n".join(
        [
            "\n".join(notes),
            aligned([[title, figures[key]] for key, title in TITLES.items() if key in figures]),
            aligned([["label", *columns], *classes]),
            _confusions(list(figures["classes"]), figures["confusion_matrix"]),
        ]
    )


def _confusions(names: list[str], matrix: list[list[int]]) -> str:
    if len(names) <= MAX_MATRIX:
        rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
        return aligned([["label \\ prediction", *names], *rows])
    mistakes = [
        (names[truth], names[guess], count)
        for truth, row in enumerate(matrix)
        for guess, count in enumerate(row)
        if count and truth != guess
    ]
    mistakes.sort(key=lambda mistake: -mistake[2])
    return aligned([("label", "mistaken for", "rows"), *mistakes[:MAX_MATRIX]])
