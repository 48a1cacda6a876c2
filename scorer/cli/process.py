"""Settings that only a process of our own may change. The Python API leaves them all alone."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",  # PyTorch then puts its large tensors on huge pages.
    "TOKENIZERS_PARALLELISM": "false",  # --threads alone says how many threads to use.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # Transformers would ask the hub to convert a model.
}


def set_environment(command: Sequence[str]) -> None:
    """Choose the libraries' defaults. This must come before they are imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Scoring does no linear algebra in NumPy, so it need not wait for a pool of threads to start.
    if not command or command[0] not in ("train", "export"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def set_up(command: Sequence[str]) -> None:
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        # A label or a file's name may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    set_environment(command)
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A polite kill acts as Ctrl-C does.


def _fill_closed_streams() -> None:
    """Take the descriptor of each closed standard stream, or the next file opened would get it.

    Input and output are opened the wrong way round, so that using them is an ordinary error and
    no row is lost in silence. Messages for a closed standard error are dropped.
    """
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_WRONLY), "r")
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w", errors="backslashreplace")
