"""The routes that read records."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from tinylog_raft.broker.records import PartitionReader, Run
from tinylog_raft.errors import InvalidRequestError, NoRecordError
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.http.exchange import INT32_MAX, Node, Query, json_reply, parse_integer
from tinylog_raft.http.forwarding import Answer, Forwarder
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.net.memory_pool import SMALL_BYTES
from tinylog_raft.records.json_lines import as_json
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import MEDIA_TYPE, batches_in, records_in

WAIT_S_MAX = 60
RECORDS_DEFAULT = 100
_JSON_RECORDS_MAX = 10_000
_JSON_BYTES_ENOUGH = 4 << 20
_UNCOMMITTED = "isolation=read_uncommitted"
_HEADER_WEIGHT = 32  # Even an empty record header takes time to encode.


class Reading:
    """Serves a partition's records as JSON or as raw batches, from here or from its leader."""

    def __init__(self, node: Node, forwarder: Forwarder) -> None:
        self._node = node
        self._forwarder = forwarder

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/topics/{topic}/partitions/{partition}/records", self._read),
            web.get("/v1/topics/{topic}/partitions/{partition}/latest", self._latest),
        ]

    async def _read(self, request: web.Request) -> web.Response:
        topic, index = _partition(request)
        query = Query(request, "offset", "max", "wait", "isolation")
        is_committed = _is_read_committed(request)
        offset, most = query.integer("offset"), query.integer("max", 1, INT32_MAX)
        most = most or RECORDS_DEFAULT
        deadline = time.monotonic() + query.seconds("wait", WAIT_S_MAX)
        budget = HttpConnection.of(request).pool.budget
        is_raw = MEDIA_TYPE in request.headers.get("Accept", "")

        async def here() -> web.Response:
            start, limit = offset, most if is_raw else min(most, _JSON_RECORDS_MAX)
            while True:
                reader = PartitionReader(
                    self._node.broker(), budget, topic, index, None, is_committed
                )
                run = await reader.read(start, limit, deadline - time.monotonic())
                if not run.data or any(header.record_count for header, _ in batches_in(run.data)):
                    if is_raw:
                        return _raw(run)
                    page = _page(topic, index, run, limit)
                    if page["records"] or not run.data:
                        return json_reply(page)
                start = run.next_offset  # These batches have no record to show, so read on.
                await asyncio.sleep(0)

        async def there(leader: NodeInfo) -> web.Response:
            wait_s = max(deadline - time.monotonic(), 0)
            target = f"/v1/topics/{topic}/partitions/{index}/records?max={most}&wait={wait_s:.3f}"
            if offset is not None:
                target += f"&offset={offset}"
            if not is_committed:
                target += f"&{_UNCOMMITTED}"
            headers = {"Accept": MEDIA_TYPE} if is_raw else None
            return await self._forwarder.send(leader, "GET", target, headers, wait_s=wait_s)

        return await self._answer(request, topic, index, here, there)

    async def _latest(self, request: web.Request) -> web.Response:
        topic, index = _partition(request)
        Query(request, "isolation")
        is_committed = _is_read_committed(request)
        budget = HttpConnection.of(request).pool.budget

        async def here() -> web.Response:
            record = await PartitionReader(
                self._node.broker(), budget, topic, index, None, is_committed
            ).latest()
            if record is None:
                raise NoRecordError(f"{topic}-{index} has no records")
            return json_reply(next(as_json(topic, index, [record])))

        async def there(leader: NodeInfo) -> web.Response:
            target = f"/v1/topics/{topic}/partitions/{index}/latest"
            if not is_committed:
                target += f"?{_UNCOMMITTED}"
            return await self._forwarder.send(leader, "GET", target)

        return await self._answer(request, topic, index, here, there)

    async def _answer(
        self,
        request: web.Request,
        topic: str,
        index: int,
        here: Answer,
        there: Callable[[NodeInfo], Awaitable[web.Response]],
    ) -> web.Response:
        """While the memory pool is used up, a large answer is dropped and made again later."""
        connection = HttpConnection.of(request)
        locate = partial(self._forwarder.leader, topic, index)
        while True:
            reply = await self._forwarder.route(request, locate, here, there)
            if not connection.pool.is_short or (reply.content_length or 0) <= SMALL_BYTES:
                return reply
            del reply
            await connection.wait_to_answer()


def _partition(request: web.Request) -> tuple[str, int]:
    path = request.match_info
    return path["topic"], parse_integer("partition", path["partition"], 0, INT32_MAX)


def _is_read_committed(request: web.Request) -> bool:
    level = request.query.get("isolation", "read_committed")
    if level not in ("read_committed", "read_uncommitted"):
        raise InvalidRequestError(f"isolation is read_committed or read_uncommitted, not {level!r}")
    return level == "read_committed"


def _raw(run: Run) -> web.Response:
    headers = {
        "Tinylog-Offset": str(run.offset),
        "Tinylog-Next-Offset": str(run.next_offset),
        "Tinylog-High-Watermark": str(run.high_watermark),
    }
    return web.Response(body=bytes(run.data), headers=headers, content_type=MEDIA_TYPE)


def _page(topic: str, index: int, run: Run, most: int) -> dict[str, object]:
    records: list[object] = []
    next_offset, size = run.offset, 0
    for header, batch in batches_in(run.data):
        found = records_in(batch, run.offset, most - len(records), on_node=True)
        records += as_json(topic, index, found)
        next_offset = found[-1].offset + 1 if len(records) == most else header.end_offset
        # Compressed batches can hold a thousand times their size.
        size += sum(len(r.key or b"") + len(r.value or b"") + _header_bytes(r) for r in found)
        if len(records) == most or size > _JSON_BYTES_ENOUGH:
            break
    return {"records": records, "next_offset": next_offset, "high_watermark": run.high_watermark}


def _header_bytes(record: Record) -> int:
    return sum(_HEADER_WEIGHT + len(name) + len(value or b"") for name, value in record.headers)
