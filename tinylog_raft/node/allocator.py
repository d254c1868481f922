"""Tunes the memory allocator and the garbage collector for a node that owns its process."""

import contextlib
import ctypes
import gc
import time

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 16 << 20
_OLDEST = 2
_YOUNG_COLLECTIONS_PER_S = 3000  # For each second that the last full collection took.


def keep_freed_buffers() -> None:
    """By default glibc returns their pages, and the next batch has to fault them in again."""
    with contextlib.suppress(AttributeError):  # Other C libraries may have no `mallopt`.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)


def space_out_full_collections() -> None:
    """Wait longer after a full collection that was slow.

    With thousands of partitions each stops the node for tenths of a second, and a failover would
    cause several a second.
    """
    young, middle, least = gc.get_threshold()
    began = 0.0

    def on_collection(phase: str, details: dict[str, int]) -> None:
        nonlocal began
        if details["generation"] == _OLDEST and phase == "start":
            began = time.thread_time()
        elif details["generation"] == _OLDEST:
            count = round((time.thread_time() - began) * _YOUNG_COLLECTIONS_PER_S)
            gc.set_threshold(young, middle, max(least, count))

    gc.callbacks.append(on_collection)
