"""`score eval`, the shell over `scorer.evaluate`."""

import json
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from scorer.cli import options, values
from scorer.cli.command import Command
from scorer.cli.options import DECISION, INPUT, OUTPUT, file_argument, file_option, option
from scorer.cli.terminal import aligned, show, show_even_if_gated

if TYPE_CHECKING:
    from scorer.model.loaded import Model

COMPARISON = "Comparing"
EXAMPLES = """
    score eval test.csv -m triage.onnx --html report.html
    score eval test.csv -m triage.onnx --label queue --json
    score eval test.csv -m triage.onnx --target-accuracy 0.95
    score eval test.csv -m new.onnx --baseline old.onnx --max-drop 0.01
    score eval test.csv -m fast.onnx --escalate bert.onnx
"""


@click.command("eval", cls=Command, examples=EXAMPLES)
@file_argument("data", nargs=-1, required=True, metavar="DATA...")
@options.text()
@option(
    "--label",
    multiple=True,
    metavar="COLUMN",
    section=INPUT,
    help="The label column, or each of several columns of 0 and 1 (default: the model's own).",
)
@option(
    "--label-separator",
    metavar="TEXT",
    section=INPUT,
    help="Split the label column at this text (default: as in training).",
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
@options.top("Also measure how often the label is among the K likeliest.")
@options.as_json
@options.model(default_below="the recommended one")
@options.decision
@option(
    "--target-accuracy",
    type=values.share,
    metavar="SHARE",
    section=DECISION,
    help="Find the --min-confidence that gives this accuracy on fresh rows.",
)
@file_option(
    "--baseline",
    metavar="MODEL",
    section=COMPARISON,
    help="Compare with this model on the same rows.",
)
@option(
    "--max-drop",
    type=values.share,
    metavar="SHARE",
    section=COMPARISON,
    help="Exit with 3 if accuracy, micro or macro F1, or R squared is more than this below the "
    "baseline's.",
)
@options.reading("data")
def command(data: tuple[str, ...], as_json: bool = False, **chosen: Any) -> None:
    """Measure a model on labelled rows.

    DATA is labelled files, folders or globs, or a folder with a subfolder of text files for each
    label.
    """
    from scorer.evaluation.evaluate import evaluate

    below = chosen.get("below", "recommended" if "escalate" in chosen else None)
    model = options.load_model(chosen)
    measure = partial(evaluate, model, data, below=below, **chosen)
    show_even_if_gated(measure, _show_json if as_json else partial(_show_tables, model))


def _show_tables(model: "Model", figures: dict[str, Any]) -> None:
    from scorer.evaluation.report.baseline import baseline_tables
    from scorer.evaluation.report.sentences import notes
    from scorer.evaluation.report.tables import terminal_tables

    task = model.member.task
    tables = terminal_tables(figures, task)
    if "baseline" in figures:
        tables += baseline_tables(figures["baseline"], task)
    show("\n\n".join(["\n".join(notes(figures)), *map(aligned, tables)]))


def _show_json(figures: dict[str, Any]) -> None:
    """Print any matrix last and one row at a time, as it can have millions of cells."""
    matrices = {name: value for name, value in figures.items() if name.endswith("_matrix")}
    others = {name: value for name, value in figures.items() if name not in matrices}
    opening = json.dumps(others, indent=2).removesuffix("\n}")
    for name, (*rows, last_row) in matrices.items():
        show(f'{opening},\n  "{name}": [')
        for row in rows:
            show(f"    {json.dumps(row)},")
        opening = f"    {json.dumps(last_row)}\n  ]"
    show(f"{opening}\n}}")
