"""Tunes a process that does nothing but serve a memory."""

import ctypes
import gc

from threadpoolctl import ThreadpoolController

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # From glibc's malloc.h.


def dedicate() -> None:
    """Call it once everything has been imported, and before any request."""
    # The blocks are small: with BLAS's threads, solving them takes three times as long.
    ThreadpoolController().limit(limits=1, user_api="blas")
    # A batch makes many objects and few cycles.
    gc.freeze()
    gc.set_threshold(50_000)
    # Or each thread keeps for itself the most memory that it has ever needed.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
