"""ListOffsets and OffsetForLeaderEpoch."""

from collections.abc import Awaitable, Callable
from typing import Any

from tinylog_raft.broker.broker import Broker
from tinylog_raft.core import partitions
from tinylog_raft.core.partitions import Found
from tinylog_raft.errors import InvalidRequestError, NotLeaderError, TinylogError
from tinylog_raft.kafka.schemas import Fields
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.replication.leader import Leader

_LATEST = -1
_EARLIEST = -2
_NEWEST = -3  # From version 7.
_NOTHING = Found(-1, -1, -1)

_Since = Callable[[int], Awaitable[Found | None]]


async def _leader(broker: Broker, budget: LoopBudget, topic: str, index: int, epoch: int) -> Leader:
    """Use it before the next `await`."""
    await budget.yield_if_spent()
    if broker.has_ended:  # Its logs are closed.
        raise NotLeaderError("this node has stopped")
    return partitions.leader_of(broker.core, topic, index, None if epoch < 0 else epoch)


async def list_offsets(broker: Broker, request: Any, version: int, budget: LoopBudget) -> Fields:
    async def answer(topic: str, wish: Any) -> Fields:
        def leader() -> Awaitable[Leader]:
            return _leader(broker, budget, topic, wish.partition_index, wish.current_leader_epoch)

        async def since(timestamp: int) -> Found | None:
            return partitions.first_since(broker.core, await leader(), timestamp)

        code, found = Code.NONE, _NOTHING
        try:
            found = await _find(await leader(), since, wish.timestamp)
        except TinylogError as error:
            code = code_of(error)
        if wish.timestamp == _NEWEST and version < 7:
            code, found = Code.UNSUPPORTED_VERSION, _NOTHING
        elif code == Code.OFFSET_NOT_AVAILABLE and version < 5:
            code = Code.LEADER_NOT_AVAILABLE
        return {
            "partition_index": wish.partition_index,
            "error_code": code,
            "timestamp": found.timestamp,
            "offset": found.offset,
            "leader_epoch": found.epoch,
        }

    return {
        "topics": [
            {
                "name": topic.name,
                "partitions": [await answer(topic.name, p) for p in topic.partitions],
            }
            for topic in request.topics
        ]
    }


async def _find(leader: Leader, since: _Since, timestamp: int) -> Found:
    if timestamp == _LATEST:
        return Found(leader.committed_end(), -1, leader.epoch)
    if timestamp == _EARLIEST:
        start = leader.log_start
        return Found(start, -1, leader.log.epochs.position_before(start).epoch)
    if timestamp == _NEWEST:
        return await _newest(leader, since) or _NOTHING
    if timestamp < 0:
        raise InvalidRequestError(f"{timestamp} is not a time")
    return await since(timestamp) or _NOTHING


async def _newest(leader: Leader, since: _Since) -> Found | None:
    """The first record that has the largest timestamp."""
    # Only a bound, since it also covers records that are uncommitted or deleted.
    bound = max(0, *(segment.newest for segment in leader.log.segments))
    if found := await since(bound):
        return found
    found = await since(0)
    while found and found.timestamp + 1 < bound:
        middle = (found.timestamp + bound) // 2
        if later := await since(middle):
            found = later
        else:
            bound = middle
    return found


async def offset_for_leader_epoch(broker: Broker, request: Any, budget: LoopBudget) -> Fields:
    """Lets a consumer see that a forced election cut the log below its position."""

    async def answer(topic: str, wish: Any) -> Fields:
        code, epoch, end = Code.NONE, -1, -1
        try:
            leader = await _leader(broker, budget, topic, wish.partition, wish.current_leader_epoch)
            if 0 <= wish.leader_epoch <= leader.epoch:
                epoch, end = leader.log.epoch_end(wish.leader_epoch)
        except TinylogError as error:
            code = code_of(error)
        return {
            "error_code": code,
            "partition": wish.partition,
            "leader_epoch": epoch,
            "end_offset": end,
        }

    return {
        "topics": [
            {
                "topic": topic.topic,
                "partitions": [await answer(topic.topic, p) for p in topic.partitions],
            }
            for topic in request.topics
        ]
    }
