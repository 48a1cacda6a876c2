import importlib
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

STEP = "from scorer.compute.kernels import inlined\nN = {}\n@inlined\ndef step(x): return x + N\n"
CALLER = """from scorer.compute.kernels import kernel
from called import step
@kernel
def stepped(values, at): return step(values[at])
"""
VALUES = np.arange(10, 20)


@pytest.fixture
def fresh_kernel(monkeypatch):
    """Import a kernel as a new process would. It calls a step from another file."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    Path("caller.py").write_text(CALLER)

    def load(step=1):
        Path("called.py").write_text(STEP.format(step))
        importlib.invalidate_caches()
        for name in ("caller", "called"):
            sys.modules.pop(name, None)
        return importlib.import_module("caller").stepped

    return load


def answer_and_hits(kernel):
    return kernel(VALUES, 0), sum(kernel.stats.cache_hits.values())


def test_a_change_in_another_file_is_a_miss(fresh_kernel):
    found = [answer_and_hits(fresh_kernel(step)) for step in (1, 1, 2, 2)]
    assert found == [(11, 0), (11, 1), (12, 0), (12, 1)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_file_is_a_miss_and_is_mended(fresh_kernel, suffix):
    answer_and_hits(fresh_kernel())
    [path] = Path("__pycache__").glob(f"*.{suffix}")
    content = path.read_bytes()
    flipped = bytearray(content)
    flipped[len(content) // 2] ^= 1
    for damaged in (b"", content[:-9], flipped):
        path.write_bytes(damaged)
        assert answer_and_hits(fresh_kernel()) == (11, 0)
    assert answer_and_hits(fresh_kernel()) == (11, 1)


def test_checked_code_catches_an_overrun_and_is_cached_apart(fresh_kernel, monkeypatch):
    def overrun(checked):
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", checked)
        return fresh_kernel()(VALUES[:2], 2)

    assert overrun(0) == 13
    for _ in range(2):
        with pytest.raises(IndexError):
            overrun(1)
    assert overrun(0) == 13
