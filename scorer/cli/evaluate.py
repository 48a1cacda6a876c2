"""Measure a model on labelled rows."""

import argparse
import json
from typing import Any

from scorer.cli import options
from scorer.cli.layout import aligned

MAX_MATRIX = 12  # with more classes, a list of the commonest mistakes is easier to read


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a labelled file, or a folder for each label")
    options.add_model(parser)
    options.add_cascade(parser, "the recommended one")
    options.add_text(parser)
    parser.add_argument("--label", metavar="COLUMN", help="default: the model's label column")
    parser.add_argument("--metric", choices=["fnc"], help="add the Fake News Challenge score")
    parser.add_argument(
        "--html",
        type=options.file_ending(".html", ".htm"),
        metavar="REPORT",
        help="also write a page with plots",
    )
    options.add_decision(parser)
    options.add_json(parser)
    options.add_reading(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.evaluation.evaluate import evaluate
    from scorer.evaluation.metrics import fnc_score
    from scorer.model.decision import Decision
    from scorer.tables.reader import ReadOptions

    model = options.loaded_model(arguments)
    result = evaluate(
        model,
        arguments.data,
        arguments.text,
        arguments.label,
        Decision(**options.fields_of(Decision, arguments)),
        ReadOptions(**options.fields_of(ReadOptions, arguments)),
        arguments.below,
    )
    if arguments.metric:
        unrelated = model.manifest.labels.number("unrelated", "--metric fnc")
        result.figures["fnc_score"] = fnc_score(result.truth, result.predicted, unrelated)
    if arguments.html:
        from scorer.evaluation.page import write_page

        write_page(result, model.manifest, arguments.html)
    print(json.dumps(result.figures, indent=2) if arguments.json else _report(result.figures))


def _report(figures: dict[str, Any]) -> str:
    from scorer.evaluation.figures import (
        CLASS_FIGURES,
        TITLES,
        cascade_table,
        commonest_mistakes,
        notes,
    )

    names, matrix = list(figures["classes"]), figures["confusion_matrix"]
    classes = [[name, *map(row.get, CLASS_FIGURES)] for name, row in figures["classes"].items()]
    confusions = [
        ["label \\ prediction", *names],
        *([n, *row] for n, row in zip(names, matrix, strict=True)),
    ]
    if len(names) > MAX_MATRIX:
        mistakes = commonest_mistakes(names, matrix)[:MAX_MATRIX]
        confusions = [["label", "mistaken for", "rows"], *mistakes]
    overall = [[title, figures[key]] for key, title in TITLES.items() if key in figures]
    tables = [overall, [["label", *CLASS_FIGURES], *classes], confusions]
    if "cascade" in figures:
        tables.append(cascade_table(figures["cascade"]))
    return "\n\n".join(["\n".join(notes(figures)), *map(aligned, tables)])
