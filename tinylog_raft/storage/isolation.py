"""What a `read_committed` reader may see of a log: how far it reads, and which batches it skips."""

from collections.abc import Iterable, Sequence

from tinylog_raft.records.batch import Header
from tinylog_raft.records.markers import aborted_from, has_transactional_records, is_marker
from tinylog_raft.storage.aborted import Aborted, match
from tinylog_raft.storage.log import Log


def last_stable(log: Log) -> int:
    """Return the offset before which every transaction has a committed marker."""
    return log.producers.transactions.last_stable(log.high_watermark.offset)


def stable_end(log: Log, log_start: int, high_watermark: int) -> int:
    """Return the last stable offset as clients see it, which is never among deleted records."""
    stable = log.producers.transactions.last_stable(high_watermark)
    return min(max(stable, log_start), high_watermark)


def aborted_among(log: Log, headers: Sequence[Header]) -> dict[int, Aborted] | None:
    """Map the base offset of each aborted batch to its transaction. The batches must be stable.

    Return None if a hole may hide an abort marker of theirs. It may raise NotInMemoryError.
    """
    headers = [header for header in headers if has_transactional_records(header)]
    if not headers:
        return {}
    start, end = headers[0].base_offset, headers[-1].end_offset
    found: list[Aborted] = []
    for segment in log.segments:
        lowest = segment.aborted.lowest
        if segment.end.offset > start and lowest is not None and lowest < end:
            found += log.aborted_of(segment).overlapping(start, end)
    if log.damaged and log.holes[-1].end.offset > start:
        return None
    return match(headers, found)


def up_to_lost_marker(headers: list[Header], aborted: Iterable[Aborted]) -> list[Header]:
    """End a read where an abort marker was, if an operator has given that up as damaged.

    A client skips a producer's batches until it meets the marker, or until the response ends.
    """
    kept = {header.base_offset for header in headers if is_marker(header)}
    lost = {each.marker_offset for each in aborted} - kept
    if not lost:
        return headers
    first_lost = min(lost)
    return [header for header in headers if header.base_offset <= first_lost]


def ended_among(headers: Sequence[Header]) -> dict[int, Aborted]:
    """Map each abort marker's offset to its transaction, unless that had no batch in this log.

    Kafka lists these too, so a client may count on one entry for each such marker.
    """
    return {
        header.base_offset: Aborted(header.base_offset, first, header.producer_id)
        for header in headers
        if (first := aborted_from(header)) is not None and first < header.base_offset
    }
