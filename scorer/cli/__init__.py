"""The command line. Each command is a module with `describe` and `execute`.

Commands import what they need inside `execute`, so that `--help` and usage errors are instant.
"""

import argparse
import logging
import os
import sys
from collections.abc import Sequence

from scorer import __version__
from scorer.cli import bench, embeddings, evaluate, export, info, predict, run, train
from scorer.errors import ScoreError, explain_os_error

COMMANDS = {
    "run": run,
    "train": train,
    "export": export,
    "eval": evaluate,
    "predict": predict,
    "embeddings": embeddings,
    "info": info,
    "bench": bench,
}
INTERRUPTED = 130
EXTRAS = {
    "ray": "ray",
    "xlsxwriter": "xlsx",
    "torch": "train",
    "onnx": "train",
    "onnxscript": "train",
    "tokenizers": "tokenizers",
    "transformers": "transformers",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="score", description="Train a text classifier, and score large files with it."
    )
    parser.add_argument("--version", action="version", version=f"score {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.describe(command)
        command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    log, handler = logging.getLogger("scorer"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        arguments.execute(arguments)
        sys.stdout.flush()
    except ScoreError as error:
        return _fail(str(error), error.exit_code)
    except ModuleNotFoundError as error:
        if not (extra := EXTRAS.get(error.name or "")):
            raise
        return _fail(f"This needs {error.name}; in score's folder, run: pip install '.[{extra}]'")
    except BrokenPipeError:  # the reader has all it wants, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(explain_os_error(error))
    except MemoryError as error:
        return _fail(f"Out of memory ({error}); free some, or use fewer --threads.")
    except KeyboardInterrupt:
        return _fail("Stopped before the end.", INTERRUPTED)
    finally:
        log.removeHandler(handler)
    return 0


def _fail(message: str, code: int = 1) -> int:
    for line in message.split("\n"):
        print(f"score: {line}", file=sys.stderr)
    return code
