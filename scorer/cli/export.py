"""Turn a checkpoint or a Hugging Face classifier into one checked ONNX file."""

import argparse
from pathlib import Path

from scorer.cli import options
from scorer.errors import ScoreError, UsageError


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="CHECKPOINT|HUB_ID|FOLDER",
        help="the .pt file that `score train` wrote, or a Hugging Face model",
    )
    parser.add_argument(
        "-o", "--output", type=options.file_ending(".onnx"), required=True, metavar="MODEL.onnx"
    )
    options.add_precision(parser)
    parser.add_argument(
        "--sample", type=Path, metavar="FILE", help="check on these rows as well as generated ones"
    )
    options.add_text(
        parser, "the sample's text column, which an imported model then expects; twice for pairs"
    )
    parser.add_argument(
        "--labels",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B",
        help="rename an imported model's labels, in its order",
    )
    options.add_reading(parser)


def execute(arguments: argparse.Namespace) -> None:
    source = Path(arguments.source)
    is_checkpoint = source.is_file() or (source.suffix == ".pt" and not source.is_dir())
    if source.resolve() == arguments.output.resolve():
        raise UsageError("The model would replace the checkpoint; change -o.")
    if arguments.source.startswith((".", "/")) and not source.exists():
        raise ScoreError(f"There is no checkpoint or folder {arguments.source}; check the name.")
    if len(arguments.text) > 2:
        raise UsageError("Give --text once, or twice for pairs.")
    if is_checkpoint and arguments.labels:
        raise UsageError("A checkpoint keeps its training labels; leave out --labels.")

    from scorer.export.build import export
    from scorer.export.precision import Precision
    from scorer.model.sample import read_sample
    from scorer.tables.reader import ReadOptions
    from scorer.train.checkpoint import load_checkpoint

    if is_checkpoint:
        checkpoint, original = load_checkpoint(source), None
    else:
        from scorer.export.imported import import_classifier

        checkpoint, original = import_classifier(arguments.source, arguments.text, arguments.labels)
    reading = ReadOptions(**options.fields_of(ReadOptions, arguments))
    sample = arguments.sample and read_sample(
        arguments.sample, reading, arguments.text, checkpoint.manifest
    )
    target = Precision(**options.fields_of(Precision, arguments))
    export(checkpoint, arguments.output, sample, target, original)
    print(f"Wrote {arguments.output}.")
