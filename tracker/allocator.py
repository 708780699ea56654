"""Tuning the C library's allocator for a process that allocates one large frame after another."""

import ctypes
import platform

# Parameters of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def configure_allocator() -> None:
    """Make glibc reuse the memory of freed frames. This affects the whole process.

    Allocating new pages for a frame takes a third as long as decoding it. All threads share one arena, since
    each decoding thread would otherwise retain freed frames of its own.
    """
    if platform.libc_ver()[0] == "glibc":
        options = {_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 32 * 2**20, _M_TRIM_THRESHOLD: 128 * 2**20}
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
