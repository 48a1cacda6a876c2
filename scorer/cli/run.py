"""Score a Parquet, CSV or JSON Lines file."""

import argparse
import json

from scorer.cli import options


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="the file to score")
    parser.add_argument(
        "-o", "--output", help="its extension picks the format (default: NAME.scored.EXT)"
    )
    options.add_model(parser)
    options.add_text(parser)
    parser.add_argument(
        "--keep", action="append", metavar="COLUMN", help="an input column to keep (default: all)"
    )
    options.add_probabilities(parser)
    parser.add_argument("--prefix", default="", help="put before the new columns' names")
    options.add_decision(parser)
    options.add_json(parser)
    options.add_reading(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.job import Options, run

    summary = run(
        arguments.input,
        arguments.output,
        model=arguments.model,
        device=arguments.device,
        threads=arguments.threads,
        progress=True,
        **options.fields_of(Options, arguments),
    )
    print(json.dumps(vars(summary), indent=2) if arguments.json else summary)
