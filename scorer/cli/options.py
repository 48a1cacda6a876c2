"""Options that several commands share, as decorators."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from scorer.cli import values
from scorer.cli.command import GENERAL, Option

if TYPE_CHECKING:
    from scorer.model.loaded import Model

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

# The headings of the help.
INPUT, OUTPUT, MODEL = "Input", "Output", "Model"
DECISION, TEXT_FILES, PRECISION = "Choosing a label", "Text files", "Precision"


def option(*flags: str, section: str = GENERAL, **settings: Any) -> Decorator:
    return click.option(*flags, cls=Option, section=section, **settings)


def file_option(*flags: str, **settings: Any) -> Decorator:
    """Declare an option whose value the shell completes as a file's name."""
    settings.setdefault("metavar", "FILE")
    return option(*flags, shell_complete=values.complete_file, **settings)


def file_argument(name: str, **settings: Any) -> Decorator:
    return click.argument(name, shell_complete=values.complete_file, **settings)


def together(*decorators: Decorator) -> Decorator:
    """Combine options, which the help then lists in this order."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def device(section: str) -> Decorator:
    return option(
        "--device",
        metavar="DEVICE",
        section=section,
        shell_complete=values.complete_words(["auto", "cpu", "cuda"]),
        help="auto (the default), cpu, cuda or cuda:N.",
    )


def threads(section: str) -> Decorator:
    return option(
        "--threads",
        type=int,
        metavar="N",
        section=section,
        help="How many threads to use (default: one for each usable core).",
    )


def model(default_below: str = "0.9", repeats: bool = False) -> Decorator:
    meaning = "The model file (default: $SCORE_MODEL, else the built-in 'sentiment')."
    if repeats:
        meaning += " Repeat it for several, whose columns start with the file's stem or with NAME."
    return together(
        file_option(
            "-m",
            "--model",
            multiple=repeats,
            metavar="[NAME=]MODEL" if repeats else "MODEL",
            section=MODEL,
            help=meaning,
        ),
        device(MODEL),
        threads(MODEL),
        file_option(
            "--escalate",
            metavar="MODEL",
            section=MODEL,
            help="A second model, for the rows that the first is unsure of.",
        ),
        option(
            "--below",
            type=values.share,
            metavar="P",
            section=MODEL,
            help=f"Escalate rows below this confidence (default: {default_below}).",
        ),
    )


def text(
    meaning: str = "The text column (default: the one that the model was trained on).",
) -> Decorator:
    return option("--text", multiple=True, metavar="COLUMN", section=INPUT, help=meaning)


def top(
    meaning: str = "Report the K likeliest labels, adding prediction_2, confidence_2 and so on.",
) -> Decorator:
    return option("--top", type=int, metavar="K", section=OUTPUT, help=meaning)


def _thresholds(
    ctx: click.Context, _: click.Parameter, pairs: tuple[tuple[str, float], ...]
) -> dict[str, float]:
    if not pairs or ctx.resilient_parsing:
        return {}
    from scorer.model.labels import label_key

    # A label can be typed in several ways, such as `Spam` and `spam`.
    values.refuse_conflicts("--threshold", [(label_key(label), limit) for label, limit in pairs])
    return dict(pairs)


as_json = option(
    "--json", "as_json", is_flag=True, section=OUTPUT, help="Print the result as JSON."
)

probabilities = option(
    "--probabilities",
    is_flag=True,
    section=OUTPUT,
    help="Add a prob_<label> column for each class.",
)

decision = together(
    option(
        "--threshold",
        "thresholds",
        multiple=True,
        type=values.threshold,
        callback=_thresholds,
        metavar="LABEL=P",
        section=DECISION,
        help="Predict LABEL exactly when its probability is at least P.",
    ),
    option(
        "--min-confidence",
        type=float,
        metavar="P",
        section=DECISION,
        help="Give no prediction when the confidence is below P.",
    ),
)

precision = together(
    option(
        "--precision",
        type=click.Choice(["fp32", "fp16", "int8"]),
        section=PRECISION,
        help="fp16 is for CUDA, and int8 for a CPU (default: fp32).",
    ),
    option(
        "--min-agreement",
        type=values.share,
        metavar="SHARE",
        section=PRECISION,
        help="Fail if fewer labels than this are the same as in fp32 (default: 0.98).",
    ),
)

unchecked_reading = together(
    file_option("--join", section=INPUT, help="Take further columns from this file."),
    option("--on", metavar="KEY", section=INPUT, help="The column that both files have."),
    option("--sheet", metavar="NAME", section=INPUT, help="The sheet to read in a workbook."),
    option(
        "--encoding",
        metavar="NAME",
        section=TEXT_FILES,
        help="An encoding such as cp1252 (default: utf-8).",
    ),
    option(
        "--delimiter",
        type=values.delimiter,
        metavar="CHARACTER",
        section=TEXT_FILES,
        help="One character, or 'tab' (default: worked out from the first lines).",
    ),
    option(
        "--no-header",
        "header",
        is_flag=True,
        flag_value=False,
        section=TEXT_FILES,
        help="The first line is a row, and the columns are called column1, column2 and so on.",
    ),
    option(
        "--quotes/--no-quotes",
        section=TEXT_FILES,
        help="Whether double quotes enclose cells (default: yes, unless a tab file misuses them).",
    ),
    option(
        "--backslash-escapes",
        is_flag=True,
        section=TEXT_FILES,
        help="A backslash escapes a quote inside quotes (default: if the first lines show it).",
    ),
)


def reading(*inputs: str) -> Decorator:
    """Declare the options that describe files, and refuse any that applies to none of the files.

    `inputs` are the command's parameters that name the files.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def checked(**chosen: Any) -> None:
            from scorer.tables.dataset import list_names, refuse_idle_options

            names = [name for key in inputs for name in list_names(chosen.get(key, ()))]
            refuse_idle_options(names, chosen)
            command(**chosen)

        return unchecked_reading(checked)

    return decorate


def load_model(chosen: dict[str, Any]) -> "Model":
    """Remove the options that `model` declares from a command's options, and load that model."""
    from scorer.model.loaded import load

    names = ("model", "device", "threads", "escalate", "below")
    return load(**{name: chosen.pop(name) for name in names if name in chosen})


labelled_columns = together(
    text("A text column; give it once for each."),
    option(
        "--label",
        multiple=True,
        metavar="COLUMN",
        section=INPUT,
        help="The label column, or once for each of several columns of 0 and 1.",
    ),
    option(
        "--label-separator",
        metavar="TEXT",
        section=INPUT,
        help="Split the label column into several labels at this text.",
    ),
)
