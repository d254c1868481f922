"""A segment is one file of batches. Only this module turns its bytes into checked batches."""

from collections.abc import Iterator
from typing import NamedTuple

from tinylog_raft.records.batch import (
    HEADER_BYTES,
    LENGTH_PREFIX_BYTES,
    NO_TIMESTAMP,
    Buffer,
    Header,
    intact_header,
    read_header,
)
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.file_reader import FileReader, Loading
from tinylog_raft.storage.index import Index
from tinylog_raft.storage.position import Position, position_after

SCAN_BYTES = 1 << 20
DRAFT = ".draft"
DELETED = ".deleted"


class Hole(NamedTuple):
    """Damaged bytes whose offsets are known. A hole never contains an epoch marker."""

    at: int
    end_at: int
    start: Position
    end: Position

    def describe(self) -> str:
        return f"offsets {self.start.offset} to {self.end.offset - 1} are damaged on disk"


class Run(NamedTuple):
    """Consecutive valid batches, and the log's position after them."""

    data: memoryview
    headers: list[Header]
    end: Position

    def batches(self) -> Iterator[tuple[Header, memoryview]]:
        at = 0
        for header in self.headers:
            yield header, self.data[at : at + header.size]
            at += header.size


def valid_run(data: memoryview, position: Position) -> Run:
    """Return the longest prefix of `data` that validly continues a log ending at `position`."""
    headers = []
    at, size = 0, len(data)
    while at < size and (header := intact_header(data, at)):
        after = position_after(header, position)
        if after is None:
            break
        headers.append(header)
        position = after
        at += LENGTH_PREFIX_BYTES + header.length
    return tuple.__new__(Run, (data[:at], headers, position))


class Segment:
    """One file of a log, and what is known about it. The file is named by its first offset."""

    def __init__(
        self, disk: Disk, directory: str, start: Position, reader: FileReader | None = None
    ) -> None:
        self.disk = disk
        self.reader = reader or FileReader(disk)  # The segments of a log share one.
        self.stem = f"{directory}/{start.offset:020d}"
        self.path = self.stem + ".log"
        self.start = self.end = start
        self.size = 0  # The bytes that belong to the log, holes included.
        # The bytes from `fresh_at` on were appended in the last second or two. They are taken to be
        # in memory, even on a system that cannot tell.
        self.fresh_at = self.next_fresh_at = 0
        self.newest = NO_TIMESTAMP  # The largest record timestamp.
        self.holes: list[Hole] = []  # In order of byte position.
        self.index: Index | None = Index()  # It is None while the index is not in memory.
        self.aborted = AbortedIndex()
        # When it last got records, by the node's `AgeClock`. It is None from an append until the
        # next `Log.set_time`.
        self.written_at: int | None = None
        self.dated_at: int | None = None  # The write time that an earlier release saved, as a date.
        self.opened_at: int | None = None  # Roughly when it got its first record.
        self.learned_age_ms = 0  # Another replica gave this age, for the next `Log.set_time`.
        # Compaction has dropped every record here that a record before this offset replaces.
        self.compacted_to = start.offset
        self.first_tombstone: int | None = None  # The first one that compaction had to keep.
        # When compaction first removed what its tombstones delete, by the node's `AgeClock`.
        self.compacted_at: int | None = None
        # A draft is taking its file's name. Its index then stays in memory, and is not saved.
        self.is_being_replaced = False

    @property
    def is_dated(self) -> bool:
        """Whether its write time is a date from an earlier release, and so may be too early."""
        return self.dated_at is not None and self.written_at == self.dated_at

    def read(self, at: int, position: Position, max_bytes: int, end_at: int | None = None) -> Run:
        """Return valid batches from byte `at`: at least one, however large, unless it is bad."""
        available = (self.size if end_at is None else end_at) - at
        size = min(max(max_bytes, HEADER_BYTES), available)
        data: Buffer
        if at >= self.fresh_at:
            data = self.disk.read(self.path, at, size)
        else:
            # Each append lengthens a read to the end, so a load might never cover the next try.
            loaded = self.reader.loaded_bytes(self.path, at)
            size = min(size, loaded) if loaded >= HEADER_BYTES else size
            data = self.reader.read(self.path, at, size, self.size)
        run = valid_run(memoryview(data), position)
        if not run.headers and len(data) >= HEADER_BYTES:
            size = read_header(data).size
            if len(data) < size <= available:
                return valid_run(self.rest(at, at + size), position)
        return run

    def rest(self, at: int, end_at: int) -> memoryview:
        """Return unchecked bytes, for searching past damage or copying it."""
        if at >= self.fresh_at:
            return memoryview(self.disk.read(self.path, at, end_at - at))
        # If appends have moved `end_at` since the load, only the bytes after that are still needed.
        size = min(end_at - at, self.reader.loaded_bytes(self.path, at) or end_at - at)
        data = self.reader.read(self.path, at, size, self.size)
        if len(data) == size < end_at - at:
            data = b"".join((data, self.rest(at + size, end_at)))
        return memoryview(data)

    def pause_before(self, at: int, size: int) -> Loading[None]:
        """Have a long scan give up the event loop, even if its next bytes are in memory."""
        if not self.reader.may_wait:
            yield self.reader.plan_load(self.path, at, size, self.size)

    def hole_at(self, at: int) -> Hole | None:
        return next((hole for hole in self.holes if hole.at <= at < hole.end_at), None)


def segment_bases(names: list[str], suffixes: tuple[str, ...]) -> Iterator[int]:
    """Return the base offsets of the segments that have a file among `names`, in order."""
    stems = {name[:20] for name in names if name[20:] in suffixes and name[:20].isdecimal()}
    return map(int, sorted(stems))
