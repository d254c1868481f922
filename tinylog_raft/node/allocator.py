"""Makes glibc keep freed buffers.

By default it returns their pages to the kernel, and the next batch has to fault them in again.
"""

import contextlib
import ctypes

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_BYTES = 16 << 20


def keep_freed_buffers() -> None:
    with contextlib.suppress(AttributeError):  # Other C libraries may have no `mallopt`.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
