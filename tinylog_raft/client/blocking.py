"""`Client` runs an `AsyncClient` on its own thread, so it works from any thread or event loop."""

import asyncio
import functools
import os
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tinylog_raft.client.asynchronous import AsyncClient
from tinylog_raft.client.batching import listed
from tinylog_raft.client.kafka.isolation import Isolation
from tinylog_raft.client.loop_thread import LoopThread
from tinylog_raft.client.reader import Reader
from tinylog_raft.client.subscription import Start, Subscription
from tinylog_raft.client.transaction import Transaction
from tinylog_raft.client.values import Ack, Data, NewRecord
from tinylog_raft.records.record import Record

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.call(lambda: method(self._client, *args, **kwargs))

    return call


class Client:
    """A blocking client of a cluster.

    It has the methods of `AsyncClient`, and threads may share it.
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
        self._client = AsyncClient(
            brokers, timeout=timeout, tls_ca=tls_ca, user=user, password=password
        )
        self._thread = LoopThread(asyncio.new_event_loop(), self._client._api.aclose)
        self._close = weakref.finalize(self, self._thread.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()
        self._client._cluster.close()

    def append_many(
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
        # Iterate on the caller's thread, because a generator may itself use this client.
        items = listed(records)
        return self._thread.call(
            lambda: self._client.append_many(
                topic, items, partition=partition, expect_offset=expect_offset
            )
        )

    def tail(
        self,
        topic: str,
        offset: int | None = None,
        *,
        partition: int = 0,
        isolation: Isolation = "read_committed",
    ) -> Iterator[Record]:
        """Yield the records from `offset`, or from the oldest, and then each one as it commits."""
        pages = Reader(self._client._api, topic, partition, isolation).follow(offset)

        async def next_page() -> list[Record]:
            return await anext(pages)

        while True:
            yield from self._thread.call(next_page)

    def subscribe(
        self,
        topics: str | Sequence[str],
        *,
        group: str | None = None,
        start: Start = "earliest",
        auto_commit: bool = True,
        isolation: Isolation = "read_committed",
    ) -> Subscription:
        """Follow the topics, and share their partitions with the other members of `group`.

        With no group, follow every partition. `start` applies where the group has no offset. With
        `auto_commit`, finished records are committed in the background.
        """
        cluster = self._client._cluster
        return Subscription(cluster, topics, group, start, auto_commit, isolation)._open()

    def transaction(
        self, transactional_id: str, *, subscription: Subscription | None = None
    ) -> Transaction:
        """Append to any topics in a `with` block, all or nothing.

        The transaction also commits every record that `subscription` has handed out. If it fails,
        the subscription delivers those records again. A client that starts to use an id fences the
        one that used it before.
        """
        return Transaction(self._client._producers, transactional_id, subscription)

    append = _blocking(AsyncClient.append)
    read = _blocking(AsyncClient.read)
    read_arrow = _blocking(AsyncClient.read_arrow)
    read_all = _blocking(AsyncClient.read_all)
    read_all_arrow = _blocking(AsyncClient.read_all_arrow)
    latest = _blocking(AsyncClient.latest)
    committed_offsets = _blocking(AsyncClient.committed_offsets)
    commit_offsets = _blocking(AsyncClient.commit_offsets)
    list_groups = _blocking(AsyncClient.list_groups)
    describe_group = _blocking(AsyncClient.describe_group)
    delete_group = _blocking(AsyncClient.delete_group)
    status = _blocking(AsyncClient.status)
    list_topics = _blocking(AsyncClient.list_topics)
    create_topic = _blocking(AsyncClient.create_topic)
    describe_topic = _blocking(AsyncClient.describe_topic)
    alter_topic = _blocking(AsyncClient.alter_topic)
    delete_topic = _blocking(AsyncClient.delete_topic)
