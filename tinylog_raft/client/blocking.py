"""`Client` runs an `AsyncClient` on its own thread, so it works from any thread or event loop."""

import asyncio
import functools
import os
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tinylog_raft.client.asynchronous import AsyncClient, listed
from tinylog_raft.client.loop_thread import LoopThread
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
        self._thread = LoopThread(asyncio.new_event_loop(), self._client.close)
        self._close = weakref.finalize(self, self._thread.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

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
        self, topic: str, offset: int | None = None, *, partition: int = 0
    ) -> Iterator[Record]:
        """Yield the records from `offset`, or from the oldest, and then each one as it commits."""
        pages = self._client._follow(topic, offset, partition)

        async def next_page() -> list[Record]:
            return await anext(pages)

        while True:
            yield from self._thread.call(next_page)

    append = _blocking(AsyncClient.append)
    read = _blocking(AsyncClient.read)
    read_arrow = _blocking(AsyncClient.read_arrow)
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
