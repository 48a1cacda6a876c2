"""Failures that the user can put right."""

from collections.abc import Iterable


class ScoreError(Exception):
    """A failure whose message is one sentence with the cause and the remedy."""

    exit_code = 1


class UsageError(ScoreError):
    """The options are wrong whatever the files hold."""

    exit_code = 2


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message."""
    quoted = [repr(str(name)[:60]) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
