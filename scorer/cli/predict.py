"""`score predict`, the shell over `scorer.predict`."""

from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import click

from scorer.cli import options
from scorer.cli.command import Command
from scorer.cli.terminal import aligned, show, show_json

if TYPE_CHECKING:
    from scorer.evaluation.evaluator import Evaluator

SHOWN_WORDS = 10
EXAMPLES = """
    score predict "A warm and funny film" "Two hours of my life, wasted"
    score predict "My invoice is wrong" -m triage.onnx --explain
    score predict --json -- "-awful-"
"""


@click.command("predict", cls=Command, examples=EXAMPLES)
@click.argument("texts", nargs=-1, required=True, metavar="TEXT...")
@options.option(
    "--explain", is_flag=True, section=options.OUTPUT, help="Show the words that mattered most."
)
@options.probabilities
@options.top()
@options.as_json
@options.model()
@options.decision
def command(
    texts: tuple[str, ...], as_json: bool = False, explain: bool = False, **chosen: Any
) -> None:
    """Score texts typed on the command line.

    Each TEXT is one row. A model of several text columns takes that many for each row.
    """
    from scorer.evaluation.predictions import predict
    from scorer.evaluation.tasks import evaluator_of

    model = options.load_model(chosen)
    rows = predict(model, texts, explain=explain, **chosen)
    if as_json:
        show_json(rows)
    elif explain:
        show("\n\n".join(_explained(row, evaluator_of(model)) for row in rows))
    else:
        show(_table(rows, evaluator_of(model)))


def _table(rows: list[dict[str, Any]], evaluator: "Evaluator") -> str:
    names = [name for name in rows[0] if name != "explanation"]
    return aligned([names, *([evaluator.shown(row[name]) for name in names] for row in rows)])


def _explained(row: dict[str, Any], evaluator: "Evaluator") -> str:
    def title_of(influence: dict[str, Any]) -> str:
        return evaluator.effect_title(row["prediction"], influence)

    parts = [_table([row], evaluator)]
    for title, influences in groupby(row["explanation"], title_of):
        # The empty first column indents the words under their row.
        lines = [["", "word", title, "in"]]
        for influence in islice(influences, SHOWN_WORDS):
            effect = evaluator.shown_effect(influence["effect"])
            lines.append(["", influence["word"], effect, influence["column"]])
        if "second_text" not in row:  # With one text, there is no need to say where a word is.
            lines = [line[:-1] for line in lines]
        parts.append(aligned(lines))
    return "\n".join(parts)
