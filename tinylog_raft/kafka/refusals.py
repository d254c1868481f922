"""Keeps a passing refusal from looking like a gap in a producer's sequence.

When a batch is refused for now, those sent behind it are out of sequence. Told so, librdkafka
starts a new producer epoch and renumbers every unanswered batch, on all partitions; any that a dead
leader had already written is then stored twice. So they get the refusal that the first one got.
"""

from tinylog_raft.errors import (
    OutOfSequenceError,
    TinylogError,
    UnavailableError,
    UnknownOutcomeError,
    UnknownProducerError,
    UnknownTopicError,
)
from tinylog_raft.kafka.schemas import ENTRIES_MAX
from tinylog_raft.records.batch import HEADER_BYTES, SEQUENCE_MASK, read_header

_TEXT_MAX = 300


class Refusals:
    """One connection's, since a producer sends a partition's batches in order on one."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, int, int, int], tuple[int, type[TinylogError], str]] = {}

    def to_tell(
        self, topic: str, index: int, batch: memoryview, error: TinylogError
    ) -> TinylogError:
        header = read_header(batch) if len(batch) >= HEADER_BYTES else None
        if header is None or header.producer_id < 0:
            return error
        key = topic[:_TEXT_MAX], index, header.producer_id, header.producer_epoch
        last = self._last.pop(key, None)
        is_gap = isinstance(error, OutOfSequenceError | UnknownProducerError)
        if is_gap and last and last[0] == header.base_sequence:
            error = last[1](last[2])
        if isinstance(error, UnavailableError | UnknownTopicError | UnknownOutcomeError):
            if len(self._last) >= ENTRIES_MAX:
                self._last.clear()
            following = (header.base_sequence + header.record_count) & SEQUENCE_MASK
            self._last[key] = following, type(error), str(error)[:_TEXT_MAX]
        return error
