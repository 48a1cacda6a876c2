"""`score run`, the shell over `scorer.run`."""

import sys
from contextlib import nullcontext, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

import click

from scorer.cli import options, values
from scorer.cli.command import Command
from scorer.cli.options import OUTPUT, file_argument, file_option, option
from scorer.cli.terminal import show, show_json
from scorer.errors import ScoreError

if TYPE_CHECKING:
    from scorer.jobs.summary import Summary

FILTERING, JOBS = "Filtering", "Jobs"
EXAMPLES = """
    score run reviews.csv
    score run tickets.parquet -m triage.onnx --keep id --probabilities -o scored.csv
    score run tickets/ -m triage.onnx -o scored/ --prune --max-unscored 5%
    score run tickets.csv -m triage.onnx -m mood=sentiment --text body --top 2
    score run crawl/ -m lid.onnx -o english/ --where 'en>=0.65' --rejects other/ --shard 3/64
"""


@click.command("run", cls=Command, examples=EXAMPLES)
@file_argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@file_option(
    "-o",
    "--output",
    metavar="OUTPUT",
    section=OUTPUT,
    help="A file, whose extension picks the format; a folder; or - (default: NAME.scored.EXT).",
)
@option(
    "--format",
    metavar="EXT",
    section=OUTPUT,
    shell_complete=values.complete_words(["csv", "jsonl", "parquet", "tsv", "xlsx"]),
    help="The format of the outputs in a folder or a pipe (default: the input's).",
)
@option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    section=OUTPUT,
    help="An input column to keep; repeat it for more (default: all).",
)
@options.probabilities
@options.top()
@option("--prefix", section=OUTPUT, help="Put this before the names of the new columns.")
@options.as_json
@options.model(repeats=True)
@options.decision
@option(
    "--where",
    multiple=True,
    metavar="CONDITION",
    section=FILTERING,
    help="Write only the rows that pass, as in 'en>=0.65'. Before the sign goes [NAME:]LABEL, or "
    "the NAME of a regression. Repeat it for more conditions, which must all hold.",
)
@file_option(
    "--rejects",
    metavar="PLACE",
    section=FILTERING,
    help="Write the other rows here, with the first failed condition in rejected_by.",
)
@options.text()
@options.unchecked_reading  # `run` checks these itself, after it has withdrawn `_SUCCESS`.
@option("--dry-run", is_flag=True, section=JOBS, help="List what would be scored, and why.")
@option(
    "--overwrite",
    is_flag=True,
    section=JOBS,
    help="Replace a file that score did not write, or wrote from another input.",
)
@option("--prune", is_flag=True, section=JOBS, help="Delete outputs whose input is gone.")
@option(
    "--keep-orphans",
    is_flag=True,
    section=JOBS,
    help="Keep outputs whose input is gone, and still succeed.",
)
@option(
    "--max-unscored",
    type=values.share,
    metavar="SHARE",
    section=JOBS,
    help="Hold back a file in which a larger share of the rows cannot be scored.",
)
@option(
    "--max-drift",
    type=values.share,
    metavar="SHARE",
    section=JOBS,
    help="Hold back a file that differs from the training data by this much more than chance.",
)
@file_option("--bad-rows", section=JOBS, help="Collect malformed rows here, and go on.")
@option(
    "--shard",
    metavar="I/N",
    section=JOBS,
    help="Score only shard I of N of the files, counted from 0. A last run without this option "
    "writes _SUCCESS.",
)
@option("--ray", metavar="ADDRESS", section=JOBS, help="Spread the files over this Ray cluster.")
def command(inputs: tuple[str, ...], as_json: bool = False, **chosen: Any) -> None:
    """Score Parquet, CSV or JSON Lines files.

    Each INPUT is a file, a folder, a glob or an s3:// URL, or - for a pipe.
    """
    from scorer.jobs.run import run

    # Ray prints notices, which must not get mixed with the summary.
    notices = redirect_stdout(sys.stderr) if "ray" in chosen else nullcontext()
    try:
        with notices:
            summary = run(inputs, progress=True, **chosen)
    except ScoreError as error:
        if error.summary and (as_json or error.summary.device):
            with suppress(OSError):  # The run's own failure matters more than a failure to print.
                _report(error.summary, as_json)
        raise
    _report(summary, as_json)


def _report(summary: "Summary", as_json: bool) -> None:
    sys.stdout.flush()  # If rows went to a pipe, the summary must not come before their failure.
    stream = sys.stderr if "standard output" in (summary.output, summary.rejects) else sys.stdout
    if as_json:
        show_json(vars(summary), stream)
    else:
        show(summary, stream)
