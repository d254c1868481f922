"""Timing the disk, so that the core can tell whether it is slow."""

import os
import queue
import threading
import time
from collections.abc import Callable
from time import monotonic

from tinylog_raft.records.batch import Buffer
from tinylog_raft.replication.disk_times import DiskUse, Probe
from tinylog_raft.storage.disk import LocalDisk

PROBE_FILE = "probe"
_PROBE_BYTES = 4096  # A whole page, so that the kernel never has to read it first.
_SLEEP_S = 0.0001


class TimedDisk(LocalDisk):
    """A disk that notes how much it writes, and its longest write and sync."""

    def __init__(
        self, directory: str, open_files_max: int, on_write: Callable[[str, int, int], None] | None
    ) -> None:
        super().__init__(open_files_max, on_write=on_write)
        self.prober = Prober(directory)
        self._written_bytes = 0
        self._longest_write_s = self._longest_sync_s = 0.0

    def write(self, path: str, at: int, data: Buffer) -> None:
        began = monotonic()
        LocalDisk.write(self, path, at, data)  # This is quicker than `super()`.
        took_s = monotonic() - began
        self._written_bytes += len(data)
        if took_s > self._longest_write_s:
            self._longest_write_s = took_s

    def sync(self, path: str) -> None:
        began = monotonic()
        super().sync(path)
        # Threads may race here and lose a time, which only delays a doubt.
        self._longest_sync_s = max(monotonic() - began, self._longest_sync_s)

    def take_use(self) -> DiskUse:
        use = DiskUse(self._written_bytes, self._longest_write_s, self._longest_sync_s)
        self._written_bytes, self._longest_write_s, self._longest_sync_s = 0, 0.0, 0.0
        return use


class Prober:
    """Runs probes on a thread of its own, so they wait for no other work, and delay no stop."""

    def __init__(self, directory: str) -> None:
        self._path = os.path.join(directory, PROBE_FILE)
        self._due: queue.SimpleQueue[Callable[[Probe | None], None]] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="probe", daemon=True)

    def probe(self, done: Callable[[Probe | None], None]) -> None:
        """Call `done` on that thread, with None if the disk gives an error."""
        if not self._thread.is_alive():
            self._thread.start()
        self._due.put(done)

    def _run(self) -> None:
        while True:
            done = self._due.get()
            try:
                probe = self._measure()
            except OSError:
                probe = None
            done(probe)

    def _measure(self) -> Probe:
        sync = getattr(os, "fdatasync", os.fsync)
        data = os.urandom(_PROBE_BYTES)  # A file system may skip zeros.
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            write_s = _time(lambda: os.pwrite(descriptor, data, 0))
            sync_s = _time(lambda: sync(descriptor))
        finally:
            os.close(descriptor)
        return Probe(write_s, sync_s, _time(lambda: time.sleep(_SLEEP_S)) - _SLEEP_S)


def _time(action: Callable[[], object]) -> float:
    began = monotonic()
    action()
    return monotonic() - began
