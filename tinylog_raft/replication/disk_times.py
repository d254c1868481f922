"""What a host measures of its disk. `DiskCheck` decides what the numbers mean."""

from typing import NamedTuple


class DiskUse(NamedTuple):
    """The work of the logs since the host was last asked."""

    written_bytes: int
    longest_write_s: float
    longest_sync_s: float


class Probe(NamedTuple):
    """One small write and its sync. It is the same work on every node, whatever the load."""

    write_s: float
    sync_s: float
    wake_s: float  # How late the same thread woke from a sleep, which needs only a CPU.
