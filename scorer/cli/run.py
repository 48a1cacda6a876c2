"""Score Parquet, CSV or JSON Lines files."""

import argparse
import json
import sys
from contextlib import nullcontext, redirect_stdout
from typing import Any

from scorer.cli import options
from scorer.errors import ScoreError


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, folder, glob or s3:// URL, or - for a pipe",
    )
    parser.add_argument(
        "-o",
        "--output",
        help="a file, whose extension picks the format; a folder; or - (default: NAME.scored.EXT)",
    )
    parser.add_argument(
        "--format",
        metavar="EXT",
        help="of the outputs in a folder or a pipe (default: the input's)",
    )
    options.add_model(parser)
    options.add_cascade(parser)
    options.add_text(parser)
    parser.add_argument(
        "--keep", action="append", metavar="COLUMN", help="an input column to keep (default: all)"
    )
    options.add_probabilities(parser)
    parser.add_argument("--prefix", default="", help="put before the new columns' names")
    options.add_decision(parser)
    options.add_json(parser)
    options.add_reading(parser)

    jobs = parser.add_argument_group("jobs")
    for flag, description in {
        "--dry-run": "list what would be scored, and why",
        "--overwrite": "replace a file that score did not write, or wrote from another input",
        "--prune": "delete outputs whose input is gone",
    }.items():
        jobs.add_argument(flag, action="store_true", help=description)
    for flag, description in {
        "--max-unscored": "hold back a file with a larger share of blank or unmatched rows",
        "--max-drift": "hold back a file that differs more from the training data (0 to 1)",
    }.items():
        jobs.add_argument(flag, type=options.share, metavar="SHARE", help=description)
    jobs.add_argument("--bad-rows", metavar="FILE", help="collect malformed rows here, and go on")
    jobs.add_argument("--ray", metavar="ADDRESS", help="spread the files over this Ray cluster")


def execute(arguments: argparse.Namespace) -> None:
    from scorer.jobs.options import Options
    from scorer.jobs.run import run

    def report(summary: Any) -> None:
        text = json.dumps(vars(summary), indent=2) if arguments.json else summary
        print(text, file=sys.stderr if summary.output == "standard output" else sys.stdout)

    chosen = options.fields_of(Options, arguments)
    try:
        with redirect_stdout(sys.stderr) if arguments.ray else nullcontext():  # Ray prints notices
            summary = run(
                arguments.inputs, arguments.output, model=arguments.model, progress=True, **chosen
            )
    except ScoreError as error:
        if error.summary and (arguments.json or error.summary.device):
            report(error.summary)
        raise
    report(summary)
