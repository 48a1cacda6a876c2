"""Options that several commands share."""

import argparse
import dataclasses
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scorer.model.loaded import Model


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", "--model", help="model file (default: $SCORE_MODEL, else the built-in 'sentiment')"
    )
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")
    parser.add_argument("--threads", type=int, metavar="N", help="default: every usable core")


def add_cascade(parser: argparse.ArgumentParser, default: str = "0.9") -> None:
    parser.add_argument(
        "--escalate",
        metavar="MODEL",
        help="a second model, for the rows that the first is unsure of",
    )
    parser.add_argument(
        "--below",
        type=share,
        metavar="P",
        help=f"escalate below this confidence (default: {default})",
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=["fp32", "fp16", "int8"],
        default="fp32",
        help="fp16 is for CUDA, and int8 for a CPU (default: fp32)",
    )
    parser.add_argument(
        "--min-agreement",
        type=share,
        default=0.98,
        metavar="SHARE",
        help="fail if fewer labels than this are the same as in fp32 (default: 0.98)",
    )


def add_text(
    parser: argparse.ArgumentParser,
    meaning: str = "text column (default: the one that the model was trained on)",
) -> None:
    parser.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help=meaning,
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_decision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        action=Assignments,
        dest="thresholds",
        default={},
        metavar="LABEL=P",
        help="predict LABEL exactly when its probability is at least P",
    )
    parser.add_argument(
        "--min-confidence",
        type=float,
        default=0.0,
        metavar="P",
        help="give no prediction when the confidence is below P",
    )


def add_probabilities(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--probabilities", action="store_true", help="add a prob_<label> column for each class"
    )


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--join", metavar="FILE", help="take further columns from this file")
    parser.add_argument("--on", metavar="KEY", help="the column that both files have")
    group = parser.add_argument_group("text files")
    group.add_argument("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    group.add_argument(
        "--delimiter",
        type=lambda text: "\t" if text in ("tab", "\\t") else text,
        help="one character, or 'tab' (default: worked out from the first lines)",
    )
    group.add_argument(
        "--no-header",
        action="store_false",
        dest="header",
        help="the first line is a row; the columns are column1, column2 and so on",
    )
    group.add_argument(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether double quotes enclose cells (default: yes, unless a tab file misuses them)",
    )


def share(text: str) -> float:
    """Read 0.9 or 90%."""
    with suppress(ValueError):
        if 0 <= (value := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return value
    raise argparse.ArgumentTypeError(f"give a share from 0 to 1, or a percentage, not {text}")


def file_ending(*extensions: str) -> Callable[[str], Path]:
    """Accept only an output's usual name, so that a slip cannot replace some other file."""

    def path(text: str) -> Path:
        if not text.lower().endswith(extensions) or Path(text).is_dir():
            raise argparse.ArgumentTypeError(
                f"name a file that ends in {extensions[0]}, not {text!r}"
            )
        return Path(text)

    return path


class Assignments(argparse.Action):
    """Collect LABEL=P options in a dictionary."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option: str | None = None) -> None:
        label, equals, number = text.rpartition("=")
        try:
            pair = {label: float(number if equals else "")}
        except ValueError:
            parser.error(f"{option} takes LABEL=P, such as spam=0.2, not {text!r}")
        setattr(namespace, self.dest, getattr(namespace, self.dest) | pair)


def loaded_model(arguments: argparse.Namespace) -> "Model":
    from scorer.model.loaded import load

    return load(
        arguments.model, arguments.device, arguments.threads, arguments.escalate, arguments.below
    )


def fields_of(options: Any, arguments: argparse.Namespace) -> dict[str, Any]:
    """Pick the arguments that are fields of a dataclass."""
    names = {field.name for field in dataclasses.fields(options)}
    return {name: value for name, value in vars(arguments).items() if name in names}
