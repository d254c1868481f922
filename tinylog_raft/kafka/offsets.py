"""ListOffsets and OffsetForLeaderEpoch."""

from typing import Any

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.records import PartitionReader
from tinylog_raft.core.api.led_partition import Found
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.apis import RequestContext
from tinylog_raft.kafka.schemas import Fields
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.protocol.fetch import READ_COMMITTED

_LATEST = -1
_EARLIEST = -2
_MAX_TIMESTAMP = -3
_EARLIEST_LOCAL = -4
# The version that introduced each special timestamp. The last two ask about tiered storage.
_SINCE = {_LATEST: 0, _EARLIEST: 0, _MAX_TIMESTAMP: 7, _EARLIEST_LOCAL: 8, -5: 9, -6: 11}
_NOTHING = Found(-1, -1, -1)


async def _reader(
    broker: Broker,
    budget: LoopBudget,
    topic: str,
    index: int,
    epoch: int,
    read_committed: bool = False,
) -> PartitionReader:
    await budget.yield_if_spent()
    return PartitionReader(
        broker, budget, topic, index, None if epoch < 0 else epoch, read_committed
    )


async def list_offsets(
    broker: Broker, request: Any, version: int, client: RequestContext
) -> Fields:
    budget, read_committed = client.budget, request.isolation_level == READ_COMMITTED

    async def answer(topic: str, asked: Any) -> Fields:
        code, found, index = Code.NONE, _NOTHING, asked.partition_index
        try:
            reader = await _reader(
                broker, budget, topic, index, asked.current_leader_epoch, read_committed
            )
            found = await _find(reader, asked.timestamp) or _NOTHING
        except TinylogError as error:
            client.send_elsewhere()
            code = code_of(error)
        if asked.timestamp < 0 and version < _SINCE.get(asked.timestamp, version + 1):
            code, found = Code.UNSUPPORTED_VERSION, _NOTHING
        elif code == Code.OFFSET_NOT_AVAILABLE and version < 5:
            code = Code.LEADER_NOT_AVAILABLE
        return {
            "partition_index": index,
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


async def _find(reader: PartitionReader, timestamp: int) -> Found | None:
    if timestamp == _LATEST:
        return reader.end()
    if timestamp in (_EARLIEST, _EARLIEST_LOCAL):
        return reader.earliest()
    if timestamp == _MAX_TIMESTAMP:
        return await reader.with_max_timestamp()
    return await reader.first_since(timestamp) if timestamp >= 0 else None


async def offset_for_leader_epoch(broker: Broker, request: Any, budget: LoopBudget) -> Fields:
    """Lets a consumer see that an unclean election cut the log below its position."""

    async def answer(topic: str, asked: Any) -> Fields:
        code, epoch, end = Code.NONE, -1, -1
        try:
            reader = await _reader(
                broker, budget, topic, asked.partition, asked.current_leader_epoch
            )
            epoch, end = reader.epoch_end(asked.leader_epoch) or (-1, -1)
        except TinylogError as error:
            code = code_of(error)
        return {
            "error_code": code,
            "partition": asked.partition,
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
