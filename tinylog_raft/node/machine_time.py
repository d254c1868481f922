"""Reads the machine's clocks, for the clock by which records age."""

import contextlib
import functools
import time
from pathlib import Path

from tinylog_raft.storage.clock import MachineTime


def read() -> MachineTime:
    return MachineTime(_boot(), time.monotonic_ns() // 1_000_000, time.time_ns() // 1_000_000)


@functools.cache
def _boot() -> str:
    """Return a name for the origin of the monotonic clock, or "" if the system gives none."""
    boot = ""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        # A container's time namespace can shift the monotonic clock.
        boot = " ".join([boot, *Path("/proc/self/timens_offsets").read_text().split()])
    return boot
