"""Read the values of options, and complete them in a shell."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import click
from click.shell_completion import CompletionItem

from scorer.errors import UsageError

Value = TypeVar("Value")
Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def share(text: str) -> float:
    """Read 0.9 or 90%."""
    problem = click.BadParameter(f"give a share from 0 to 1, or a percentage, not {text!r}.")
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        raise problem from None
    if text.endswith("%"):
        value /= 100
    if not 0 <= value <= 1:
        raise problem
    return value


def file_ending(*extensions: str) -> Callable[[str], Path]:
    """Accept only an output's usual name, so that a slip cannot replace some other file."""

    def path(text: str) -> Path:
        if not text.lower().endswith(extensions) or Path(text).is_dir():
            raise click.BadParameter(f"name a file that ends in {extensions[0]}, not {text!r}.")
        return Path(text)

    return path


def delimiter(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


def threshold(text: str) -> tuple[str, float]:
    """Read LABEL=P. The label may itself hold an equals sign."""
    label, equals, number = text.rpartition("=")
    problem = click.BadParameter(f"give LABEL=P, such as spam=0.2, not {text!r}.")
    if not equals:
        raise problem
    try:
        return label, float(number)
    except ValueError:
        raise problem from None


def refuse_conflicts(flag: str, assignments: Iterable[tuple[str, Value]]) -> None:
    """Refuse a KEY=VALUE option that gives one key two different values."""
    seen: dict[str, Value] = {}
    for key, value in assignments:
        if key in seen and seen[key] != value:
            raise UsageError(
                f"{flag} was given twice for {key!r}, with different values; keep one."
            )
        seen[key] = value


def complete_file(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """Leave it to the shell to list files."""
    return [CompletionItem(typed, type="file")]


def complete_words(words: Iterable[str], or_file: bool = False) -> Completer:
    """Offer the words that start with what was typed, and optionally files if none does."""
    choices = list(words)

    def complete(ctx: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
        matches = [CompletionItem(word) for word in choices if word.startswith(typed)]
        if or_file and not matches:
            return complete_file(ctx, option, typed)
        return matches

    return complete


def refuse_conflicting_settings(settings: Iterable[str]) -> None:
    assignments = [setting.partition("=") for setting in settings]
    refuse_conflicts("--set", [(key.strip(), value.strip()) for key, _, value in assignments])
