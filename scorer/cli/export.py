"""`score export`, the shell over `scorer.export_model`."""

from pathlib import Path
from typing import Any

import click

from scorer.cli import options, training_options
from scorer.cli.command import Command
from scorer.cli.options import INPUT, OUTPUT, file_argument, file_option, option
from scorer.cli.terminal import show

EXAMPLES = """
    score export triage.pt -o triage.onnx
    score export ./my-distilbert --labels neg,pos -o bert.onnx
    score export lid.176.ftz -o lid.onnx
    score export ./my-distilbert --precision int8 --sample reviews.csv --text body -o int8.onnx
"""


def names(text: str) -> list[str]:
    return text.split(",")


@click.command("export", cls=Command, examples=EXAMPLES)
@file_argument("source", metavar="SOURCE")
@training_options.model_output("The model file.")
@option(
    "--labels",
    type=names,
    metavar="A,B",
    section=OUTPUT,
    help="Rename an imported model's labels: list the new names in its order, or write OLD=NEW.",
)
@options.precision
@file_option("--sample", section=INPUT, help="Check on these rows as well as on generated ones.")
@options.text(
    "The sample's text column, which an imported model then expects; give it twice for pairs."
)
@options.reading("sample")
def command(source: str, output: Path, **chosen: Any) -> None:
    """Turn a checkpoint, or a Hugging Face or fastText classifier, into one checked ONNX file.

    SOURCE is the .pt file that `score train` wrote, a Hugging Face model's name or folder, or the
    .bin or .ftz file of a supervised fastText model.
    """
    from scorer.export.sources import export_model

    export_model(source, output, **chosen)
    show(f"Wrote {output}.")
