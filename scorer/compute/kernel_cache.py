"""A cache of compiled kernels in which a stale or damaged entry is a miss.

Numba's own cache is keyed by the kernel's file alone, though the machine code also holds the
kernels and constants of other files. It also runs whatever bytes it finds.
"""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import is_jitted

DIGEST_BYTES = 32


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache of one kernel, with files that are checked before they are used."""

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)
        # Code that checks bounds has files of its own, so that it never mixes with the other.
        variant = "checked" if numba.config.BOUNDSCHECK else "unchecked"
        name = f"{self._impl.filename_base}.{variant}"
        self._cache_file = _VerifiedFiles(self._cache_path, name, lambda: fingerprint(kernel))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code without setting up Numba's compiler, which imports SciPy's BLAS."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk only means compiling again next time.
            super().save_overload(signature, compiled)

    def _index_key(self, signature: Any, codegen: Any) -> str:
        """Describe the argument types as text, so that reading an index imports nothing."""
        types = [(str(kind), getattr(kind, "fields", ())) for kind in signature]
        return repr((types, codegen.magic_tuple()))


class _VerifiedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each file opens with a hash of its name, its content and the kernel's fingerprint."""

    def __init__(self, folder: str, name: str, fingerprint: Callable[[], bytes]) -> None:
        super().__init__(folder, name, None)
        self._fingerprint = fingerprint

    @cached_property
    def _stamp(self) -> bytes:
        return f"{numba.__version__} {np.__version__}".encode() + self._fingerprint()

    def save(self, key: str, data: Any) -> None:
        super().save(key, (key, data))

    def load(self, key: str) -> Any:
        # Two processes that compile at once can give one file name to different argument types.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> Any:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: dict[str, str]) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            stored = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        digest, content = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
        return pickle.loads(content) if digest == self._digest(name, content) else None

    def _save_data(self, name: str, data: Any) -> None:
        content = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._digest(name, content) + content)

    def _digest(self, name: str, content: bytes) -> bytes:
        return hashlib.sha256(self._stamp + name.encode() + content).digest()


@cache
def fingerprint(kernel: Any) -> bytes:
    """Hash a kernel's code and options, with every kernel and constant that it uses."""
    function = kernel.py_func
    options = {
        name: sorted(value) if isinstance(value, set) else value
        for name, value in kernel.targetoptions.items()
    }
    facts = [options, function.__defaults__]
    for code in _nested(function.__code__):
        literals = [value for value in code.co_consts if not isinstance(value, CodeType)]
        facts += [code.co_code, code.co_names, literals]
        for name in code.co_names:
            value = function.__globals__.get(name)
            if value is not kernel:
                facts.append(_described(value))
    return hashlib.sha256(repr(facts).encode()).digest()


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _nested(value)


def _described(value: Any) -> Any:
    """Return what a global contributes to machine code, in a form that every process shares."""
    if is_jitted(value):
        return fingerprint(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, ModuleType) or callable(value):
        return getattr(value, "__name__", None), getattr(value, "_fields", None)
    return value
