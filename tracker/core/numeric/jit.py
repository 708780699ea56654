"""Numba compilation decorators, and allocation of cache-aligned arrays."""

from collections.abc import Callable
from math import prod
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from tracker.core.numeric.cache import CompiledCodeCache

FloatArray = NDArray[np.float32]
ComplexArray = NDArray[np.complex64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Sums are not reassociated, so that results do not depend on the processor's vector width.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "nogil": True}
CACHE_LINE = 64  # In bytes.


def jit(*signatures: Any) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function at import, for `signatures` only, with a disk cache."""

    def compile_function(function: Function) -> Function:
        dispatcher: Any = numba.njit(function, **_OPTIONS)
        dispatcher._cache = CompiledCodeCache(function)  # type: ignore[no-untyped-call]
        for signature in signatures:
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast("Function", dispatcher)

    return compile_function


def inline(function: Function) -> Function:
    """Inline `function` into each `jit` function that calls it."""
    return cast("Function", numba.njit(function, forceinline=True, **_OPTIONS))


def allocate_zeros(*shape: int) -> FloatArray:
    """Return a float32 array of zeros in `shape`, aligned to a cache line for fast vector loads."""
    buffer = np.zeros(prod(shape) + CACHE_LINE // 4, np.float32)
    start = -buffer.ctypes.data % CACHE_LINE // 4
    return buffer[start : start + prod(shape)].reshape(shape)


@inline
def allocate_empty(rows: int, columns: int, channels: int) -> FloatArray:
    """Return an uninitialized, aligned float32 array of (`rows`, `columns`, `channels`). For kernels."""
    size = rows * columns * channels
    buffer = np.empty(size + CACHE_LINE // 4, np.float32)
    start = -np.intp(buffer.ctypes.data) % CACHE_LINE // 4
    return buffer[start : start + size].reshape(rows, columns, channels)
