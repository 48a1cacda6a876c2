"""Print docs/commands.md from the commands' own help: `make reference`."""

import click

from scorer.cli import COMMANDS, program

INTRODUCTION = """\
# Commands

`make reference` generates this page from `docs/make_reference.py` and each command's `--help`.

## Typing options

Options can come before or after the arguments, as `--name VALUE` or `--name=VALUE`. Use the second
form for a value that starts with a dash. Everything after `--` is an argument.

An option that takes one value is refused if it is given twice, and so are two different values for
one `--set` key or one `--threshold` label. A mistake in the options exits with code 2;
[Nightly jobs](jobs.md) lists the other exit codes. A command that cannot print its result, because
standard output is closed or full, exits with code 1. Files that it has already written stay.

## Completion

The shell can complete commands, options, file names, recipe names and the keys of `--set`. Add one
line to its start-up file:

| Shell | File | Line |
|---|---|---|
| bash 4.4 or later | `~/.bashrc` | `eval "$(_SCORE_COMPLETE=bash_source score)"` |
| zsh | `~/.zshrc`, after `compinit` | `eval "$(_SCORE_COMPLETE=zsh_source score)"` |
| fish | `~/.config/fish/completions/score.fish` | `_SCORE_COMPLETE=fish_source score \\| source` |

## The same from Python

Each command is a thin shell over one function, whose keywords are the command's options.

| Command | Function | Returns |
|---|---|---|
| `run` | `scorer.run(inputs, output)` | The summary |
| `train` | `scorer.fit(data, output)` | The model |
| `export` | `scorer.export_model(source, output)` | The model's manifest |
| `eval` | `scorer.evaluate(model, data)` | What `--json` prints |
| `audit` | `scorer.audit(data, output)` | The ranked rows |
| `predict` | `scorer.predict(model, texts)` | What `--json` prints |
| `embeddings` | `scorer.read_embeddings(path)` | The words and vectors |
| `info` | `scorer.describe(path)` | What `--json` prints |
| `bench` | `scorer.benchmark(source, output)` | What `--json` prints |

A `model` comes from `scorer.load`, which takes the device, the threads and a second model. Three
options have other names: `--threshold` is `thresholds`, `--set` is `settings`, and `--no-header` is
`header=False`. These functions' errors name keywords where the commands' errors name flags."""

print(INTRODUCTION)
root = click.Context(program, info_name="score", terminal_width=100, **program.context_settings)
for name in COMMANDS:
    command = program.get_command(root, name)
    text = click.Context(command, parent=root, info_name=name).get_help()
    print(f"\n## score {name}\n\n```text\n{text}\n```")
