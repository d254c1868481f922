"""Reads a log's files without waiting for the disk, so that a slow disk stalls no other request.

A read of bytes that are not in memory raises NotInMemoryError, which carries a `Load`. The caller
has that run on a thread, and then tries again.
"""

from collections.abc import Callable, Generator
from typing import TypeVar, TypeVarTuple

from tinylog_raft.errors import UnavailableError
from tinylog_raft.records.batch import Buffer
from tinylog_raft.storage.disk import Disk

T = TypeVar("T")
Args = TypeVarTuple("Args")

AHEAD_BYTES = 1 << 20  # A load takes this much extra, which costs a hard disk about one seek.


class Load:
    """One read from the disk. Its bytes are kept, since the kernel may evict them again at once."""

    def __init__(self, reader: "FileReader", path: str, at: int, size: int) -> None:
        self.reader = reader
        self.path = path
        self.at = at
        self.size = size
        self.generation = reader.generation
        self.is_follow_up = reader.has_used_load  # The same read also needs an earlier load.
        self.outcome: bytes | OSError | None = None

    def run(self) -> None:
        """Read the bytes. This may run on another thread."""
        try:
            self.outcome = self.reader.disk.load(self.path, self.at, self.size)
        except OSError as error:
            self.outcome = error.with_traceback(None)

    def covers(self, path: str, at: int, size: int) -> bool:
        return path == self.path and self.at <= at and at + size <= self.at + self.size


class NotInMemoryError(UnavailableError):
    """The read would have to wait for the disk. It can go on once `load` has run."""

    def __init__(self, load: Load) -> None:
        super().__init__("those records are being read from the disk; try again")
        self.load = load
        self.searched_to = 0  # A search by time may resume at this offset.


class FileReader:
    """Reads the files of one log. Inside `with reader:`, a read never waits for the disk.

    Outside it, as during recovery, a read waits.
    """

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.may_wait = True
        self.loads: list[Load] = []  # Those that are queued, running, or still hold their bytes.
        self.generation = 0  # It rises whenever bytes that could have been loaded change.
        self.has_used_load = False

    def __enter__(self) -> None:
        self.may_wait = self.has_used_load = False

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.may_wait = True

    def size(self, path: str) -> int:
        return self.disk.size(path)

    def read(self, path: str, at: int, size: int, end_at: int = 0) -> Buffer:
        """Return the bytes. If they have to be loaded, the load may read ahead up to `end_at`."""
        if self.may_wait:
            return self.disk.read(path, at, size)
        for load in self.loads:
            if load.outcome is not None and load.covers(path, at, size):
                if isinstance(load.outcome, OSError):
                    raise load.outcome
                self.has_used_load = True
                return load.outcome[at - load.at : at - load.at + size]
        data = self.disk.read_cached(path, at, size)
        if data is None:
            raise NotInMemoryError(self.plan_load(path, at, size, end_at))
        return data

    def loaded_bytes(self, path: str, at: int) -> int:
        """Return how many bytes from `at` on a finished load holds."""
        if not self.loads:
            return 0
        ends = (
            load.at + load.size
            for load in self.loads
            if load.outcome is not None and load.covers(path, at, 0)
        )
        return max(ends, default=at) - at

    def plan_load(self, path: str, at: int, size: int, end_at: int) -> Load:
        """Return a load for these bytes, or their first part: one under way, or else a new one."""
        for load in self.loads:
            # A read to the end of a growing log would otherwise begin another load at each try.
            is_earlier_try = load.outcome is None and (load.path, load.at) == (path, at)
            if is_earlier_try or load.covers(path, at, size):
                return load
        return Load(self, path, at, max(size, min(size + AHEAD_BYTES, end_at - at)))

    def keep(self, load: Load) -> None:
        """Use this load's bytes once it has run, unless the file may have changed."""
        if load.generation == self.generation:
            self.loads.append(load)

    def release(self, load: Load) -> None:
        load.outcome = None
        if load in self.loads:
            self.loads.remove(load)

    def forget(self) -> None:
        """Drop all that was loaded. Call this after any change to the files but an append."""
        self.generation += 1
        self.loads.clear()

    def forget_file(self, path: str) -> None:
        """Drop what was loaded of one file. This is enough only if it is never appended to."""
        self.loads = [load for load in self.loads if load.path != path]


Loading = Generator[Load, None, T]  # Its caller resumes it once the load that it yields has run.


def retrying(read: Callable[[*Args], T], *args: *Args) -> Loading[T]:
    """Return the result of `read`, after yielding each load that it needs."""
    while True:
        try:
            return read(*args)
        except NotInMemoryError as error:
            load = error.load
        yield load
