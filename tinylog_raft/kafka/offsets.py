"""ListOffsets and OffsetForLeaderEpoch."""

from typing import Any

from tinylog_raft.errors import InvalidRequestError, TinylogError
from tinylog_raft.kafka import codes
from tinylog_raft.kafka.schemas import Fields
from tinylog_raft.replication.leader import Leader
from tinylog_raft.service import partitions
from tinylog_raft.service.core import Core
from tinylog_raft.service.partitions import Found

_LATEST = -1
_EARLIEST = -2
_NEWEST = -3  # From version 7.
_NOTHING = Found(-1, -1, -1)


def _leader(core: Core, topic: str, index: int, epoch: int) -> Leader:
    return partitions.leader_of(core, topic, index, None if epoch < 0 else epoch)


def list_offsets(core: Core, request: Any, version: int) -> Fields:
    def answer(topic: str, wish: Any) -> Fields:
        code, found = codes.NONE, _NOTHING
        try:
            leader = _leader(core, topic, wish.partition_index, wish.current_leader_epoch)
            found = _find(core, leader, wish.timestamp)
        except TinylogError as error:
            code = codes.code_of(error)
        if wish.timestamp == _NEWEST and version < 7:
            code, found = codes.UNSUPPORTED_VERSION, _NOTHING
        elif code == codes.OFFSET_NOT_AVAILABLE and version < 5:
            code = codes.LEADER_NOT_AVAILABLE
        return {
            "partition_index": wish.partition_index,
            "error_code": code,
            "timestamp": found.timestamp,
            "offset": found.offset,
            "leader_epoch": found.epoch,
        }

    return {
        "topics": [
            {"name": topic.name, "partitions": [answer(topic.name, p) for p in topic.partitions]}
            for topic in request.topics
        ]
    }


def _find(core: Core, leader: Leader, timestamp: int) -> Found:
    if timestamp == _LATEST:
        return Found(leader.committed_end(), -1, leader.epoch)
    if timestamp == _EARLIEST:
        start = leader.log_start
        return Found(start, -1, leader.log.epochs.position_before(start).epoch)
    if timestamp == _NEWEST:
        return _newest(core, leader) or _NOTHING
    if timestamp < 0:
        raise InvalidRequestError(f"{timestamp} is not a time")
    return partitions.first_since(core, leader, timestamp) or _NOTHING


def _newest(core: Core, leader: Leader) -> Found | None:
    """The first record that has the largest timestamp."""
    # Only a bound, since it also covers records that are uncommitted or deleted.
    bound = max(0, *(segment.newest for segment in leader.log.segments))
    if found := partitions.first_since(core, leader, bound):
        return found
    found = partitions.first_since(core, leader, 0)
    while found and found.timestamp + 1 < bound:
        middle = (found.timestamp + bound) // 2
        if later := partitions.first_since(core, leader, middle):
            found = later
        else:
            bound = middle
    return found


def offset_for_leader_epoch(core: Core, request: Any, version: int) -> Fields:
    """Lets a consumer see that a forced election cut the log below its position."""

    def answer(topic: str, wish: Any) -> Fields:
        code, epoch, end = codes.NONE, -1, -1
        try:
            leader = _leader(core, topic, wish.partition, wish.current_leader_epoch)
            if 0 <= wish.leader_epoch <= leader.epoch:
                epoch, end = leader.log.epoch_end(wish.leader_epoch)
        except TinylogError as error:
            code = codes.code_of(error)
        return {
            "error_code": code,
            "partition": wish.partition,
            "leader_epoch": epoch,
            "end_offset": end,
        }

    return {
        "topics": [
            {"topic": topic.topic, "partitions": [answer(topic.topic, p) for p in topic.partitions]}
            for topic in request.topics
        ]
    }
