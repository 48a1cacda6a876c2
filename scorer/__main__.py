"""The `score` program."""

import gc
import os
import signal
import sys
from typing import NoReturn

from scorer.cli import INTERRUPTED, main


class _Unneeded:
    """Hides what pyarrow, Numba and NLTK import if they find it: up to a second of each run."""

    @staticmethod
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name in ("cffi", "pandas", "scipy", "sklearn", "yaml"):
            raise ModuleNotFoundError(name=name)


def start() -> NoReturn:
    """Run a command, with the settings that only a process of our own may change."""
    uses_ray = any(word.startswith("--ray") for word in sys.argv)
    if sys.argv[1:2] not in (["train"], ["export"]) and not uses_ray:
        sys.meta_path.insert(0, _Unneeded())
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for PyTorch's large tensors
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # --threads says how many to use
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # it would ask the hub for one
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = main()
    if code == INTERRUPTED:  # everything is tidied, so do not wait for the workers
        os._exit(code)
    gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    start()
