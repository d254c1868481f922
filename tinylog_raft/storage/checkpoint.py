"""What is known of a segment's synced bytes, so that a start need not read them.

Both files are derived: if one is missing or unreadable, the segment is read instead.
"""

import msgspec

from tinylog_raft.storage import checked_file
from tinylog_raft.storage.epochs import Marker
from tinylog_raft.storage.index import Index
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.producers import Producers, Stored
from tinylog_raft.storage.segment import Hole, Segment

STATE = ".state"
INDEX = ".index"


class Checkpoint(msgspec.Struct, frozen=True):
    start: Position
    end: Position
    size: int
    newest: int
    markers: list[Marker]
    holes: list[Hole]
    high_watermark: Position
    producers: bytes  # Encoded apart, since a start needs only the newest segment's.

    def load_producers(self) -> Producers:
        return Producers(msgspec.msgpack.decode(self.producers, type=dict[int, list[Stored]]))


class _SavedIndex(msgspec.Struct, frozen=True):
    end: Position  # Tells an index of these batches from one of batches since truncated.
    entries: bytes


def load(segment: Segment) -> Checkpoint | None:
    return checked_file.load(segment.disk, segment.stem + STATE, Checkpoint)


def save(segment: Segment, checkpoint: Checkpoint) -> None:
    checked_file.save(segment.disk, segment.stem + STATE, checkpoint)


def remove(segment: Segment) -> None:
    segment.disk.remove(segment.stem + STATE)
    segment.disk.remove(segment.stem + INDEX)


def load_index(segment: Segment) -> Index | None:
    saved = checked_file.load(segment.disk, segment.stem + INDEX, _SavedIndex)
    return Index(saved.entries) if saved and saved.end == segment.end else None


def save_index(segment: Segment, end: Position, entries: bytes) -> None:
    checked_file.save(segment.disk, segment.stem + INDEX, _SavedIndex(end, entries))
