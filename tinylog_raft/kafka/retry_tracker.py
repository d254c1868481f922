"""Keeps the answers to batches behind a passing refusal from misleading their producer.

When a batch is refused for now, those sent behind it are out of sequence. Told so, librdkafka
starts a new producer epoch and renumbers every unanswered batch, on all partitions; any that a dead
leader had already written is then stored twice. So they get the refusal that the first one got.

If one of them is written after all, and librdkafka is told so, it never retries the first, and
reports that without an offset. So the later batch has to be sent again too.
"""

import sys
from itertools import islice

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

_WHY = "the batch before this one must be sent again first"
_KEY_BYTES = 48


class RetryTracker:
    """One connection's, since a producer sends a partition's batches in order on one."""

    def __init__(self) -> None:
        # Each batch that would follow one that is to be retried, and what that one was told.
        self._behind_a_retry: dict[int, type[TinylogError]] = {}

    @property
    def held_bytes(self) -> int:
        known = self._behind_a_retry
        return sys.getsizeof(known) + _KEY_BYTES * len(known) if known else 0

    def to_tell(self, topic: str, index: int, head: bytes, error: TinylogError) -> TinylogError:
        """For a batch that is refused as it arrives. `head` is its start."""
        header = read_header(head) if len(head) >= HEADER_BYTES else None
        if header is None or header.producer_id < 0:
            return error
        own, following = _keys(topic, index, header)
        earlier = self._forget(own)
        if earlier and isinstance(error, OutOfSequenceError | UnknownProducerError):
            error = earlier(_WHY)
        if isinstance(error, UnavailableError | UnknownTopicError | UnknownOutcomeError):
            self._remember(following, type(error))
        return error

    def outcome_to_tell(
        self, topic: str, index: int, head: bytes, outcome: int | UnknownOutcomeError
    ) -> int | UnknownOutcomeError:
        """For a batch that is in the log. Batches behind it may have been refused meanwhile."""
        if isinstance(outcome, int) and not self._behind_a_retry:
            return outcome
        header = read_header(head)
        if header.producer_id < 0:
            return outcome
        own, following = _keys(topic, index, header)
        if self._forget(own) and isinstance(outcome, int):
            outcome = UnknownOutcomeError(_WHY)
        if isinstance(outcome, int):
            self._forget(following)
        else:
            self._remember(following, UnknownOutcomeError)
        return outcome

    def _remember(self, key: int, told: type[TinylogError]) -> None:
        known = self._behind_a_retry
        if len(known) >= ENTRIES_MAX:  # The oldest were most likely retried on another node.
            known = self._behind_a_retry = dict(islice(known.items(), ENTRIES_MAX // 2, None))
        known[key] = told

    def _forget(self, key: int) -> type[TinylogError] | None:
        told = self._behind_a_retry.pop(key, None)
        if not self._behind_a_retry:
            self._behind_a_retry.clear()  # A dict that is emptied by `pop` keeps its table.
        return told


def _keys(topic: str, index: int, header: Header) -> tuple[int, int]:
    """Of this batch and the next. Hashes are small, and a collision costs only a retry."""
    stream = topic, index, header.producer_id, header.producer_epoch
    following = (header.base_sequence + header.record_count) & SEQUENCE_MASK
    return hash((stream, header.base_sequence)), hash((stream, following))
