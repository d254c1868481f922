"""Appending and reading by topic and partition, on the node that leads it."""

from typing import NamedTuple

from tinylog_raft.core.core import Core
from tinylog_raft.errors import (
    FutureEpochError,
    NotLeaderError,
    StaleEpochError,
    StorageError,
    UnknownOutcomeError,
    UnknownTopicError,
)
from tinylog_raft.records.batch import Buffer, read_header
from tinylog_raft.records.slices import first_record_since
from tinylog_raft.records.validate import check_batch
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.pending import Acknowledge


class Found(NamedTuple):
    offset: int
    timestamp: int
    epoch: int


def leader_of(core: Core, topic: str, index: int, epoch: int | None = None) -> Leader:
    """`epoch` is the one that the client believes in, if it says."""
    if core.replicas is None:
        raise NotLeaderError("this node has not joined the others yet")
    state = core.context.machine.state
    partition_ids = state.topic(topic).partition_ids
    if not 0 <= index < len(partition_ids):
        raise UnknownTopicError(f"{topic!r} has partitions 0 to {len(partition_ids) - 1}")
    if epoch is not None and epoch != (current := state.partitions[partition_ids[index]].epoch):
        kind = StaleEpochError if epoch < current else FutureEpochError
        raise kind(f"{topic}-{index} is in epoch {current} here, not {epoch}")
    leader = core.replicas.leaders.get(partition_ids[index])
    if leader is None:
        raise NotLeaderError(f"this node does not lead {topic}-{index}")
    return leader


def append(
    core: Core, leader: Leader, batch: memoryview, wait: bool, timeout_s: float, done: Acknowledge
) -> None:
    """Raises only if nothing was written. The batch is changed in place."""
    assert core.replicas
    try:
        leader.append(batch, check_batch(batch), wait, timeout_s, done)
    except OSError as error:
        core.replicas.fail(leader.partition.id, error)
        done(UnknownOutcomeError(f"the leader's disk failed: {error}"))
    else:
        core.replicas.syncer.consider(leader.partition.id)


def append_checked(core: Core, leader: Leader, batch: bytearray) -> None:
    """For a batch that need not be a producer's. The caller waits for the high watermark."""
    assert core.replicas
    try:
        leader.append(memoryview(batch), read_header(batch), False, 0.0, lambda _: None)
    except OSError as error:
        raise _stop_replica(core, leader, error) from error
    core.replicas.syncer.consider(leader.partition.id)


def read(core: Core, leader: Leader, offset: int, max_bytes: int) -> Buffer:
    try:
        return leader.read(offset, max_bytes)
    except OSError as error:
        raise _stop_replica(core, leader, error) from error


def first_since(core: Core, leader: Leader, timestamp: int) -> Found | None:
    """The first committed record that is at least as new as `timestamp`."""
    start, end = leader.log_start, leader.committed_end()
    while True:
        try:
            offset = leader.log.first_batch_since(timestamp, start)
        except OSError as error:
            raise _stop_replica(core, leader, error) from error
        if offset is None or offset >= end:
            return None
        data = read(core, leader, max(offset, start), 0)
        header = read_header(data)
        if found := first_record_since(header, memoryview(data)[: header.size], timestamp, start):
            return Found(*found, header.epoch)
        start = header.end_offset  # Its only such records were deleted.


def _stop_replica(core: Core, leader: Leader, error: OSError) -> StorageError:
    assert core.replicas
    core.replicas.fail(leader.partition.id, error)
    return StorageError(f"the leader's disk failed: {error}")
