"""The producers that one replica knows of, as DescribeProducers lists them."""

from typing import NamedTuple

from tinylog_raft.records.batch import next_sequence
from tinylog_raft.storage.aborted import EVERY_PRODUCER
from tinylog_raft.storage.log import Log


class ActiveProducer(NamedTuple):
    id: int
    epoch: int
    last_sequence: int
    # These two are of its open transaction's first batch. They are -1 if it has none.
    timestamp: int
    first_offset: int


def active_producers(log: Log) -> list[ActiveProducer]:
    state = log.producers
    opened, markers = state.transactions.open, state.transactions.markers
    found = []
    for key in sorted({*state.batches, *opened, *markers} - {EVERY_PRODUCER}):
        epoch, sequence = markers[key].epoch if key in markers else -1, -1
        for last in state.batches.get(key, [])[-1:]:
            if last.producer_epoch >= epoch:
                count = last.end_offset - last.base_offset
                epoch, sequence = (
                    last.producer_epoch,
                    next_sequence(last.base_sequence, count - 1),
                )
        first, _, _, timestamp = opened.get(key, (-1, -1, -1, -1))
        found.append(ActiveProducer(key, epoch, sequence, timestamp, first))
    return found
