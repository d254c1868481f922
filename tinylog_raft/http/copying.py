"""The route that copies a stored batch into a transaction, so that no client has to carry it."""

import base64
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.broker import records
from tinylog_raft.core.api.partitions import check_not_internal
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.http.exchange import (
    BODY_GROWTH,
    INT32_MAX,
    INT64_MAX,
    Node,
    Query,
    check_user_again,
    json_reply,
    parse_integer,
    read_json,
)
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.metadata.state import NodeInfo, Topic
from tinylog_raft.protocol.groups import NAME_LENGTH_MAX
from tinylog_raft.protocol.transactions import Producer, Sender
from tinylog_raft.records.batch import Buffer, body_checksum, in_transaction
from tinylog_raft.records.compression import MAX_EXPANDED_BYTES, NONE, with_compression
from tinylog_raft.records.runs import MEDIA_TYPE, batches_in

EPOCH_MAX = 2**15 - 1
CHECKSUM_MAX = 2**32 - 1
_USUAL_BATCH_BYTES = 1 << 20

_Int32 = Annotated[int, msgspec.Meta(ge=0, le=INT32_MAX)]
_Int64 = Annotated[int, msgspec.Meta(ge=0, le=INT64_MAX)]


class _Copy(msgspec.Struct, forbid_unknown_fields=True):
    topic: str
    partition: _Int32
    offset: _Int64
    checksum: Annotated[int, msgspec.Meta(ge=0, le=CHECKSUM_MAX)]
    transactional_id: Annotated[str, msgspec.Meta(min_length=1, max_length=NAME_LENGTH_MAX)]
    producer: _Int64
    epoch: Annotated[int, msgspec.Meta(ge=0, le=EPOCH_MAX)]
    sequence: _Int32
    decompress: bool = False
    target_id: str | None = None


class Copying:
    """The target's leader reads the batch with the caller's rights, and appends it."""

    def __init__(self, node: Node, forwarder: Forwarder) -> None:
        self._node = node
        self._forwarder = forwarder

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/topics/{topic}/partitions/{partition}/copy", self._copy)]

    async def _copy(self, request: web.Request) -> web.Response:
        Query(request)
        topic = request.match_info["topic"]
        index = parse_integer("partition", request.match_info["partition"], 0, INT32_MAX)
        check_not_internal(topic)
        copy = await read_json(request, _Copy)
        _check_rights(request, copy)
        connection, forwarder = HttpConnection.of(request), self._forwarder

        async def here() -> web.Response:
            stored = await self._read_when_memory_is_left(request, copy)
            _check_rights(request, copy)
            target = self._target(topic, copy)
            if copy.decompress:
                most = min(target.settings.max_batch_bytes, MAX_EXPANDED_BYTES)
                stored = with_compression(stored, NONE, most)
            connection.hold(BODY_GROWTH * len(stored))
            batch = memoryview(in_transaction(stored, copy.producer, copy.epoch, copy.sequence))
            sender = Sender(copy.transactional_id, Producer(copy.producer, copy.epoch), True)
            try:
                offset = await records.append(
                    self._node.broker(), topic, index, batch, None, sender
                )
            except errors.UnknownTransactionalIdError as error:
                raise errors.StaleProducerError(str(error)) from None
            # The append waited for the coordinator, so it may have reached a recreated topic.
            self._target(topic, copy)
            return json_reply({"offset": offset})

        async def there(leader: NodeInfo) -> web.Response:
            target = f"/v1/topics/{topic}/partitions/{index}/copy"
            return await forwarder.send(leader, "POST", target, body=msgspec.json.encode(copy))

        return await forwarder.route(request, partial(forwarder.leader, topic, index), here, there)

    def _target(self, name: str, copy: _Copy) -> Topic:
        topic = self._node.broker().cluster.topic(name)
        if copy.target_id not in (None, base64.b64encode(topic.uuid).decode().rstrip("=")):
            raise errors.ConflictError(
                f"the topic {name!r} was created anew meanwhile; abort the transaction"
            )
        return topic

    async def _read_when_memory_is_left(self, request: web.Request, copy: _Copy) -> Buffer:
        """Return at a moment when the pool has memory left, and the event loop has time."""
        connection = HttpConnection.of(request)
        while True:
            await connection.reserve(BODY_GROWTH * _USUAL_BATCH_BYTES)
            stored = await self._read(request, copy)
            connection.hold(len(stored))
            await connection.pool.budget.yield_if_spent()
            connection.hold(0)
            if not connection.pool.is_short:
                return stored
            del stored  # Copies that waited with their batches could fill the pool for good.

    async def _read(self, request: web.Request, copy: _Copy) -> Buffer:
        source = f"{copy.topic}-{copy.partition}"
        try:
            run = await self._batches_at(request, copy)
        except (errors.OffsetOutOfRangeError, errors.UnknownTopicError) as error:
            raise errors.NoRecordError(str(error)) from None
        for header, batch in batches_in(run):
            if header.base_offset != copy.offset or body_checksum(batch) != copy.checksum:
                raise errors.NoRecordError(f"{source} has another batch at offset {copy.offset}")
            return batch
        # A leader that was replaced unawares may not know that the batch is committed.
        raise errors.UnavailableError(f"{source} has no committed batch at {copy.offset} yet")

    async def _batches_at(self, request: web.Request, copy: _Copy) -> Buffer:
        broker, place = self._node.broker(), (copy.topic, copy.partition)
        leader = await self._forwarder.leader(*place)
        if leader.id == broker.cluster.me:
            budget = HttpConnection.of(request).pool.budget
            reader = records.PartitionReader(broker, budget, *place, read_committed=False)
            return (await reader.read(copy.offset, 1, 0)).data
        target = f"/v1/topics/{copy.topic}/partitions/{copy.partition}/records"
        target += f"?offset={copy.offset}&max=1&isolation=read_uncommitted"
        answer = await self._forwarder.send(leader, "GET", target, {"Accept": MEDIA_TYPE})
        assert isinstance(answer.body, bytes)
        return answer.body


def _check_rights(request: web.Request, copy: _Copy) -> None:
    check_user_again(request)
    rights_of(request).require("read", "topic", copy.topic)
    rights_of(request).require("write", "transactional_id", copy.transactional_id)
