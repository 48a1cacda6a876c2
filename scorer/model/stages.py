"""Where the time of a run or a benchmark goes."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")
STAGES = ("read", "tokenize", "model", "write")


class StageTimer:
    """Adds up the seconds that any number of threads spend in each stage."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._lock = threading.Lock()

    def timed(self, stage: str, work: Callable[..., Result], *arguments: Any) -> Result:
        started = time.perf_counter()
        result = work(*arguments)
        taken = time.perf_counter() - started
        with self._lock:
            self.seconds[stage] += taken
        return result
