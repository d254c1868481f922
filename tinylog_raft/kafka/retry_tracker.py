"""When a batch fails with a retriable error, gives that error to the batches behind it too.

A producer pipelines its batches, so those behind a failed one would otherwise get
OUT_OF_ORDER_SEQUENCE_NUMBER. On that error librdkafka starts a new producer epoch and renumbers
every unacknowledged batch, on all partitions. Any that a dead leader had already written would then
be stored twice.

A later batch may also be written after all. If librdkafka were told so, it would never retry the
first, and would report it as delivered without an offset. So the later batch gets a retriable error
as well.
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
from tinylog_raft.protocol.layout import TopicKey
from tinylog_raft.records.batch import HEADER_BYTES, Header, next_sequence, read_header

_WHY = "the batch before this one must be sent again first"
_KEY_BYTES = 48


class RetryTracker:
    """Remembers which batches on one connection follow a batch that has to be retried.

    One tracker per connection is enough, since a producer sends a partition's batches in order on a
    single connection.
    """

    def __init__(self) -> None:
        # Maps the key of the batch that follows a failed one to the failed batch's error.
        self._behind_a_retry: dict[int, type[TinylogError]] = {}

    @property
    def held_bytes(self) -> int:
        known = self._behind_a_retry
        return sys.getsizeof(known) + _KEY_BYTES * len(known) if known else 0

    def to_tell(
        self, topic: TopicKey, index: int, head: bytes, error: TinylogError
    ) -> TinylogError:
        """Return the error to send for a batch that is rejected on arrival. `head` is its start."""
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
        self, topic: TopicKey, index: int, head: bytes, outcome: int | UnknownOutcomeError
    ) -> int | UnknownOutcomeError:
        """Return the outcome to send for a batch that was appended to the log.

        The batches behind it may have been rejected while it waited to commit.
        """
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


def _keys(topic: TopicKey, index: int, header: Header) -> tuple[int, int]:
    """Return the keys of this batch and of the producer's next one.

    They are hashes, which are small. A collision costs only a retry.
    """
    stream = topic, index, header.producer_id, header.producer_epoch
    following = next_sequence(header.base_sequence, header.record_count)
    return hash((stream, header.base_sequence)), hash((stream, following))
