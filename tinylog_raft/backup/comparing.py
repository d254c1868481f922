"""Checks that a partition holds only an earlier attempt at the restore, and no other records."""

import sys
from dataclasses import dataclass
from pathlib import Path

from tinylog_raft.backup.files import Batch, SavedPartition, read_batches
from tinylog_raft.backup.remote import Remote
from tinylog_raft.errors import ConflictError, OffsetOutOfRangeError
from tinylog_raft.records.batch import HEADER_BYTES
from tinylog_raft.records.runs import records_in


@dataclass(frozen=True, slots=True)
class Target:
    """A partition of the cluster, and what the backup holds for it."""

    topic: str
    index: int
    saved: SavedPartition
    path: Path


async def restored_until(remote: Remote, target: Target, offset: int = 0) -> int:
    """Return the partition's log end, if the log from `offset` on is a copy of the backup's.

    Otherwise raise ConflictError. A completely restored topic has its own settings again, so
    retention and compaction may have removed some of its records.
    """
    saved = read_batches(target.path)
    upcoming = next(saved, None)
    while True:
        try:
            page, batches = await remote.read(target.topic, target.index, offset)
        except OffsetOutOfRangeError as error:
            if error.log_start is None or error.high_watermark != target.saved.end:
                raise not_empty(target.topic) from None
            offset = error.log_start
            continue
        originals = {}
        while upcoming and upcoming[0].base_offset < page.next_offset:
            if upcoming[0].end_offset > offset:
                originals[upcoming[0].base_offset] = upcoming
            upcoming = next(saved, None)
        if not _is_copy(batches, page.high_watermark, originals, target.saved.end):
            raise not_empty(target.topic)
        offset = page.next_offset
        if offset >= page.high_watermark:
            return offset


def _is_copy(
    batches: list[Batch], high_watermark: int, originals: dict[int, Batch], end: int
) -> bool:
    if high_watermark > end:
        return False
    may_be_thinned = high_watermark == end
    for header, batch in batches:
        if header.base_offset not in originals:
            return False
        first_header, first = originals[header.base_offset]
        is_same_time = header.base_timestamp == first_header.base_timestamp
        if not (is_same_time and batch[HEADER_BYTES:] == first[HEADER_BYTES:]):
            known = {record.offset: record for record in records_in(first, 0, sys.maxsize)}
            held = records_in(batch, 0, sys.maxsize)
            if not may_be_thinned or any(known.get(record.offset) != record for record in held):
                return False
    return may_be_thinned or len(batches) == len(originals)


def not_empty(topic: str) -> ConflictError:
    return ConflictError(
        f"the topic {topic!r} has records that are not the backup's; restore into an empty "
        "cluster, with no producer running"
    )
