"""The disk cache of compiled functions.

Numba's default cache is keyed on the function's own file, so it runs stale code after an edit to an inlined
function or a constant in another module. It also raises an error if no directory is writable.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from numba import config
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.misc.appdirs import user_cache_dir

from tracker.version import compute_source_digest


class _CacheLocator:
    """Implements Numba's cache-locator interface: a function's cache directory and source digest."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._module = function.__module__
        self._py_file = file

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_CacheLocator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        """Use NUMBA_CACHE_DIR if set, else the package directory if writable, else the user's cache."""
        package_directory = Path(self._py_file).parent
        configured_directory = vars(config)["CACHE_DIR"]
        if not configured_directory and os.access(package_directory, os.W_OK):
            return str(package_directory / "__pycache__")
        root_directory = configured_directory or user_cache_dir("keepsight")
        return str(Path(root_directory, "compiled", self.get_source_stamp()[:16]))

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return compute_source_digest(self._module)

    def get_disambiguator(self) -> str:
        return "checked" if vars(config)["BOUNDSCHECK"] else "unchecked"


class _CacheImplementation(CompileResultCacheImpl):
    _locator_classes: ClassVar[list[Any]] = [_CacheLocator]  # type: ignore[misc]


class CompiledCodeCache(FunctionCache):
    """A cache keyed on the source of a module and its imports. Its directory may be read-only or missing."""

    _impl_class = _CacheImplementation

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
