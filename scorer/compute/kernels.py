"""Compiling loops over Arrow's buffers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from scorer.compute.kernel_cache import KernelCache
from scorer.errors import ScoreError

if numba.config.DISABLE_JIT:  # Kernels rely on integers that wrap around, which Python's do not.
    raise ScoreError("NUMBA_DISABLE_JIT is set, and score needs Numba's compiler; unset it.")

F = TypeVar("F", bound=Callable[..., Any])
BLOCK = 1024  # Kernels work on this many items at a time, which fit the first-level cache.


def kernel(function: F, **options: Any) -> F:
    """Compile a function to run without the GIL, caching the code where a folder is writable.

    Reference counting is off, as it costs more than a short text does, so a kernel cannot
    allocate: callers size the outputs, and nothing checks bounds. Hot loops index with
    `np.uintp(...)`, which spares Numba's check for a negative index.
    """
    defaults = {"nogil": True, "error_model": "numpy", "_nrt": False}
    compiled = numba.njit(**defaults | options)(function)
    with suppress(RuntimeError):  # No folder is writable.
        compiled._cache = KernelCache(compiled)  # Numba has no public way to choose a cache.
    return cast(F, compiled)


def brief_kernel(function: F) -> F:
    """Compile a kernel that keeps the GIL, because releasing it would take longer than the work."""
    return kernel(function, nogil=False)


def reordering_kernel(function: F) -> F:
    """Compile a kernel that may add floats in any order, which lets its sums vectorize."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: F) -> F:
    """Compile a step of a kernel into its caller, so that passing arrays to it costs nothing."""
    return cast(F, numba.njit(inline="always")(function))
