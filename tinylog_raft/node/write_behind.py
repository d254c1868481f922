"""Passing a steady flow of writes on to the disk as it comes.

Left alone, Linux saves up half a minute of them, and appends stall while it writes them all.
This promises nothing about a power loss.
"""

import contextlib
import ctypes
import os
import queue
import threading
import time
from collections.abc import Callable

PIECE_BYTES = 256 << 10  # Only whole ones go, or the next append could wait for its page.
BURST_BYTES = 4 << 20  # More than this is left to the kernel: writing would compete with it.
_FILES_MAX = 1024
_PAUSE_S = 0.05
_WITHOUT_WAITING = 2  # SYNC_FILE_RANGE_WRITE. Waiting would take a failure from the next sync.

StartWriting = Callable[[int, int, int], object]  # A descriptor, a position and a size.


class WriteBehind:
    def __init__(self, start_writing: StartWriting) -> None:
        self._start_writing = start_writing
        self._written_from: dict[str, int] = {}
        self._due: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._run, name="write-behind", daemon=True).start()

    def note(self, path: str, at: int, size: int) -> None:
        is_news = at % PIECE_BYTES + size >= PIECE_BYTES and path not in self._written_from
        if is_news and len(self._written_from) < _FILES_MAX:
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
    """None, except on Linux."""
    call = getattr(ctypes.CDLL(None), "sync_file_range", None)
    if call is None:
        return None
    call.argtypes = ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint
    return lambda descriptor, at, size: call(descriptor, at, size, _WITHOUT_WAITING)
