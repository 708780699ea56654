"""Shortening the start of a worker, an API or a tracking child process."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

# Collection stays enabled, because a first start compiles the kernels, which creates much cyclic garbage.
_STARTUP_COLLECTION_THRESHOLD = 200_000


@contextmanager
def defer_garbage_collection() -> Generator[None]:
    """Collect rarely during the block, and exclude the objects that survive it from later collections.

    Use it around imports: nearly all of their objects live until exit, so scanning them is wasted time.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(_STARTUP_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(*thresholds)
