"""Runs a node whose disk and date can be made faulty from outside, without root or a compiler.

    python -m tinylog_raft.testing.launcher CONTROL_FILE [the node's options]

It wraps the calls that write, sync and read the date, and then runs the ordinary node.
"""

import fcntl
import mmap
import os
import runpy
import sys
import time
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

_POLL_S = 0.01


class Control(IntEnum):
    """The integers in a control file. Zero means no fault."""

    SYNCS_HANG = 0
    DISK_DELAY_MS = 1  # Each write and each sync takes this much longer.
    DATE_STEP_S = 2


def open_controls(path: Path) -> memoryview:
    """Map a control file, which is created if need be. Index the result with a `Control`."""
    size = 8 * len(Control)
    with path.open("a+b") as file:
        file.truncate(size)
        return memoryview(mmap.mmap(file.fileno(), size)).cast("q")


def _wrap_disk(controls: memoryview) -> None:
    from tinylog_raft.consensus.store import RaftStore

    def before_write() -> None:
        if delay_ms := controls[Control.DISK_DELAY_MS]:
            time.sleep(delay_ms / 1000)

    def before_sync() -> None:
        before_write()
        while controls[Control.SYNCS_HANG]:
            time.sleep(_POLL_S)

    def before_fcntl(_file: object, command: int) -> None:
        if command == getattr(fcntl, "F_FULLFSYNC", None):  # This is how macOS syncs.
            before_sync()

    _precede(os, "pwrite", lambda *_: before_write())
    _precede(os, "fsync", lambda *_: before_sync())
    if hasattr(os, "fdatasync"):
        _precede(os, "fdatasync", lambda *_: before_sync())
    _precede(fcntl, "fcntl", lambda *args: before_fcntl(*args[:2]))
    # LMDB syncs in C, out of reach of the wrappers above. An empty commit does not touch the disk.
    _precede(RaftStore, "commit", lambda _, writes: before_sync() if writes else None)


def _precede(owner: object, name: str, before: Callable[..., object]) -> None:
    call = getattr(owner, name)

    def wrapper(*args: object) -> Any:
        before(*args)
        return call(*args)

    setattr(owner, name, wrapper)


def _wrap_date(controls: memoryview) -> None:
    real_ns = time.time_ns
    time.time_ns = lambda: real_ns() + controls[Control.DATE_STEP_S] * 10**9
    time.time = lambda: time.time_ns() / 1e9


def main() -> None:
    controls = open_controls(Path(sys.argv.pop(1)))
    _wrap_disk(controls)
    _wrap_date(controls)
    runpy.run_module("tinylog_raft.node", run_name="__main__")


if __name__ == "__main__":
    main()
