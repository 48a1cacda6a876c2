"""`score train`, the shell over `scorer.fitting.train`."""

from pathlib import Path
from typing import Any

import click

from scorer.cli import options, training_options, values
from scorer.cli.command import Command
from scorer.cli.options import INPUT, file_argument, file_option, option
from scorer.cli.terminal import show, show_json
from scorer.cli.training_options import TRAINING
from scorer.train.recipes.recipe import setting_names, shipped_recipes

TEACHING = "Few labels, or none"
EXAMPLES = """
    score train tickets.csv --text body --label queue -o triage.onnx
    score train few.csv --text body --label queue --unlabelled inbox/ -o triage.onnx
    score train inbox/ --text body --classes queues.txt -o triage.onnx
    score train reviews/ --recipe imdb-lstm --set epochs=4 -o deep.onnx
    score train pairs.csv --text title --text body --label stance -o stance.onnx
    score train posts.csv --text body --label tags --label-separator , -o tags.onnx
    score train reviews.csv --text body --label stars --task regression -o stars.onnx
"""


@click.command(
    "train",
    cls=Command,
    examples=EXAMPLES,
    epilog=f"Keys for --set: {', '.join(setting_names())}.",
)
@file_argument("data", nargs=-1, required=True, metavar="DATA...")
@options.labelled_columns
@option("--weight", metavar="COLUMN", section=INPUT, help="How many rows each row counts as.")
@training_options.model_output("The model file. The checkpoint goes beside it, as MODEL.pt.")
@options.as_json
@training_options.task
@option(
    "--recipe",
    metavar="NAME|FILE.toml",
    section=TRAINING,
    shell_complete=values.complete_words(shipped_recipes(), or_file=True),
    help=f"A file of settings, or one of: {', '.join(shipped_recipes())}.",
)
@training_options.settings("Change one of the recipe's settings, such as epochs=4.")
@file_option("--validation", section=TRAINING, help="Validate on these rows, not on a split.")
@option(
    "--group",
    metavar="COLUMN",
    section=TRAINING,
    help="Keep rows that share a value on one side of the split.",
)
@file_option(
    "--vectors",
    multiple=True,
    section=TRAINING,
    help="Word vectors as GloVe text, .vec, .bin, .gz or ARCHIVE.zip:MEMBER. Several are averaged.",
)
@file_option(
    "--unlabelled",
    multiple=True,
    metavar="DATA",
    section=TEACHING,
    help="Plain text, which a sentence encoder trained on the labels, or a --teacher, will label.",
)
@file_option(
    "--classes",
    section=TEACHING,
    help="Train with no labels: a class name on each line, and any description after a tab.",
)
@file_option("--teacher", metavar="MODEL.onnx", section=TEACHING, help="Let this model label text.")
@option(
    "--teacher-rows",
    type=int,
    metavar="N",
    section=TEACHING,
    help="The most rows for a teacher to label, drawn at random (default: 20,000).",
)
@options.device(TRAINING)
@options.threads(TRAINING)
@options.precision
@options.reading("data", "validation", "unlabelled")
def command(data: tuple[str, ...], output: Path, as_json: bool = False, **chosen: Any) -> None:
    """Train a model, and write it as one ONNX file.

    DATA is labelled files, folders or globs, or a folder with a subfolder of text files for each
    label.
    """
    from scorer.evaluation.description import readable_training
    from scorer.evaluation.report.sentences import validation_sentence
    from scorer.fitting import train

    values.refuse_conflicting_settings(chosen.get("settings", ()))
    manifest = train(data, output, **chosen)
    figures = manifest.validation
    if as_json:
        training = readable_training(manifest)
        show_json({"model": str(output), "training": training, "validation": figures})
    else:
        show(f"Wrote {output}. {validation_sentence(figures)}")
