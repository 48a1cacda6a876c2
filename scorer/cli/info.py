"""`score info`, the shell over `scorer.describe`."""

from typing import Any

import click

from scorer.cli import options
from scorer.cli.command import Command
from scorer.cli.terminal import aligned, show, show_json
from scorer.errors import listing

EXAMPLES = """
    score info triage.onnx
    score info --json
"""


@click.command("info", cls=Command, examples=EXAMPLES)
@options.file_argument("model", required=False)
@options.as_json
def command(model: str | None = None, as_json: bool = False) -> None:
    """Describe a model file.

    The default MODEL is $SCORE_MODEL, or else the built-in 'sentiment'.
    """
    from scorer.evaluation.description import describe

    facts = describe(model)
    if as_json:
        show_json(facts)
    else:
        show(aligned([row for name, value in facts.items() for row in _rows(name, value)]))


def _rows(name: str, value: Any) -> list[tuple[str, Any]]:
    """Flatten a fact by one level. What is nested more deeply is only in the JSON."""
    from scorer.evaluation.figures import FIGURES
    from scorer.evaluation.report.sentences import constant_sentence

    if isinstance(value, dict):
        flat = {key: item for key, item in value.items() if not isinstance(item, dict | list)}
        if name == "recipe":  # Four decimals would show a learning rate of 2e-05 as 0.0000.
            return [row for key, item in flat.items() for row in _rows(f"{name}.{key}", item)]
        if name == "validation":
            for key, interval in value.get("intervals", {}).items():
                if key in FIGURES:
                    figure, low, high = map(FIGURES[key].written, [value[key], *interval])
                    flat[key] = f"{figure} (95% interval {low} to {high})"
            if "constant" in value:
                flat["constant"] = constant_sentence(value)
        return [(f"{name}.{key}", item) for key, item in flat.items()]
    if not isinstance(value, list):
        return [(name, f"{value:.10g}" if isinstance(value, float) else value)]
    if not value:
        return []
    if isinstance(value[0], str):
        return [(name, listing(value))]
    return [(name, ", ".join(map(str, value)))]
