"""Reserves disk space for epoch markers, so that one can be written on a full disk.

Nobody can read a new leader's log until its epoch marker is stored.
"""

import contextlib
import os
from pathlib import Path

from tinylog_raft.storage.disk import Disk

NAME = "spare"
SPARE_BYTES = 1 << 20
_STEP_BYTES = 8 << 10


def set_aside(root: Path) -> None:
    """Grow the reserve to SPARE_BYTES, or as far as the free space allows."""
    with contextlib.suppress(OSError), open(root / NAME, "ab", buffering=0) as file:
        file.write(bytes(max(SPARE_BYTES - file.tell(), 0)))


def release_some(disk: Disk, log_directory: str) -> bool:
    """Free a little of the reserve. Return False if none is left."""
    path = f"{os.path.dirname(os.path.dirname(log_directory))}/{NAME}"
    if size := disk.size(path):
        disk.truncate(path, max(size - _STEP_BYTES, 0))
    return bool(size)
