"""The clock by which records age. It may miss time that passed, but never counts any that did not.

It follows the machine's uptime, so a step of the date does not move it.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from tinylog_raft.storage import checked_file
from tinylog_raft.storage.disk import Disk

SAVE_EVERY_MS = 60_000  # A power loss sets the clock back to its last saved reading.


class MachineTime(NamedTuple):
    """One reading of the machine's clocks. Its fields are stored."""

    boot: str  # Uptimes are comparable only within one boot. It is empty if the boot is unknown.
    uptime_ms: int
    date_ms: int


class _Saved(msgspec.Struct, frozen=True):
    now_ms: int
    machine: MachineTime


class AgeClock:
    """Counts milliseconds for one data directory, and goes on from its saved reading at a start."""

    def __init__(
        self, disk: Disk, path: str, read_machine: Callable[[], MachineTime], newest_ms: int | None
    ) -> None:
        """`newest_ms` is the latest write time in any log, if there is one."""
        self._disk = disk
        self._path = path
        self._read_machine = read_machine
        machine = read_machine()
        if saved := checked_file.load(disk, path, _Saved):
            now_ms = saved.now_ms + _downtime_ms(saved.machine, machine)
        else:
            # Earlier releases stored dates as write times. Either of these two may be too late.
            now_ms = machine.date_ms if newest_ms is None else min(machine.date_ms, newest_ms)
        self._offset_ms = now_ms - machine.uptime_ms
        self._save_at_ms = now_ms

    def now_ms(self) -> int:
        return self._read_machine().uptime_ms + self._offset_ms

    def date_ms(self) -> int:
        """Return the machine's date, for timestamps. No record ages by it."""
        return self._read_machine().date_ms

    def save_if_due(self) -> None:
        if self.now_ms() >= self._save_at_ms:
            self.save()

    def save(self) -> None:
        machine = self._read_machine()
        now_ms = machine.uptime_ms + self._offset_ms
        self._save_at_ms = now_ms + SAVE_EVERY_MS
        with contextlib.suppress(OSError):  # Without this reading, records are only kept longer.
            checked_file.save(self._disk, self._path, _Saved(now_ms, machine))


def _downtime_ms(then: MachineTime, now: MachineTime) -> int:
    """Return how much time is known to have passed between two runs of a node."""
    if not now.boot or now.boot != then.boot:
        return 0  # Only the date could tell, and it may be wrong.
    # Clones of a virtual machine share a boot but not an uptime, so the date has to agree.
    return max(0, min(now.uptime_ms - then.uptime_ms, now.date_ms - then.date_ms))
