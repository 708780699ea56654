"""A typed client for keepsight's HTTP API, and the models and errors that it shares with the server.

Modules in this package import each other relatively, since the server's wheel bundles it under another name.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._exports import *  # noqa: F403
else:
    # Lazy, so that the server can import `errors`, `enums` or `models` without loading httpx.
    def __getattr__(name):
        return getattr(import_module("._exports", __name__), name)

    def __dir__():
        return __getattr__("__all__")
