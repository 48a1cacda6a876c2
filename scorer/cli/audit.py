"""`score audit`, the shell over `scorer.audit`."""

from typing import Any

import click

from scorer.cli import options, training_options, values
from scorer.cli.command import Command
from scorer.cli.options import OUTPUT, file_argument, file_option, option
from scorer.cli.terminal import show
from scorer.cli.training_options import TRAINING

EXAMPLES = """
    score audit tickets.csv --text body --label queue -o suspects.csv
    score audit posts/ --text body --label tags --label-separator , -o suspects.xlsx
"""


@click.command("audit", cls=Command, examples=EXAMPLES)
@file_argument("data", nargs=-1, required=True, metavar="DATA...")
@options.labelled_columns
@file_option(
    "-o",
    "--output",
    required=True,
    section=OUTPUT,
    help="The ranked rows, in the format of this name's extension.",
)
@option("--prefix", metavar="TEXT", section=OUTPUT, help="Start the new columns' names with this.")
@option("--overwrite", is_flag=True, section=OUTPUT, help="Replace the output if it exists.")
@training_options.task
@training_options.settings("Change a setting of the default model, as for `score train`.")
@options.threads(TRAINING)
@options.reading("data")
def command(data: tuple[str, ...], output: str, **chosen: Any) -> None:
    """Rank labelled rows by how likely their label is wrong.

    DATA is what `score train` takes. Each row is judged by a default model that was trained
    without it, and is written with all its columns and a suggested label.
    """
    from scorer.fitting import audit

    values.refuse_conflicting_settings(chosen.get("settings", ()))
    rows = audit(data, output, **chosen)
    show(f"Wrote {len(rows):,} rows to {output}, with the likeliest wrong label first.")
