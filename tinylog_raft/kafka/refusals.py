"""Keeps the answers to batches behind a passing refusal from misleading their producer.

When a batch is refused for now, those sent behind it are out of sequence. Told so, librdkafka
starts a new producer epoch and renumbers every unanswered batch, on all partitions; any that a dead
leader had already written is then stored twice. So they get the refusal that the first one got.

If one of them is written after all, and librdkafka is told so, it never retries the first, and
reports that without an offset. So the later batch has to be sent again too.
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
from tinylog_raft.records.batch import HEADER_BYTES, SEQUENCE_MASK, Header, read_header

_TEXT_MAX = 300

_Stream = tuple[str, int, int, int]  # A topic, a partition, a producer and its epoch.


class Refusals:
    """One connection's, since a producer sends a partition's batches in order on one."""

    def __init__(self) -> None:
        self._last: dict[_Stream, tuple[int, type[TinylogError], str]] = {}
        # Kept apart, since refusals come at once, and commits later, in between them.
        self._behind_a_retry: set[tuple[_Stream, int]] = set()

    def to_tell(self, topic: str, index: int, head: bytes, error: TinylogError) -> TinylogError:
        """For a batch that is refused as it arrives. `head` is its start."""
        header = read_header(head) if len(head) >= HEADER_BYTES else None
        if header is None or header.producer_id < 0:
            return error
        stream = _stream(topic, index, header)
        last = self._last.pop(stream, None)
        is_gap = isinstance(error, OutOfSequenceError | UnknownProducerError)
        if is_gap and last and last[0] == header.base_sequence:
            error = last[1](last[2])
        if isinstance(error, UnavailableError | UnknownTopicError | UnknownOutcomeError):
            if len(self._last) >= ENTRIES_MAX:
                self._last.clear()
            self._last[stream] = _following(header), type(error), str(error)[:_TEXT_MAX]
            self._expect_retry(stream, header)
        return error

    def outcome_to_tell(
        self, topic: str, index: int, head: bytes, outcome: int | UnknownOutcomeError
    ) -> int | UnknownOutcomeError:
        """For a batch that is in the log."""
        if isinstance(outcome, int) and not self._behind_a_retry:
            return outcome
        header = read_header(head)
        if header.producer_id < 0:
            return outcome
        stream = _stream(topic, index, header)
        if isinstance(outcome, int):
            if (stream, header.base_sequence) not in self._behind_a_retry:
                self._behind_a_retry.discard((stream, _following(header)))
                return outcome
            outcome = UnknownOutcomeError("the batch before this one must be sent again first")
        self._expect_retry(stream, header)
        return outcome

    def _expect_retry(self, stream: _Stream, header: Header) -> None:
        if len(self._behind_a_retry) >= ENTRIES_MAX:
            self._behind_a_retry.clear()
        self._behind_a_retry.discard((stream, header.base_sequence))
        self._behind_a_retry.add((stream, _following(header)))


def _stream(topic: str, index: int, header: Header) -> _Stream:
    return topic[:_TEXT_MAX], index, header.producer_id, header.producer_epoch


def _following(header: Header) -> int:
    return (header.base_sequence + header.record_count) & SEQUENCE_MASK
