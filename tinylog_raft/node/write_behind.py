"""Starts writing appended data to the disk early, without waiting for it.

By default Linux collects half a minute of writes, and appends stall while it flushes them all. This
module only avoids that stall. It gives no guarantee against a power loss.
"""

import contextlib
import ctypes
import os
import queue
import threading
import time
from collections.abc import Callable

# Only whole pieces are written, or the next append could wait for a page that is being written.
PIECE_BYTES = 256 << 10
# A larger burst is left to the kernel, because writing it now would compete with its appends.
BURST_BYTES = 4 << 20
_FILES_MAX = 1024
_PAUSE_S = 0.05
# This is SYNC_FILE_RANGE_WRITE. A call that waited would consume a write error, and the next fsync
# would not report it.
_WITHOUT_WAITING = 2

StartWriting = Callable[[int, int, int], object]  # It takes a descriptor, a position and a size.


class WriteBehind:
    def __init__(self, start_writing: StartWriting) -> None:
        self._start_writing = start_writing
        self._written_from: dict[str, int] = {}
        self._due: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="write-behind", daemon=True).start()

    def note(self, path: str, at: int, size: int) -> None:
        is_due = at % PIECE_BYTES + size >= PIECE_BYTES and path not in self._written_from
        if is_due and len(self._written_from) < _FILES_MAX:
            self._written_from[path] = at - at % PIECE_BYTES
            self._due.put(path)

    def _run(self) -> None:
        while True:
            path = self._due.get()
            start = self._written_from.pop(path)
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                end = os.fstat(file.fileno()).st_size
                size = end - end % PIECE_BYTES - start
                if 0 < size <= BURST_BYTES:
                    self._start_writing(file.fileno(), start, size)
            time.sleep(_PAUSE_S)


def system_call() -> StartWriting | None:
    """Return a wrapper for `sync_file_range`, or None on a system other than Linux."""
    call = getattr(ctypes.CDLL(None), "sync_file_range", None)
    if call is None:
        return None
    call.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return lambda descriptor, at, size: call(descriptor, at, size, _WITHOUT_WAITING)
