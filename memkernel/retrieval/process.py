"""Settings of the whole process. They stay only in one that does nothing but serve a memory."""

import ctypes
import gc
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # From glibc's malloc.h.
_pools = cache(ThreadpoolController)
_limiting = threading.Lock()


@contextmanager
def one_thread() -> Iterator[None]:
    """On small matrices BLAS's threads gain nothing, and beside a busy core they wait for it."""
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):  # A second caller would restore the first's limit.
            stack.callback(_limiting.release)
            stack.enter_context(_pools().limit(limits=1, user_api="blas"))
        yield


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
