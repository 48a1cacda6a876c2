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


def explain_os_error(error: Exception) -> str:
    place = f"{name}: " if (name := getattr(error, "filename", None)) else ""
    cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
    return f"{place}{cause}; put that right and run it again."


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message."""
    quoted = [repr(str(name)[:60]) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
