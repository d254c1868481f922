"""Reading a data directory offline, every byte, without changing any."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tinylog_raft.records.batch import Header
from tinylog_raft.storage import checkpoint
from tinylog_raft.storage.damage import SET_ASIDE
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.recovery import is_torn
from tinylog_raft.storage.segment import SCAN_BYTES, Segment, next_sound_batch, segment_bases
from tinylog_raft.storage.store import LOG_DIRECTORY, LOGS


class StoredLog(NamedTuple):
    topic: str
    partition: int
    directory: str


class StoredBatch(NamedTuple):
    header: Header
    data: memoryview


class Finding(NamedTuple):
    text: str
    is_damage: bool


def stored_logs(disk: Disk, root: Path) -> list[StoredLog]:
    names = disk.names(str(root / LOGS)) if (root / LOGS).is_dir() else []
    matches = filter(None, map(LOG_DIRECTORY.fullmatch, names))
    return sorted(StoredLog(m[1], int(m[2]), str(root / LOGS / m[0])) for m in matches)


def contents(disk: Disk, directory: str) -> Iterator[StoredBatch | Finding]:
    names = disk.names(directory)
    bases = list(segment_bases(names, (".log", checkpoint.STATE)))
    position: Position | None = START
    for base in bases:
        segment = Segment(disk, directory, Position(0, base))
        name = Path(segment.path).name
        saved = checkpoint.load(segment)
        segment.size = disk.size(segment.path)
        if position and position.offset != base:
            yield Finding(f"{name} follows a segment that ends at offset {position.offset}", True)
            position = None
        position = position or (saved.start if saved else segment.start)
        at = 0
        while at < segment.size:
            run = segment.read(at, position, SCAN_BYTES)
            data = run.data
            for header in run.headers:
                yield StoredBatch(header, data[: header.size])
                data = data[header.size :]
            at, position = at + len(run.data), run.end
            if run.headers:
                continue
            rest = segment.rest(at, segment.size)
            found = next_sound_batch(rest, position)
            if base == bases[-1] and at >= (saved.size if saved else 0) and is_torn(rest, position):
                yield Finding(f"{name} ends in {len(rest)} bytes of an unfinished write", False)
                break
            size = found[0] if found else len(rest)
            where = f"{name}: bytes {at} to {at + size - 1}, from offset {position.offset}"
            yield Finding(f"{where}, are damaged", True)
            if found is None:
                position = None
                break
            header = found[1]
            epoch = header.base_timestamp if header.is_marker else header.epoch
            at, position = at + size, Position(epoch, header.base_offset)
        if saved and segment.size < saved.size:
            yield Finding(f"{name} has {segment.size} bytes, and had {saved.size}", True)
            position = None
    for name in names:
        if name.endswith(SET_ASIDE):
            yield Finding(f"{name} holds bytes that were set aside", False)
