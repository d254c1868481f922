"""Lets a Kafka producer go on from a sequence other than 0 in a partition that does not know it.

That happens after its topic is recreated, or after the partition has forgotten it. An error that
says so would end some clients for good. But the batch may also have overtaken an earlier one that
is about to be retried. So it is first refused with a retriable error. A producer retries its
batches in order, so if this one comes again and no earlier one has come, it is the oldest.
"""

from tinylog_raft.core.api.append_request import ACKS_ALL, AppendRequest
from tinylog_raft.core.api.led_partition import LedPartition, NotInMemoryError
from tinylog_raft.errors import (
    NotEnoughReplicasError,
    OutOfSequenceError,
    UnavailableError,
    UnknownProducerError,
    UnreadableError,
)
from tinylog_raft.records.batch import SEQUENCE_MASK, Header
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader
from tinylog_raft.storage import producers

_REFUSED_MAX = 1 << 15
_REFUSED_FOR_S = 60.0  # A batch that is never retried holds up the later ones only this long.

_Key = tuple[int, int, int, int]  # The partition's id and epoch, and the producer's.


class UnknownProducers:
    def __init__(self, context: Context) -> None:
        self._context = context
        # The lowest sequence that each producer was told to retry, and until when that counts.
        # Losing an entry costs only one more retry.
        self._refused: dict[_Key, tuple[int, float]] = {}

    def admit(
        self, request: AppendRequest, header: Header, partition: LedPartition, leader: Leader
    ) -> None:
        """Have the log take this batch's sequence, raise, or leave the log to report the gap.

        After an unclean election a gap is reported as it is, because records may have been lost.
        """
        is_full = len(leader.log.producers.batches) >= producers.PRODUCERS_MAX
        if not (request.gap_is_fatal and request.acks == ACKS_ALL) or leader.log.damaged:
            return
        if leader.partition.forced and not is_full:
            return
        why = f"{partition.name} has nothing from producer {header.producer_id}"
        gap = OutOfSequenceError(why)
        if (error := request.choose_error(gap)) is not gap:
            raise error  # The front end has seen the batch before this one fail.
        if self._lowest(_key(leader, header)) != header.base_sequence:
            raise NotEnoughReplicasError(f"{why}; it takes the oldest batch that is sent again")
        try:
            if _may_be_stored(header, partition, leader):
                raise UnknownProducerError(f"{why}, and cannot tell whether it has this batch")
        except (NotInMemoryError, UnavailableError, UnreadableError) as error:
            raise NotEnoughReplicasError(f"{why}, and cannot search its log yet") from error
        leader.log.producers.admitted = header

    def on_retriable_refusal(self, header: Header, leader: Leader) -> None:
        if header.producer_id < 0 or header.producer_id in leader.log.producers.batches:
            return
        key, sequence = _key(leader, header), header.base_sequence
        lowest = self._lowest(key)
        if lowest is None or (lowest - sequence) & SEQUENCE_MASK <= SEQUENCE_MASK // 2:
            self._refused.pop(key, None)
            self._refused[key] = sequence, self._context.now + _REFUSED_FOR_S
            if len(self._refused) > _REFUSED_MAX:
                self._refused = dict(list(self._refused.items())[_REFUSED_MAX // 2 :])

    def _lowest(self, key: _Key) -> int | None:
        sequence, until = self._refused.get(key, (None, 0.0))
        return sequence if self._context.now < until else None


def _key(leader: Leader, header: Header) -> _Key:
    return leader.partition.id, leader.epoch, header.producer_id, header.producer_epoch


def _may_be_stored(header: Header, partition: LedPartition, leader: Leader) -> bool:
    """Whether the batch could be a retry of one that the log took before it forgot the producer.

    The log forgets the producer that has been idle longest. So the original would lie before the
    last batch of every producer that is remembered, and it would have this batch's timestamps.
    """
    known = leader.log.producers.batches
    if 2 * len(known) < producers.PRODUCERS_MAX:  # A truncation may have removed some since.
        return False
    timestamp = min(header.base_timestamp, header.max_timestamp)
    if timestamp < 0 or leader.settings.timestamp_type != "CreateTime":
        return True
    # An open transaction keeps its producer longer than its turn.
    kept = leader.log.producers.transactions
    in_turn = (known[key] for key in known if key not in kept.open and key not in kept.markers)
    forgotten_before = next((history[-1].base_offset for history in in_turn), partition.log_end)
    if partition.committed_end() < forgotten_before:
        raise UnavailableError("only committed records can be searched")
    found = partition.first_since(timestamp)
    return found is not None and found.offset < forgotten_before
