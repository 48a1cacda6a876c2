"""Options that `score train` shares with `score export` or with `score audit`."""

import click

from scorer.cli import values
from scorer.cli.options import OUTPUT, Decorator, file_option, option, together
from scorer.train.recipes.recipe import setting_names
from scorer.train.tasks import TASK_NAMES

TRAINING = "Training"


def model_output(meaning: str) -> Decorator:
    return together(
        file_option(
            "-o",
            "--output",
            type=values.file_ending(".onnx"),
            required=True,
            metavar="MODEL.onnx",
            section=OUTPUT,
            help=meaning,
        ),
        option(
            "--overwrite",
            is_flag=True,
            section=OUTPUT,
            help="Replace files that score did not write.",
        ),
    )


def settings(meaning: str) -> Decorator:
    return option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        section=TRAINING,
        shell_complete=values.complete_words(f"{name}=" for name in setting_names()),
        help=meaning,
    )


task = option(
    "--task",
    type=click.Choice(list(TASK_NAMES)),
    section=TRAINING,
    help="A row has one label, several, or a number (default: by the labels).",
)
