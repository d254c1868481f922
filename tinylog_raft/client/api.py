"""The asynchronous HTTP calls that `AsyncClient`, Spark and backups share."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from tinylog_raft.client import routes
from tinylog_raft.client.admin import Json
from tinylog_raft.client.transport import Transport
from tinylog_raft.errors import NoRecordError, TinylogError
from tinylog_raft.protocol.transactions import Producer
from tinylog_raft.records.json_lines import parse_line
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import MEDIA_TYPE

ALL_RECORDS = 2**31 - 1  # The most records that one fetch may ask for.
WAIT_MAX_S = 10.0  # The longest that one fetch waits for a record.

_ACCEPTS_BATCHES = {"Accept": MEDIA_TYPE}
_SENDS_BATCHES = {"Content-Type": MEDIA_TYPE}
_PAGE_HEADERS = "Tinylog-Offset", "Tinylog-Next-Offset", "Tinylog-High-Watermark"


class Page(NamedTuple):
    """The answer to one fetch. Its first batch may begin before `offset`."""

    batches: bytes
    offset: int
    next_offset: int
    high_watermark: int


class Layout(NamedTuple):
    """What a producer needs to know to write to a topic."""

    producer: int  # A producer id that nobody has used.
    partitions: int
    max_batch_bytes: int
    has_transactions: bool = False  # A cluster has none until every member is upgraded.


class StoredBatch(NamedTuple):
    """Names a batch that a node is to copy."""

    topic: str
    partition: int
    offset: int
    checksum: int  # This is its `body_checksum`.
    decompress: bool


class Api:
    """Encodes each call and decodes its answer. `Transport` chooses the node and retries.

    Only calls that are safe to repeat are here. `AdminClient` makes the others. See
    `Transport.request` for the meaning of `doubts`.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def check_open(self) -> None:
        self._transport.check_open()

    async def aclose(self) -> None:
        await self._transport.close()

    async def topic_names(self) -> list[str]:
        reply = await self._transport.request(routes.LIST_TOPICS)
        return [topic["name"] for topic in reply.json()["topics"]]

    async def partitions(self, topic: str) -> list[Json]:
        reply = await self._transport.request(routes.describe_topic(topic))
        return list(reply.json()["partitions"])

    async def new_producer(self, topic: str) -> Layout:
        """Get a producer id. Like any write, this creates a missing topic if the cluster may."""
        fields = (await self._transport.request(routes.new_producer(topic))).json()
        return Layout(**{name: fields[name] for name in Layout._fields if name in fields})

    async def append(
        self,
        topic: str,
        partition: int,
        batch: bytearray,
        doubts: list[TinylogError],
        expect_offset: int | None = None,
    ) -> int:
        """Append a batch, and return the offset of its first record.

        The batch must carry a producer id and a sequence, so that a retry is not written twice.
        """
        route = routes.append(topic, partition, expect_offset)
        reply = await self._transport.request(
            route, (topic, partition), body=batch, headers=_SENDS_BATCHES, doubts=doubts
        )
        return int(reply.json()["records"][0]["offset"])

    async def copy(
        self,
        topic: str,
        partition: int,
        topic_id: str,
        source: StoredBatch,
        transactional_id: str,
        producer: Producer,
        sequence: int,
    ) -> None:
        """Have the leader append a stored batch to a transaction, if the topic has that id."""
        fields = source._asdict() | {"transactional_id": transactional_id, "sequence": sequence}
        fields |= {"producer": producer.id, "epoch": producer.epoch, "target_id": topic_id}
        body = msgspec.json.encode(fields)
        route = routes.copy(topic, partition)
        await self._transport.request(route, (topic, partition), body=body, doubts=[])

    async def transaction(self, transactional_id: str) -> Json:
        reply = await self._transport.request(routes.describe_transaction(transactional_id))
        return dict(reply.json())

    async def fetch(
        self,
        topic: str,
        partition: int,
        offset: int | None,
        most: int,
        wait_s: float = 0,
        uncommitted: bool = False,
    ) -> Page:
        """Read whole batches from `offset`, or from the log start if it is None."""
        most, wait_s = min(max(most, 1), ALL_RECORDS), min(wait_s, WAIT_MAX_S)
        route = routes.fetch(topic, partition, offset, most, wait_s, uncommitted)
        headers, body = await self._transport.request(
            route, (topic, partition), headers=_ACCEPTS_BATCHES, wait_s=wait_s
        )
        return Page(body, *(int(headers[name]) for name in _PAGE_HEADERS))

    async def latest(self, topic: str, partition: int, uncommitted: bool = False) -> Record | None:
        route = routes.latest(topic, partition, uncommitted)
        try:
            reply = await self._transport.request(route, (topic, partition))
        except NoRecordError:
            return None
        record, _ = parse_line(reply.body, 0)
        record.offset = reply.json()["offset"]
        return record

    async def restore(self, topic: str, partition: int, batches: bytes, end: int) -> int:
        """Append batches at their own offsets, leave a gap up to `end`, and return the log end."""
        route = routes.restore(topic, partition, end)
        reply = await self._transport.request(
            route, (topic, partition), body=batches, headers=_SENDS_BATCHES
        )
        return int(reply.json()["end"])

    async def groups(self) -> list[Json]:
        return list((await self._transport.request(routes.LIST_GROUPS)).json()["groups"])

    async def describe_group(self, group: str) -> Json:
        return dict((await self._transport.request(routes.describe_group(group), group)).json())

    async def commit_offsets(
        self, group: str, offsets: Sequence[object], doubts: list[TinylogError] | None = None
    ) -> None:
        """Commit offsets. Each is a dict or a struct with a topic, a partition and an offset."""
        body = msgspec.json.encode({"offsets": offsets})
        await self._transport.request(routes.commit_offsets(group), group, body=body, doubts=doubts)
