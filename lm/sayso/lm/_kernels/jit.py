"""Decorators that compile and cache kernels."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

type ShardDescriptor = Any  # one record of `_layout.DESCRIPTOR`
type Array = Any

# Kernels do not allocate, so `_nrt` (reference counting) is off. That also compiles faster.
_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}

_DIRECTORY = Path(__file__).parent
_SOURCES = [_DIRECTORY.parent / "_layout.py", *sorted(_DIRECTORY.glob("*.py"))]
_SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))


def subkernel[F: Callable[..., Any]](function: F) -> F:
    """Register `function` as callable from kernels only."""
    jitable: F = register_jitable(**_OPTIONS)(function)
    return jitable


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call from Python. It runs without the GIL."""
    # numba invalidates its cache by the kernel's own file only, so name entries by all sources.
    function.__qualname__ += f"_{_SOURCE_CHECKSUM:08x}"
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        dispatcher._cache = _FastLoadCache(function)  # type: ignore[no-untyped-call]
    return cast(F, dispatcher)


class _FastLoadCache(FunctionCache):
    """Loads a cached kernel without importing the compiler, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
