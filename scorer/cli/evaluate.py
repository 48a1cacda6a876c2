"""`score eval`, the shell over `scorer.evaluation.evaluate.evaluate`."""

import json
from typing import Any

import click

from scorer.cli import options, values
from scorer.cli.command import Command
from scorer.cli.options import INPUT, OUTPUT, file_argument, file_option, option
from scorer.cli.terminal import aligned, show
from scorer.evaluation.figures import cascade_table, class_table, mistakes_table, notes, overall

MAX_MATRIX = 12  # With more classes, a list of the commonest mistakes is easier to read.
EXAMPLES = """
    score eval test.csv -m triage.onnx --html report.html
    score eval test.csv -m triage.onnx --label queue --json
    score eval test.csv -m fast.onnx --escalate bert.onnx
"""


@click.command("eval", cls=Command, examples=EXAMPLES)
@file_argument("data")
@options.text()
@option(
    "--label", metavar="COLUMN", section=INPUT, help="The label column (default: the model's own)."
)
@option(
    "--metric",
    type=click.Choice(["fnc"]),
    section=OUTPUT,
    help="Add the Fake News Challenge score.",
)
@file_option(
    "--html",
    type=values.file_ending(".html", ".htm"),
    metavar="REPORT.html",
    section=OUTPUT,
    help="Also write a page with plots.",
)
@options.as_json
@options.model(default_below="the recommended one")
@options.decision
@options.reading
def command(data: str, as_json: bool = False, **chosen: Any) -> None:
    """Measure a model on labelled rows.

    DATA is a labelled file, or a folder with a subfolder of text files for each label.
    """
    from scorer.evaluation.evaluate import evaluate

    below = chosen.get("below")
    model = options.load_model(chosen)
    figures = evaluate(model, data, below=below, **chosen)
    if as_json:
        _show_json(figures)
    else:
        show(_report(figures))


def _show_json(figures: dict[str, Any]) -> None:
    """Print the confusion matrix last and one row at a time, as it can have millions of cells."""
    others = dict(figures)
    *rows, last_row = others.pop("confusion_matrix")
    opening = json.dumps(others, indent=2).removesuffix("\n}")
    show(f'{opening},\n  "confusion_matrix": [')
    for row in rows:
        show(f"    {json.dumps(row)},")
    show(f"    {json.dumps(last_row)}\n  ]\n}}")


def _report(figures: dict[str, Any]) -> str:
    names = list(figures["classes"])
    matrix = figures["confusion_matrix"]
    if len(names) > MAX_MATRIX:
        confusions = mistakes_table(figures, MAX_MATRIX)
    else:
        confusions = [["label \\ prediction", *names]]
        confusions += [[name, *row] for name, row in zip(names, matrix, strict=True)]
    headline = [[title, value] for title, value in overall(figures).items()]
    tables = [headline, class_table(figures), confusions]
    if "cascade" in figures:
        tables.append(cascade_table(figures["cascade"]))
    return "\n\n".join(["\n".join(notes(figures)), *map(aligned, tables)])
