"""Failures that the user can put right."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A flag's keyword is its name with underscores, except for these.
KEYWORDS = {
    "-m": "model",
    "-o": "output",
    "--threshold": "thresholds",
    "--set": "settings",
    "--no-header": "header=False",
    "--no-quotes": "quotes=False",
    "--overwrite": "overwrite=True",
    "--prune": "prune=True",
    "--keep-orphans": "keep_orphans=True",
}
QUOTED = r"""(?<!\w)(?:'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|`[^`\n]*`)"""
# A flag stands alone as a word, and may be followed by a number or by one of the usual values.
FLAG = (
    r"(?<![^\s(])(?P<flag>--[a-z]+(?:-[a-z]+)*|-[mo])"
    r"(?: (?:(?P<number>\d+(?:\.\d+)?)|(?P<word>cpu|fp16|fp32|int8|fnc|parquet|sentiment)))?"
    r"(?=[.,;:)]*(?:\s|$))"
)
UNEXPECTED_KEYWORD = re.compile(r"got an unexpected keyword argument '(?P<name>[^']*)'")


class ScoreError(Exception):
    """A failure whose message is one sentence with the cause and the remedy."""

    exit_code = 1

    def __init__(self, *message: object, summary: Any = None) -> None:
        super().__init__(*message)
        self.summary = summary  # A command that had got as far as a report leaves it here.


class UsageError(ScoreError):
    """The options are wrong whatever the files hold."""

    exit_code = 2


class GateError(ScoreError):
    """A gate stopped a file or a model, or a benchmark found a regression."""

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


def naming_keywords(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function of the Python API name keywords in its errors.

    Messages are written once, with the command line's flags. The commands call the plain function.
    A keyword that the function does not take is a `UsageError`, as an unknown flag is.
    """

    @wraps(function)
    def public(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **keywords)
        except ScoreError as error:
            error.args = (with_keywords(str(error), _strings_in([arguments, keywords])),)
            raise
        except TypeError as error:
            # Keywords are handed down to the dataclasses of options, so any of them may object.
            unknown = UNEXPECTED_KEYWORD.search(str(error))
            if not unknown or unknown["name"] not in keywords:
                raise
            raise UsageError(f"There is no keyword `{unknown['name']}`; check its name.") from None

    return public


def with_keywords(message: str, given: Iterable[str] = ()) -> str:
    """Replace flags by keywords, except inside quotes and in what the caller has `given`.

    A path that starts with a given folder is left alone up to its file's extension.
    """
    quoted = {text.rstrip("/") for text in given if text.strip("/-") and text in message}
    kept = [QUOTED]
    for text in sorted(quoted, key=len, reverse=True):
        kept.append(rf"(?<![\w-]){re.escape(text)}(?:/[^\n;]*?\.\w+|(?![\w-]))")
    return re.sub("|".join([*kept, FLAG]), _as_keyword, message)


def _as_keyword(match: re.Match[str]) -> str:
    flag = match["flag"]
    if not flag:
        return match[0]
    keyword = KEYWORDS.get(flag, flag.removeprefix("--").replace("-", "_"))
    if match["word"]:
        return f"`{keyword}={match['word']!r}`"
    if match["number"]:
        return f"`{keyword}={match['number']}`"
    return f"`{keyword}`"


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(item)
