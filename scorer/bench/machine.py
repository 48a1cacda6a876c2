"""What a benchmark ran on."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from scorer import __version__
from scorer.compute.parallel import usable_cores

PACKAGES = ("onnxruntime", "onnxruntime-gpu", "pyarrow", "numba", "numpy", "tokenizers")


def hardware() -> dict[str, Any]:
    gpus: list[str] = []
    with suppress(OSError, subprocess.SubprocessError):
        query = [
            "nvidia-smi",
            "--query-gpu=name,memory.total,driver_version",
            "--format=csv,noheader",
        ]
        gpus = subprocess.check_output(query, text=True, timeout=20).splitlines()
    return {
        "system": platform.platform(),
        "cpu": _proc_value("/proc/cpuinfo", "model name") or platform.processor(),
        "cores": os.cpu_count(),
        "usable_cores": usable_cores(),
        "memory_mib": _mib("/proc/meminfo", "MemTotal"),
        "gpus": gpus,
    }


def versions() -> dict[str, str]:
    found = {"score": __version__, "python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def peak_memory_mib() -> int | None:
    """Return this process's peak. `getrusage` would count the memory of its parent too."""
    return _mib("/proc/self/status", "VmHWM")


def _mib(path: str, key: str) -> int | None:
    value = _proc_value(path, key)
    return int(value.split()[0]) // 1024 if value else None


def _proc_value(path: str, key: str) -> str | None:
    text = Path(path).read_text() if Path(path).exists() else ""
    found = re.search(rf"^{key}\s*:\s*(.*)", text, re.MULTILINE)
    return found[1] if found else None
