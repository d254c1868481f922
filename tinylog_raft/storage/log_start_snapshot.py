"""Where a log starts, once retention has taken its beginning, and what it knew by then."""

import msgspec

from tinylog_raft.storage import checked_file, checkpoint
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.producers import BatchMetadata
from tinylog_raft.storage.segment import Segment, segment_bases

NAME = "base"


class LogStartSnapshot(msgspec.Struct, frozen=True):
    start: Position = START
    producers: dict[int, list[BatchMetadata]] = {}


def load(disk: Disk, directory: str, names: list[str]) -> LogStartSnapshot:
    if NAME not in names:
        return LogStartSnapshot()
    if saved := checked_file.load(disk, f"{directory}/{NAME}", LogStartSnapshot):
        return saved
    # Torn, damaged, or left empty on a full disk. That it exists shows that nothing is missing.
    first = next(segment_bases(names, (".log", checkpoint.STATE)), 0)
    return LogStartSnapshot(
        checkpoint.stated_start(Segment(disk, directory, Position(0, first))) or START
    )
