"""Makes a batch share the passing refusal of the one that was sent just ahead of it.

Any other answer misleads librdkafka. Told of a gap, it starts a new producer epoch and renumbers
every unanswered batch, on all partitions; any that a dead leader had already written is then stored
twice. Told of success, it never retries the first batch, and reports it without an offset.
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
        self, topic: str, index: int, head: bytes, outcome: int | TinylogError
    ) -> int | TinylogError:
        """`head` is the start of the batch, and `outcome` its offset or its refusal."""
        if not self._last and isinstance(outcome, int):
            return outcome
        header = read_header(head) if len(head) >= HEADER_BYTES else None
        if header is None or header.producer_id < 0:
            return outcome
        key = topic[:_TEXT_MAX], index, header.producer_id, header.producer_epoch
        last = self._last.pop(key, None)
        if last and last[0] == header.base_sequence:
            if isinstance(outcome, int):
                outcome = UnknownOutcomeError("the batch before this one must be sent again first")
            elif isinstance(outcome, OutOfSequenceError | UnknownProducerError):
                outcome = last[1](last[2])
        if isinstance(outcome, UnavailableError | UnknownTopicError | UnknownOutcomeError):
            if len(self._last) >= ENTRIES_MAX:
                self._last.clear()
            following = (header.base_sequence + header.record_count) & SEQUENCE_MASK
            self._last[key] = following, type(outcome), str(outcome)[:_TEXT_MAX]
        return outcome
