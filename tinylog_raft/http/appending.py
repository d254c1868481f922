"""The routes that write records."""

import asyncio
import contextlib

import msgspec
from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.broker import records
from tinylog_raft.broker.transactions import Transactions
from tinylog_raft.core.api.partitions import check_not_internal
from tinylog_raft.http import intake
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.http.exchange import (
    BODY_BYTES_MAX,
    BODY_GROWTH,
    Node,
    Query,
    json_reply,
    read_body,
)
from tinylog_raft.http.forwarding import FORWARDED, LEADER, Forwarder
from tinylog_raft.metadata.settings import Settings, check_topic_name
from tinylog_raft.metadata.state import NodeInfo, Topic
from tinylog_raft.net.memory_pool import SMALL_BYTES
from tinylog_raft.records.runs import MEDIA_TYPE
from tinylog_raft.records.validate import check_batch

_PARTITIONS_AT_ONCE = 64
_PLACE_BYTES = 200  # Roughly what one record's place takes, in memory and in the response.


class _Place(msgspec.Struct, gc=False):
    partition: int
    offset: int


class _Placed(msgspec.Struct):
    records: list[_Place]


class Appending:
    """Turns a request's body into one batch for each partition, and gets each to its leader."""

    def __init__(self, node: Node, forwarder: Forwarder, auto_create: bool) -> None:
        self._node = node
        self._forwarder = forwarder
        self._auto_create = auto_create
        # A parsed body can take fifty times its size, and parsing two at once is no faster.
        self._one_large_body = asyncio.Lock()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/topics/{topic}/records", self._append),
            web.post("/v1/topics/{topic}/producers", self._new_producer),
        ]

    async def _new_producer(self, request: web.Request) -> web.Response:
        Query(request)
        topic = self._find(request) or await self._create(request)
        transactions = Transactions(self._node.broker(), self._node.groups().requests)
        return json_reply(
            {
                "producer": self._node.broker().cluster.new_producer_id(),
                "partitions": len(topic.partition_ids),
                "max_batch_bytes": _batch_limit(topic.settings),
                "has_transactions": transactions.are_available,
            }
        )

    async def _append(self, request: web.Request) -> web.Response:
        options, body = intake.read_options(request), await read_body(request)
        connection = HttpConnection.of(request)
        budget = connection.pool.budget

        async def plan(partitions: int, settings: Settings) -> intake.Plan:
            limit, kind = _batch_limit(settings), request.content_type
            is_large = kind == intake.NDJSON and len(body) > SMALL_BYTES
            async with self._one_large_body if is_large else contextlib.nullcontext():
                made = await intake.plan(kind, body, options, partitions, limit, budget)
            size = max(len(body), sum(map(len, made.batches.values())))
            connection.hold(BODY_GROWTH * size + _PLACE_BYTES * len(made.places))
            return made

        topic = self._find(request)
        if topic is None:
            # Validate the body first, so that bad input creates no topic.
            defaults = self._node.broker().cluster.state.settings.topic
            for batch in (await plan(defaults.partitions, defaults)).batches.values():
                check_batch(memoryview(batch))
            topic = await self._create(request)
        batches, places = await plan(len(topic.partition_ids), topic.settings)
        leader = None
        if len(batches) == 1:
            [(index, batch)] = batches.items()
            reply = await self._write(request, topic.name, index, batch, options.expect_offset)
            if len(places) == 1:
                return reply
            bases, leader = {index: _base_offset(reply)}, reply.headers.get(LEADER)
        else:
            bases = await self._write_all(request, topic.name, batches)
        reply = json_reply(_Placed([_Place(index, bases[index] + at) for index, at in places]))
        if leader:
            reply.headers[LEADER] = leader
        return reply

    async def _write_all(
        self, request: web.Request, topic: str, batches: dict[int, bytearray]
    ) -> dict[int, int]:
        bases: dict[int, int] = {}
        failures: dict[int, errors.TinylogError] = {}
        slots = asyncio.Semaphore(_PARTITIONS_AT_ONCE)

        async def write(index: int) -> None:
            async with slots:
                if failures:
                    return
                try:
                    reply = await self._write(request, topic, index, batches[index], None)
                    bases[index] = _base_offset(reply)
                except errors.TinylogError as error:
                    failures[index] = error

        await asyncio.gather(*map(write, batches))
        if not failures:
            return bases
        cause = max(failures.values(), key=lambda e: isinstance(e, errors.UnknownOutcomeError))
        if bases:
            raise errors.UnknownOutcomeError(
                f"only some records are known to be written ({cause}): "
                f"those for partitions {', '.join(map(str, sorted(bases)))}"
            )
        raise cause

    async def _write(
        self, request: web.Request, topic: str, index: int, batch: bytearray, expected: int | None
    ) -> web.Response:
        """Write one batch, and return a response with its first record's partition and offset."""

        async def here() -> web.Response:
            broker = self._node.broker()
            offset = await records.append(broker, topic, index, memoryview(batch), expected)
            return json_reply(_Placed([_Place(index, offset)]))

        async def there(leader: NodeInfo) -> web.Response:
            target = f"/v1/topics/{topic}/records?partition={index}"
            if expected is not None:
                target += f"&expect_offset={expected}"
            headers = {"Content-Type": MEDIA_TYPE}
            return await self._forwarder.send(leader, "POST", target, headers, batch)

        forwarder = self._forwarder
        return await forwarder.route(request, lambda: forwarder.leader(topic, index), here, there)

    def _find(self, request: web.Request) -> Topic | None:
        """Return the request's topic, or None if it should be created automatically."""
        name = request.match_info["topic"]
        check_not_internal(name)
        try:
            return self._node.broker().cluster.topic(name)
        except errors.UnknownTopicError as error:
            if FORWARDED in request.headers:
                raise errors.NotLeaderError(str(error)) from None
            if not self._auto_create:
                raise
        check_topic_name(name)
        return None

    async def _create(self, request: web.Request) -> Topic:
        name, admin = request.match_info["topic"], self._node.admin()
        rights_of(request).require_creating(name, is_automatic=True)
        try:
            with contextlib.suppress(errors.TopicExistsError):
                await admin.create_topic(name, {})
        # The topic may still be created, but no record was written.
        except errors.UnknownOutcomeError as error:
            raise errors.UnavailableError(f"{name!r} is not created yet: {error}") from None
        return self._node.broker().cluster.topic(name)


def _batch_limit(settings: Settings) -> int:
    # A forwarded batch must fit in a request body.
    return min(settings.max_batch_bytes, BODY_BYTES_MAX)


def _base_offset(reply: web.Response) -> int:
    assert isinstance(reply.body, bytes)
    return msgspec.json.decode(reply.body, type=_Placed).records[0].offset
