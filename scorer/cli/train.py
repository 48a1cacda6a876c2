"""Train a model, and write it as one ONNX file."""

import argparse
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from scorer.cli import options
from scorer.errors import ScoreError
from scorer.train.recipes.recipe import load_recipe, shipped_recipes


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a labelled file, or a folder with a subfolder of text files for each label",
    )
    options.add_text(parser, "the text column; twice for pairs")
    parser.add_argument("--label", metavar="COLUMN", help="the label column")
    parser.add_argument(
        "-o",
        "--output",
        type=options.file_ending(".onnx"),
        required=True,
        metavar="MODEL.onnx",
        help="the checkpoint goes beside it, as MODEL.pt",
    )
    parser.add_argument(
        "--recipe",
        metavar="NAME|FILE.toml",
        help=f"a file of settings, or one of: {', '.join(shipped_recipes())}",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="change one of the recipe's settings",
    )
    held_out = parser.add_mutually_exclusive_group()
    held_out.add_argument(
        "--validation", metavar="FILE", help="validate on these rows, not on a split"
    )
    held_out.add_argument(
        "--group", metavar="COLUMN", help="keep rows that share a value on one side of the split"
    )
    parser.add_argument("--weight", metavar="COLUMN", help="how many rows each row counts as")
    parser.add_argument(
        "--vectors",
        action="append",
        default=[],
        metavar="FILE",
        help="GloVe text, .vec, .bin, .gz or ARCHIVE.zip:MEMBER; several are averaged",
    )
    options.add_precision(parser)
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    options.add_json(parser)
    options.add_reading(parser)


def execute(arguments: argparse.Namespace) -> None:
    default = "pair" if len(arguments.text) == 2 else "default"
    name = default if arguments.recipe in (None, "default") else arguments.recipe
    recipe = load_recipe(name, arguments.settings)

    _spare_foreign_checkpoint(arguments.output.with_suffix(".pt"))

    from scorer.tables.reader import ReadOptions
    from scorer.train.data.dataset import Sources
    from scorer.train.data.preparation import prepare

    reading = ReadOptions(**options.fields_of(ReadOptions, arguments))
    sources = Sources(**options.fields_of(Sources, arguments), reading=reading)
    # Importing PyTorch and its exporter takes as long as preparing the rows, so do both at once.
    with ThreadPoolExecutor(1) as background:
        prepared = background.submit(prepare, sources, recipe)
        if recipe.model == "transformer":  # which imports PyTorch itself
            prepared.result()
        from scorer.export.build import train_and_export
        from scorer.export.precision import Precision

    target = Precision(**options.fields_of(Precision, arguments))
    manifest = train_and_export(prepared.result(), arguments.output, arguments.device, target)
    figures = manifest.validation
    if arguments.json:
        report = {"model": str(arguments.output), "training": manifest.training}
        print(json.dumps(report | {"validation": figures}, indent=2))
    else:
        print(
            f"Wrote {arguments.output}. On {figures['rows']:,} validation rows: accuracy "
            f"{figures['accuracy']:.4f}, macro F1 {figures['macro_f1']:.4f}, calibration error "
            f"{figures['calibration_error']:.4f}."
        )


def _spare_foreign_checkpoint(path: Path) -> None:
    """The user did not type this name, and may have a PyTorch file of their own that has it."""
    with suppress(zipfile.BadZipFile, KeyError, OSError), zipfile.ZipFile(path) as archive:
        if b'{"format_version"' in archive.open("archive/data.pkl").read(200):
            return
    if path.exists():
        raise ScoreError(
            f"The checkpoint would replace {path}, which is not one of score's; change -o."
        )
