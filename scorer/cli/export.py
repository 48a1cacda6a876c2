"""Turn a checkpoint into one ONNX file, checked against PyTorch."""

import argparse
from pathlib import Path

from scorer.cli import options
from scorer.errors import UsageError


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, metavar="CHECKPOINT", help="the .pt file that `score train` wrote"
    )
    parser.add_argument(
        "-o", "--output", type=options.file_ending(".onnx"), required=True, metavar="MODEL.onnx"
    )
    parser.add_argument(
        "--sample", type=Path, metavar="FILE", help="check on these rows as well as generated ones"
    )
    options.add_reading(parser)


def execute(arguments: argparse.Namespace) -> None:
    from scorer.export.build import export_checkpoint
    from scorer.tables.reader import Reading

    if arguments.checkpoint.resolve() == arguments.output.resolve():
        raise UsageError("The model would replace the checkpoint; change -o.")
    reading = Reading(**options.fields_of(Reading, arguments))
    export_checkpoint(arguments.checkpoint, arguments.output, arguments.sample, reading)
    print(f"Wrote {arguments.output}.")
