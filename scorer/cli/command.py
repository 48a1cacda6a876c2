"""What every command adds to Click: stricter parsing, sections of options, and examples."""

import inspect
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from scorer.errors import UsageError

HELP_FLAGS = ["-h", "--help"]
GENERAL = "Options"
NEGATIVE_NUMBER = re.compile(r"-\.?\d")


class Option(click.Option):
    """An option that the help lists under the heading `section`."""

    def __init__(self, *declarations: Any, section: str = GENERAL, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.section = section


class Command(click.Command):
    """A command whose function gets only the options that were typed.

    Each default therefore lives in one place, the plain function that the command calls.
    """

    def __init__(self, *arguments: Any, examples: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.examples = examples

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # Completion parses unfinished lines, and must not fail.
            options = [item for item in self.get_params(ctx) if isinstance(item, click.Option)]
            args = spell_out(args, options)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        typed = {
            name: value
            for name, value in ctx.params.items()
            if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        return ctx.invoke(self.callback, **typed)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                section = option.section if isinstance(option, Option) else GENERAL
                sections[section].append(record)
        for section, records in sections.items():
            with formatter.section(section):
                formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(ctx, formatter)
        write_examples(formatter, self.examples)


def write_examples(formatter: click.HelpFormatter, examples: str) -> None:
    """Write command lines without wrapping them, so that they can be pasted."""
    with formatter.section("Examples"):
        for line in inspect.cleandoc(examples).splitlines():
            formatter.write(f"  {line}\n")


def spell_out(words: Sequence[str], options: Sequence[click.Option]) -> list[str]:
    """Rewrite a command line as `OPTION VALUE ... -- ARGUMENT ...`, which Click cannot misread.

    Left to itself, Click keeps the last value of a repeated option, takes `--json` for the value
    in `--prefix --json`, keeps the `=` of `-o=out.csv`, and refuses a text such as "-5 stars".
    """
    by_flag = {flag: item for item in options for flag in (*item.opts, *item.secondary_opts)}
    first_flags: dict[click.Option, str] = {}
    spelled: list[str] = []
    arguments: list[str] = []
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            arguments.extend(remaining)
            break
        flag, value = _split(word, by_flag)
        if flag is None:
            arguments.append(word)
            continue
        if flag not in by_flag:
            context = click.get_current_context(silent=True)
            raise click.NoSuchOption(flag, possibilities=list(by_flag), ctx=context)
        option = by_flag[flag]
        if option in first_flags:
            _check_repeat(option, first_flags[option], flag)
        first_flags.setdefault(option, flag)
        if option.is_flag:
            spelled.append(word)
            continue
        if value is None:
            value = next(remaining, None)
            if value is None or _split(value, by_flag)[0] is not None:
                raise UsageError(
                    f"{flag} needs a value; for one that starts with a dash, write {flag}=VALUE."
                )
        spelled += [flag, value]
    return [*spelled, "--", *arguments]


def _split(word: str, by_flag: dict[str, click.Option]) -> tuple[str | None, str | None]:
    """Return a word's flag and the value that is attached to it. An argument has neither."""
    if not word.startswith("-") or word == "-":
        return None, None
    flag, equals, value = word.partition("=")
    if flag in by_flag:
        return flag, value if equals else None
    if " " in word or NEGATIVE_NUMBER.match(word):
        return None, None
    short_flag = word[:2]
    if short_flag in by_flag and not by_flag[short_flag].is_flag:
        return short_flag, word[2:]
    return flag, None


def _check_repeat(option: click.Option, first_flag: str, flag: str) -> None:
    """Refuse an option's second use if it would silently replace the first."""
    if not option.is_flag and not option.multiple:
        raise UsageError(f"{'/'.join(option.opts)} was given twice and takes one value; keep one.")
    if (first_flag in option.secondary_opts) != (flag in option.secondary_opts):
        raise UsageError(f"{first_flag} and {flag} contradict each other; keep one.")
