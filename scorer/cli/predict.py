"""Score texts typed on the command line."""

import argparse
import json
import logging
from typing import Any

from scorer.cli import options
from scorer.cli.layout import aligned
from scorer.errors import ScoreError, UsageError

log = logging.getLogger(__name__)

SHOWN_WORDS = 10


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "texts", nargs="+", metavar="TEXT", help="one row each; a pair model takes two at a time"
    )
    options.add_model(parser)
    options.add_cascade(parser)
    parser.add_argument("--explain", action="store_true", help="show the words that mattered most")
    options.add_probabilities(parser)
    options.add_decision(parser)
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.compute.arrays import from_strings
    from scorer.evaluation.explanation import explain
    from scorer.model.decision import Decision

    model = options.loaded_model(arguments)
    labels, width = model.manifest.labels, len(model.manifest.columns)
    if len(arguments.texts) % width:
        raise UsageError("This model scores pairs; give an even number of texts.")
    log.info("Model %s on %s.", model.file.name, model.device)
    texts = [text.encode(errors="replace").decode() for text in arguments.texts]
    columns = [texts[k::width] for k in range(width)]
    scores = model.scores([from_strings(column) for column in columns], model.threads)
    if scores.blank.all():
        raise ScoreError("Every text is blank; give something to score.")
    decision = Decision(**options.fields_of(Decision, arguments))
    outcome = decision.choose(scores, labels)
    rows = decision.table(outcome, model.file).to_pylist()
    for at, (row, *given) in enumerate(zip(rows, *columns, strict=True)):
        row |= dict(zip(["text", "second_text"], given, strict=False))
        if arguments.explain:
            chosen = int(outcome.classes[at])
            answerer = model.second if model.second and scores.escalated[at] else model
            chosen = answerer.manifest.labels.number(labels.values[chosen], "--explain")
            found = [] if row["prediction"] is None else explain(answerer, given, chosen)
            row["explanation"] = [influence._asdict() for influence in found]
    if arguments.json:
        print(json.dumps(rows, indent=2))
    elif arguments.explain:
        print("\n\n".join(_explained(row, width) for row in rows))
    else:
        print(_table(rows))


def _table(rows: list[dict[str, Any]]) -> str:
    return aligned([list(rows[0]), *(list(row.values()) for row in rows)])


def _explained(row: dict[str, Any], width: int) -> str:
    words = row.pop("explanation")[:SHOWN_WORDS]
    lines = [["", "word", f"log odds of {row['prediction']}", "in"]]
    lines += [["", word["word"], f"{word['effect']:+.2f}", word["column"]] for word in words]
    return _table([row]) + ("\n" + aligned([line[: 2 + width] for line in lines]) if words else "")
