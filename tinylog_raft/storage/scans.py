"""Rebuilds an index, the aborted transactions or the producer state by reading a log.

Each is a generator that yields the load that it needs next, so that it never has to start again.
"""

from collections.abc import Callable

from tinylog_raft.records.batch import Header
from tinylog_raft.storage import checkpoint, log_start_snapshot
from tinylog_raft.storage.aborted import AbortedIndex
from tinylog_raft.storage.file_reader import Loading, retrying
from tinylog_raft.storage.index import Index
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.producers import ProducerState
from tinylog_raft.storage.segment import SCAN_BYTES, Hole, Run, Segment

ReadOrHole = Callable[[Segment, int, Position, int], Run | Hole]


def rebuild_index(read: ReadOrHole, segment: Segment) -> Loading[Index]:
    index = Index()
    newest = -1

    def visit(at: int, header: Header) -> None:
        nonlocal newest
        if not header.is_epoch_marker:
            if at >= index.due_at:
                index.add(header.base_offset, at, newest)
            newest = max(newest, header.max_timestamp)

    yield from scan(read, segment, 0, segment.start, None, visit)
    if not segment.is_being_replaced:  # A power loss could pair it with the other file's bytes.
        checkpoint.save_index(segment, segment.end, index)
    return index


def rebuild_aborted(read: ReadOrHole, segment: Segment) -> Loading[AbortedIndex]:
    index = AbortedIndex()
    yield from scan(read, segment, 0, segment.start, None, lambda _, header: index.add(header))
    for hole in segment.holes:
        index.add_unseen(hole.end.offset)
    return index


def rebuild_producers(
    read: ReadOrHole, directory: str, segments: list[Segment], end_at: int
) -> Loading[ProducerState]:
    """Return the producer state at byte `end_at` of the last of these segments."""
    unread = []
    for segment in reversed(segments):
        size = end_at if segment is segments[-1] else segment.size
        saved = yield from retrying(checkpoint.load, segment)
        if saved and saved.size <= size:
            producers = saved.load_producers()
            unread.append((segment, saved.size, saved.end, size))
            break
        unread.append((segment, 0, segment.start, size))
    else:
        reader = segments[0].reader
        names = reader.disk.names(directory)
        snapshot = yield from retrying(log_start_snapshot.load, reader, directory, names)
        producers = snapshot.load_producers()

    def visit(_: int, header: Header) -> None:
        if header.producer_id >= 0:
            producers.add(header)

    for segment, at, position, size in reversed(unread):
        yield from scan(read, segment, at, position, size, visit)
    return producers


def scan(
    read: ReadOrHole,
    segment: Segment,
    at: int,
    position: Position,
    end_at: int | None,
    visit: Callable[[int, Header], None],
) -> Loading[None]:
    """Visit each batch from byte `at` to `end_at`, or to the segment's end, which may move."""
    first_at = at
    while at < (stop := segment.size if end_at is None else end_at):
        size = min(SCAN_BYTES, stop - at)
        if at > first_at:
            yield from segment.pause_before(at, size)
        found = yield from retrying(read, segment, at, position, size)
        if isinstance(found, Hole):
            at = found.end_at
        else:
            for header in found.headers:
                visit(at, header)
                at += header.size
        position = found.end
