"""The command line: one Click command in each module, as a thin shell over a plain function.

A command imports that function only when it runs, so that help, completion and usage errors
load none of NumPy, Arrow and pandas.
"""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import click

from scorer import __version__
from scorer.cli.command import HELP_FLAGS, write_examples
from scorer.cli.terminal import complain, flush_streams
from scorer.errors import ScoreError, explain_os_error

# Each command's module in this package, which has a Click command called `command`.
COMMANDS = {
    "run": "run",
    "train": "train",
    "export": "export",
    "eval": "evaluate",
    "audit": "audit",
    "predict": "predict",
    "embeddings": "embeddings",
    "info": "info",
    "bench": "bench",
}
# The extra that installs each optional library.
EXTRAS = {
    "ray": "ray",
    "xlsxwriter": "xlsx",
    "torch": "train",
    "onnx": "onnx",
    "onnxscript": "train",
    "tokenizers": "tokenizers",
    "transformers": "transformers",
}
EXAMPLES = """
    score run reviews.csv
    score train tickets.csv --text body --label queue -o triage.onnx
    score run --help
    eval "$(_SCORE_COMPLETE=bash_source score)"  # turn on completion in bash
"""
COMPLETION_VARIABLE = "_SCORE_COMPLETE"
FAILED, INTERRUPTED = 1, 130


class Program(click.Group):
    """Imports a command's module when that command is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"scorer.cli.{COMMANDS[cmd_name]}").command
        return command

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_examples(formatter, EXAMPLES)


@click.group(
    cls=Program, context_settings={"help_option_names": HELP_FLAGS, "max_content_width": 100}
)
@click.version_option(__version__, message="score %(version)s")
def program() -> None:
    """Train a text classifier, and score large files with it."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, print any failure as a sentence, and return the exit code."""
    log = logging.getLogger("scorer")
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return _run_and_explain(list(sys.argv[1:] if argv is None else argv))
    finally:
        log.removeHandler(handler)
        flush_streams()


def _run_and_explain(words: list[str]) -> int:
    try:
        return _run(words)
    except click.exceptions.Exit as stop:  # Click raises this after --help and --version.
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        complain(error.format_message(), prefix="")
        return error.exit_code
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "score"
        complain(f"{error.format_message()} See `{path} --help`.")
        return error.exit_code
    except ScoreError as error:
        complain(str(error))
        return error.exit_code
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        remedy = f"in score's folder, run: pip install '.[{EXTRAS[error.name]}]'"
        complain(f"This needs {error.name}; {remedy}")
    except BrokenPipeError:
        pass  # The reader has all that it wants, as `head` does, so there is nothing to say.
    except OSError as error:
        complain(explain_os_error(error))
    except MemoryError as error:
        complain(f"Out of memory ({error}); free some, or use fewer --threads.")
    except KeyboardInterrupt:
        complain("Stopped before the end.")
        return INTERRUPTED
    return FAILED


def _run(words: list[str]) -> int:
    """Invoke the command directly, as Click's `main` turns Ctrl-C and any EOFError into `Abort`."""
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(program, {}, "score", COMPLETION_VARIABLE, instruction)
    with program.make_context("score", words) as context:
        program.invoke(context)
    sys.stdout.flush()  # A command has not succeeded until all of its output has been written.
    return 0
