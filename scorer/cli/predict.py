"""`score predict`, the shell over `scorer.predict`."""

from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import click

from scorer.cli import options
from scorer.cli.command import Command
from scorer.cli.terminal import aligned, show, show_json
from scorer.errors import UsageError

if TYPE_CHECKING:
    from scorer.model.tasks.task import Task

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

    if "-" in texts:
        raise UsageError(
            "`score predict` does not read standard input; give the text itself in place of '-', "
            "or score a file of texts with `score run`."
        )
    model = options.load_model(chosen)
    rows = predict(model, texts, explain=explain, **chosen)
    if as_json:
        show_json(rows)
    elif explain:
        show("\n\n".join(_explained(row, model.member.task) for row in rows))
    else:
        show(_table(rows, model.member.task))


def _table(rows: list[dict[str, Any]], task: "Task") -> str:
    from scorer.evaluation.report.tables import shown_value

    names = [name for name in rows[0] if name != "explanation"]
    return aligned([names, *([shown_value(task, row[name]) for name in names] for row in rows)])


def _explained(row: dict[str, Any], task: "Task") -> str:
    from scorer.evaluation.report.tables import in_label_units
    from scorer.model.tasks.regression import Regression

    def title_of(word: dict[str, Any]) -> str:
        if isinstance(task, Regression):
            return "change in the prediction"
        return f"log odds of {word.get('label', row['prediction'])}"

    def shown_effect(effect: float) -> str:
        if isinstance(task, Regression):
            return in_label_units(task, effect, "+")
        return f"{effect:+.2f}"

    parts = [_table([row], task)]
    for title, words in groupby(row["explanation"], title_of):
        # The empty first column indents the words under their row.
        lines = [["", "word", title, "in"]]
        for word in islice(words, SHOWN_WORDS):
            lines.append(["", word["word"], shown_effect(word["effect"]), word["column"]])
        if "second_text" not in row:  # With one text, there is no need to say where a word is.
            lines = [line[:-1] for line in lines]
        parts.append(aligned(lines))
    return "\n".join(parts)
