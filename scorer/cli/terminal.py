"""Print results and messages, and survive a stream that is closed or full."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TextIO
from unicodedata import east_asian_width

from scorer.errors import GateError

Report = dict[str, Any]


def show(text: object, stream: TextIO | None = None) -> None:
    """Print a result. It is flushed at once, so that a failure can name the stream."""
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        name = "standard error" if stream is sys.stderr else "standard output"
        raise OSError(error.errno, error.strerror, name) from error


def show_json(value: object, stream: TextIO | None = None) -> None:
    show(json.dumps(value, indent=2), stream)


def show_even_if_gated(
    measure: Callable[[], Report], show_report: Callable[[Report], None]
) -> None:
    """Print a report, also if a gate then fails the command."""
    try:
        report = measure()
    except GateError as error:
        with suppress(OSError):  # The gate's verdict matters more than a failure to print.
            show_report(error.summary)
        raise
    show_report(report)


def complain(message: str, prefix: str = "score: ") -> None:
    """Print a failure. If standard error is unusable too, the exit code has to say it alone."""
    with suppress(OSError):
        for line in message.split("\n"):
            print(f"{prefix}{line}", file=sys.stderr)


def flush_streams() -> None:
    """Drop what cannot be written, or Python would try again at exit and print a traceback."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Line up columns. Control characters in users' text are shown, not obeyed."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(_padded, row, widths)).rstrip() for row in cells]
    return "\n".join(lines)


def _width(text: str) -> int:
    """Count the columns that a text takes in a terminal, where a Chinese character takes two."""
    return len(text) + sum(east_asian_width(character) in ("W", "F") for character in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    one_line = " ".join(str(value).split())
    return "".join(map(_visible, one_line))


def _visible(character: str) -> str:
    if character.isprintable():
        return character
    return character.encode("unicode_escape").decode()
