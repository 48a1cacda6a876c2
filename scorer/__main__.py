"""The `score` program."""

import gc
import os
import sys
from typing import NoReturn

from scorer.cli import INTERRUPTED, main
from scorer.cli.process import set_up


def start() -> NoReturn:
    """Set up the process, run a command, and exit with its code."""
    command = sys.argv[1:]
    set_up(command)
    code = main(command)
    if code == INTERRUPTED:
        os._exit(code)  # Everything has been tidied, so there is no need to wait for the workers.
    gc.freeze()  # A last collection of every object would only delay the exit.
    sys.exit(code)


if __name__ == "__main__":
    start()
