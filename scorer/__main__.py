"""The `score` program."""

import gc
import os
import signal
import sys
from typing import NoReturn

from scorer.cli import INTERRUPTED, main


class _Unneeded:
    """Hides what pyarrow and Numba import if they find it, which would add 0.3 s to every run."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(name=name)


def start() -> NoReturn:
    """Run a command, with the settings that only a process of our own may change."""
    if sys.argv[1:2] not in (["train"], ["export"]):
        sys.meta_path.insert(0, _Unneeded())
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = main()
    if code == INTERRUPTED:  # everything is tidied, so do not wait for the workers
        os._exit(code)
    gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    start()
