"""Applies a topic's rules for timestamps and record sizes to a producer's checked batch."""

from contextlib import suppress

from tinylog_raft.errors import (
    InvalidBatchError,
    InvalidTimestampError,
    TinylogError,
    UnknownOutcomeError,
    UnreadableError,
)
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.records.batch import COMPRESSION_MASK, NO_TIMESTAMP, Header
from tinylog_raft.records.validate import measure_records, set_append_time
from tinylog_raft.storage.file_reader import NotInMemoryError
from tinylog_raft.storage.log import Log


def apply_rules(
    settings: Settings, log: Log, batch: memoryview, header: Header, now_ms: int
) -> int:
    """Raise if the batch breaks a rule. Return the append time that it was given, if any."""
    is_idempotent = header.producer_id >= 0
    # A batch that is already stored may have become too old since, or the rules may have changed.
    # A refusal would tell its producer that it was not written.
    if is_idempotent and not log.damaged and (stored := log.producers.find_duplicate(header)):
        has_create_time = settings.timestamp_type == "CreateTime"
        return NO_TIMESTAMP if has_create_time else _stored_append_time(log, stored.base_offset)
    if refusal := _refusal(settings, batch, header, now_ms):
        if is_idempotent and log.damaged:  # A hole can hide this very batch.
            raise UnknownOutcomeError(f"the log is damaged, and {refusal}")
        raise refusal
    if settings.timestamp_type == "CreateTime":
        return NO_TIMESTAMP
    set_append_time(batch, header, now_ms)
    return now_ms


def _stored_append_time(log: Log, offset: int) -> int:
    """A retry's offset matters more, so it never waits for the disk or fails for its timestamp."""
    if offset >= log.start_offset:
        with suppress(NotInMemoryError, UnreadableError, OSError), log.reader:
            header = log.read_from(log.epochs.position_before(offset), 1).headers[0]
            if header.base_offset == offset and header.append_time is not None:
                return header.append_time
    return NO_TIMESTAMP


def _refusal(
    settings: Settings, batch: memoryview, header: Header, now_ms: int
) -> TinylogError | None:
    before, after = settings.timestamp_before_max, settings.timestamp_after_max
    if settings.timestamp_type == "LogAppendTime":
        before = after = None
    if after is not None and header.max_timestamp - now_ms > after:
        return _out_of_range(header.max_timestamp, now_ms, f"timestamp_after_max={after}ms")
    limit = settings.max_decompressed_bytes if header.attributes & COMPRESSION_MASK else None
    if before is None and limit is None:
        return None
    oldest, largest = measure_records(header, batch)
    if before is not None and now_ms - oldest > before:
        return _out_of_range(oldest, now_ms, f"timestamp_before_max={before}ms")
    if limit is not None and largest > limit:
        return InvalidBatchError(
            f"a record of {largest} bytes is over max_decompressed_bytes={limit}"
        )
    return None


def _out_of_range(timestamp: int, now_ms: int, bound: str) -> InvalidTimestampError:
    return InvalidTimestampError(
        f"the timestamp {timestamp} is too far from the leader's time, {now_ms}, for {bound}"
    )
