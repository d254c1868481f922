"""Reads every byte of a stopped node's logs, and changes nothing. `tinylog dump` uses it."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple

from tinylog_raft.records.batch import HEADER_BYTES, Header
from tinylog_raft.storage import checkpoint, log_start_snapshot
from tinylog_raft.storage.damage import SET_ASIDE
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.search import is_torn, resumption
from tinylog_raft.storage.segment import SCAN_BYTES, Run, Segment, segment_bases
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
    """Yield a log's valid batches, epoch markers included, and a finding for anything else."""
    try:
        names = disk.names(directory)
        bases = list(segment_bases(names, (".log", checkpoint.STATE)))
        # This is None after damage that leaves the position unknown.
        end: Position | None = log_start_snapshot.load(disk, directory, names).start
        for base in bases:
            if end and base < end.offset:
                continue  # Retention or compaction left this file. The next start removes it.
            segment = Segment(disk, directory, Position(0, base))
            if end and end.offset != base:
                text = f"{_name(segment)} starts at offset {base}, and should start at {end.offset}"
                yield Finding(text, is_damage=True)
                end = None
            segment.start = end or checkpoint.stated_start(segment) or segment.start
            end = yield from _segment_contents(segment, is_last=base == bases[-1])
    except OSError as error:
        text = f"cannot read {error.filename or directory}: {error.strerror}"
        yield Finding(text, is_damage=True)
        return
    for name in names:
        if name.endswith(SET_ASIDE):
            yield Finding(f"{name} holds bytes that were set aside", is_damage=False)


def _segment_contents(
    segment: Segment, *, is_last: bool
) -> Generator[StoredBatch | Finding, None, Position | None]:
    name, saved = _name(segment), checkpoint.load(segment)
    synced_size = saved.size if saved else 0
    segment.size = segment.disk.size(segment.path)
    if segment.size < synced_size:
        yield Finding(f"{name} has {segment.size} bytes, and had {synced_size}", is_damage=True)
    known_end = saved.end if saved and saved.size == segment.size else None
    at, position = 0, segment.start
    while at < segment.size:
        run = segment.read(at, position, SCAN_BYTES)
        if run.headers:
            yield from _batches(run)
            at, position = at + len(run.data), run.end
            continue
        rest = segment.rest(at, segment.size)
        if is_last and at >= synced_size and is_torn(rest, position):
            text = f"{name} ends in {len(rest)} bytes of an unfinished write"
            yield Finding(text, is_damage=False)
            return position
        found = resumption(rest, position, known_end)
        end_at = at + found.at if found else segment.size
        text = f"{name}: bytes {at} to {end_at - 1}, from offset {position.offset}, are damaged"
        yield Finding(text, is_damage=True)
        if found is None:
            return None
        at, position = end_at, found.position
    return None if segment.size < synced_size else position


def _batches(run: Run) -> Iterator[StoredBatch | Finding]:
    for header, data in run.batches():
        yield StoredBatch(header, data)
        if not header.record_count and header.size > HEADER_BYTES:
            text = f"offsets {header.base_offset} to {header.end_offset - 1} were given up"
            yield Finding(text, is_damage=False)


def _name(segment: Segment) -> str:
    return Path(segment.path).name
