"""Score texts typed on the command line."""

import argparse
import json
import logging

from scorer.cli import options
from scorer.cli.layout import aligned
from scorer.errors import ScoreError

log = logging.getLogger(__name__)


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", nargs="+", metavar="TEXT", help="one row each")
    options.add_model(parser)
    options.add_probabilities(parser)
    options.add_decision(parser)
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.decision import Decision
    from scorer.model import load

    model = load(arguments.model, arguments.device, arguments.threads)
    log.info("Model %s on %s.", model.file.name, model.device)
    results = model.score(arguments.texts, **options.fields_of(Decision, arguments))
    if results["confidence"].null_count == len(results):
        raise ScoreError("Every text is blank; give something to score.")
    rows = [
        row | {"text": text} for row, text in zip(results.to_pylist(), arguments.texts, strict=True)
    ]
    if arguments.json:
        print(json.dumps(rows, indent=2))
    else:
        print(aligned([list(rows[0]), *(list(row.values()) for row in rows)]))
