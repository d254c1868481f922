"""`AsyncClient`, which `Client` runs on a thread of its own."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence, Sized
from importlib import import_module
from itertools import chain
from typing import Any, Self, TypeVar

from tinylog_raft.client.admin import AdminClient, Json, Settings
from tinylog_raft.client.api import Api
from tinylog_raft.client.batching import listed
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.isolation import Isolation, checked
from tinylog_raft.client.reader import Decode, Reader
from tinylog_raft.client.subscription import AsyncSubscription, Start, Subscription
from tinylog_raft.client.transaction import AsyncTransaction, Producers, Transaction
from tinylog_raft.client.transport import Transport
from tinylog_raft.client.values import Ack, ConsumerRecord, Data, Headers, NewRecord, placed
from tinylog_raft.client.writer import Writer
from tinylog_raft.errors import (
    ConflictError,
    TinylogError,
    UnknownGroupError,
    UnknownOutcomeError,
    UnknownTopicError,
)
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import records_in
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.util.address import split_address

T = TypeVar("T")
S = TypeVar("S", bound=Sized)

_PARTITIONS_AT_ONCE = 8


class AsyncClient:
    """An asyncio client of a cluster, for use on one event loop. It connects at the first call.

    `brokers` is `"host:port,host:port"` or a list. It defaults to TINYLOG_BROKERS, or to
    127.0.0.1:9092. Each request is retried for `timeout` seconds. After UnknownOutcomeError, a
    change may have taken effect. After any other TinylogError, it has not.

    `tls_ca` is the file of a CA's certificate, and turns TLS on. `tls_ca`, `user` and `password`
    default to TINYLOG_TLS_CA, TINYLOG_USER and TINYLOG_PASSWORD. An empty string means none.
    """

    def __init__(
        self,
        brokers: str | Sequence[str] | None = None,
        *,
        timeout: float = 30,
        tls_ca: str | os.PathLike[str] | None = None,
        user: str | None = None,
        password: str | None = None,
    ) -> None:
        if brokers is None:
            brokers = os.environ.get("TINYLOG_BROKERS") or "127.0.0.1:9092"
        given = brokers.split(",") if isinstance(brokers, str) else brokers
        addresses = [address.strip() for address in given if address.strip()]
        if not addresses:
            raise ValueError("brokers is empty; give at least one host:port")
        for address in addresses:
            split_address(address)
        if not timeout > 0:
            raise ValueError(f"timeout is a positive number of seconds, not {timeout}")
        self._admin = AdminClient(addresses, timeout, Credentials(tls_ca, user, password))
        self._api = Api(Transport(self._admin))
        self._writer = Writer(self._api)
        self._cluster = Cluster(self._admin)
        self._producers = Producers(self._cluster)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._api.aclose()
        if self._cluster.closers:  # A subscription that is still open has to leave its group.
            await asyncio.to_thread(self._cluster.close)
        self._cluster.close()

    # Records.

    async def append(
        self,
        topic: str,
        value: Data | None,
        *,
        key: Data | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
        partition: int | None = None,
        expect_offset: int | None = None,
    ) -> Ack:
        """Append a record, and return once it is committed.

        With `expect_offset`, raise OffsetConflictError unless the record would get that offset.
        """
        record = NewRecord(value, key, headers, timestamp)
        return (await self._writer.append(topic, [record], partition, expect_offset))[0]

    async def append_many(
        self,
        topic: str,
        records: Iterable[Data | NewRecord],
        *,
        partition: int | None = None,
        expect_offset: int | None = None,
    ) -> list[Ack]:
        """Append the records, and return an Ack for each, in order.

        With `expect_offset`, either all are written or none is.
        """
        return await self._writer.append(topic, listed(records), partition, expect_offset)

    async def read(
        self,
        topic: str,
        offset: int | None = None,
        max_records: int | None = None,
        *,
        partition: int = 0,
        wait: float = 0,
        isolation: Isolation = "read_committed",
    ) -> list[Record]:
        """Read from `offset`, or from the oldest record, to the end of the partition.

        If there is no record yet, wait up to `wait` seconds for the first. With
        `isolation="read_uncommitted"`, also return the records of open and aborted transactions.
        """
        reader = Reader(self._api, topic, partition, isolation)
        return list(chain.from_iterable(await reader.read(records_in, offset, max_records, wait)))

    async def read_arrow(
        self,
        topic: str,
        offset: int | None = None,
        max_records: int | None = None,
        *,
        partition: int = 0,
        wait: float = 0,
        isolation: Isolation = "read_committed",
    ) -> Any:
        """Like `read`, but return a pyarrow.Table of offset, timestamp, key, value and headers."""
        from tinylog_raft.records.arrow import columns_in, table_of

        reader = Reader(self._api, topic, partition, isolation)
        return table_of(await reader.read(columns_in, offset, max_records, wait))

    async def read_all(
        self, topic: str, *, isolation: Isolation = "read_committed"
    ) -> list[ConsumerRecord]:
        """Read every partition to its end. The records are in order of partition and offset."""
        pages = await self._read_partitions(topic, records_in, isolation)
        return [record for index, page in pages for record in placed(topic, index, page)]

    async def read_all_arrow(self, topic: str, *, isolation: Isolation = "read_committed") -> Any:
        """Like `read_all`, but return the table of `read_arrow` with a last column, partition."""
        from tinylog_raft.records.arrow import columns_in, table_of

        pa = import_module("pyarrow")  # The import above has explained it if this is missing.
        pages = await self._read_partitions(topic, columns_in, isolation)
        indexes = [pa.repeat(pa.scalar(index, pa.int32()), len(page)) for index, page in pages]
        table = table_of([page for _, page in pages])
        return table.append_column("partition", pa.chunked_array(indexes, pa.int32()))

    async def _read_partitions(
        self, topic: str, decode: Decode[S], isolation: Isolation
    ) -> list[tuple[int, S]]:
        count = len(await self._api.partitions(topic))
        pages: list[tuple[int, S]] = []
        for first in range(0, count, _PARTITIONS_AT_ONCE):
            indexes = range(count)[first : first + _PARTITIONS_AT_ONCE]
            readers = [Reader(self._api, topic, index, isolation) for index in indexes]
            found = await asyncio.gather(*(each.read(decode, None, None, 0) for each in readers))
            pages += [(at, page) for at, its in enumerate(found, first) for page in its]
        return pages

    async def latest(
        self, topic: str, *, partition: int = 0, isolation: Isolation = "read_committed"
    ) -> Record | None:
        """Return the partition's last record, or None if it has none.

        The result is never older than a record that was acknowledged before the call, unless an
        open transaction holds readers back.
        """
        return await self._api.latest(topic, partition, checked(isolation) == "read_uncommitted")

    async def tail(
        self,
        topic: str,
        offset: int | None = None,
        *,
        partition: int = 0,
        isolation: Isolation = "read_committed",
    ) -> AsyncIterator[Record]:
        """Yield the records from `offset`, or from the oldest, and then each one as it commits."""
        async for page in Reader(self._api, topic, partition, isolation).follow(offset):
            for record in page:
                yield record

    def subscribe(
        self,
        topics: str | Sequence[str],
        *,
        group: str | None = None,
        start: Start = "earliest",
        auto_commit: bool = True,
        isolation: Isolation = "read_committed",
    ) -> AsyncSubscription:
        """Follow the topics inside an `async with` block. See `Client.subscribe`."""
        return AsyncSubscription(
            Subscription(self._cluster, topics, group, start, auto_commit, isolation)
        )

    def transaction(
        self, transactional_id: str, *, subscription: AsyncSubscription | None = None
    ) -> AsyncTransaction:
        """Append all or nothing in an `async with` block. See `Client.transaction`."""
        blocking = subscription._blocking if subscription else None
        return AsyncTransaction(Transaction(self._producers, transactional_id, blocking))

    # Groups.

    async def committed_offsets(self, group: str, topic: str) -> dict[int, int]:
        """Return the next offset that the group is to read in each partition.

        The result is empty for a new group.
        """
        try:
            offsets = (await self.describe_group(group))["offsets"]
        except UnknownGroupError:
            return {}
        return {at["partition"]: at["offset"] for at in offsets if at["topic"] == topic}

    async def commit_offsets(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Set the group's offsets. Raise ConflictError while the group has members."""
        entries = [{"topic": topic, "partition": p, "offset": at} for p, at in offsets.items()]
        doubts: list[TinylogError] = []
        try:
            await self._api.commit_offsets(group, entries, doubts)
        except (ConflictError, UnknownTopicError) as error:
            if doubts:
                raise UnknownOutcomeError(f"{doubts[-1]}; a retry was refused: {error}") from error
            raise

    async def list_groups(self) -> list[Json]:
        return await self._api.groups()

    async def describe_group(self, group: str) -> Json:
        return await self._api.describe_group(group)

    async def delete_group(self, group: str) -> None:
        await self._administer(self._admin.delete_group, group)

    # Topics and nodes.

    async def status(self) -> Json:
        return await self._administer(self._admin.status)

    async def list_topics(self) -> list[Json]:
        return await self._administer(self._admin.topics)

    async def create_topic(
        self,
        topic: str,
        partitions: int | None = None,
        *,
        replicas: int | None = None,
        config: Settings | None = None,
    ) -> Json:
        self._writer.forget(topic)
        return await self._administer(self._admin.create_topic, topic, partitions, replicas, config)

    async def describe_topic(self, topic: str) -> Json:
        return await self._administer(self._admin.describe_topic, topic)

    async def alter_topic(self, topic: str, config: Settings) -> Json:
        self._writer.forget(topic)
        return await self._administer(self._admin.alter_topic, topic, config)

    async def delete_topic(self, topic: str) -> None:
        self._writer.forget(topic)
        await self._administer(self._admin.delete_topic, topic)

    async def _administer(self, call: Callable[..., T], *arguments: object) -> T:
        self._api.check_open()
        return await asyncio.to_thread(call, *arguments)
