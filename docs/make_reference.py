"""Print docs/commands.md from the commands' own help: `make reference`.

An option with the same help in several commands is described once, at the end of the page.
"""

import inspect
from collections import Counter

import click

from scorer.cli import COMMANDS, program

INTRODUCTION = """\
# Commands

`make reference` generates this page from each command's `--help`, which also has examples.
The [training reference](training.md#settings) lists the keys of `--set`.

Options can come before or after the arguments. Write `--name=VALUE` for a value that starts with a
dash. To have bash complete commands, options and settings, add
`eval "$(_SCORE_COMPLETE=bash_source score)"` to `~/.bashrc`. For zsh, use `zsh_source`.
For fish, use `_SCORE_COMPLETE=fish_source score | source`."""
WIDTH = 100


def help_records(context: click.Context) -> list[tuple[str, str]]:
    options = [item for item in context.command.params if isinstance(item, click.Option)]
    return [record for option in options if (record := option.get_help_record(context))]


def option_table(records: list[tuple[str, str]]) -> str:
    formatter = click.HelpFormatter(width=WIDTH)
    formatter.write_dl(records)
    return formatter.getvalue()


def long_flag(usage: str) -> str:
    return next(word for word in usage.split() if word.startswith("--"))


def reference() -> str:
    root = click.Context(program, info_name="score", **program.context_settings)
    contexts = [
        click.Context(program.get_command(root, name), parent=root, info_name=name)
        for name in COMMANDS
    ]
    uses = Counter(record for context in contexts for record in help_records(context))
    shared = [record for record, count in uses.items() if count > 1]
    # Where one flag has two meanings, the commands with the rarer one describe it themselves.
    shared.sort(key=uses.__getitem__, reverse=True)
    by_flag: dict[str, tuple[str, str]] = {}
    for record in shared:
        by_flag.setdefault(long_flag(record[0]), record)

    sections = [INTRODUCTION]
    for context in contexts:
        command, records = context.command, help_records(context)
        own = [record for record in records if record not in by_flag.values()]
        others = [f"`{long_flag(record[0])}`" for record in records if record not in own]
        usage = " ".join(["score", context.info_name, *command.collect_usage_pieces(context)])
        sections.append(f"## score {context.info_name}")
        sections.append(
            click.wrap_text(inspect.cleandoc(command.help), WIDTH, preserve_paragraphs=True)
        )
        table = f"\n{option_table(own)}" if own else ""
        sections.append(f"```text\n{usage}\n{table}```")
        if others:
            sentence = (
                f"It also takes these [shared options](#shared-options): {', '.join(others)}."
            )
            sections.append(sentence)
    in_order = [record for record in uses if record in by_flag.values()]
    sections += ["## Shared options", f"```text\n{option_table(in_order)}```"]
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(reference())
