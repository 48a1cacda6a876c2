"""Failures that the user can put right."""

from collections.abc import Iterable
from typing import Any


class ScoreError(Exception):
    """A failure whose message is one sentence with the cause and the remedy."""

    exit_code = 1
    summary: Any = None  # of a run that got as far as its files


class UsageError(ScoreError):
    """The options are wrong whatever the files hold."""

    exit_code = 2


class GateError(ScoreError):
    """A quality gate stopped a file."""

    exit_code = 3


def require(holds: object, fault: str) -> None:
    """Check stored data. The reader that catches the ValueError names the file and the remedy."""
    if not holds:
        raise ValueError(fault)


def explain_os_error(error: Exception) -> str:
    place = f"{name}: " if (name := getattr(error, "filename", None)) else ""
    return f"{place}{first_sentence(error)}; put that right and run it again."


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message."""
    quoted = [repr(str(name)[:60]) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def first_sentence(error: BaseException, most: int = 400) -> str:
    """Return an exception's first line, without its full stop, to quote as a cause."""
    lines = str(getattr(error, "strerror", None) or error).strip().splitlines()
    return lines[0][:most].rstrip(". ") if lines else type(error).__name__
