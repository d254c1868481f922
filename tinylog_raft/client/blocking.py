"""`Client`: an `AsyncClient` on its own thread, so it works from any thread or event loop."""

import asyncio
import functools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tinylog_raft.client.asynchronous import AsyncClient, listed
from tinylog_raft.client.values import Ack, Data, NewRecord
from tinylog_raft.errors import UnknownOutcomeError
from tinylog_raft.records.record import Record

P = ParamSpec("P")
T = TypeVar("T")


class _LoopThread:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._is_closed = False
        self._lock = threading.RLock()  # No call may slip in behind the close, and wait for ever.
        self._thread = threading.Thread(target=self._serve, name="tinylog-client", daemon=True)
        self._thread.start()

    def call(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if os.getpid() != self._pid:
            raise RuntimeError("a Client does not survive a fork; make one in each process")
        with self._lock:
            if self._is_closed:
                raise RuntimeError("the client is closed")
            future = asyncio.run_coroutine_threadsafe(start(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise UnknownOutcomeError("the client was closed during the call") from None
        finally:
            future.cancel()  # After Ctrl-C.

    def close(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            self._is_closed = True
            self._loop.call_soon_threadsafe(self._stopping.set)
        if threading.current_thread() is not self._thread:  # The collector runs on any thread.
            self._thread.join()

    def _serve(self) -> None:
        self._loop.run_until_complete(self._until_stopped())
        self._loop.close()

    async def _until_stopped(self) -> None:
        await self._stopping.wait()
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await self._client.close()
        await self._loop.shutdown_asyncgens()


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.call(lambda: method(self._client, *args, **kwargs))

    return call


class Client:
    """A cluster's logs. It has the methods of `AsyncClient`, and threads may share it."""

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
        self._thread = _LoopThread(self._client)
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
        """An Ack for each, in order. With `expect_offset`, all are written or none."""
        items = listed(records)  # On the caller's thread, since a generator may use this client.
        return self._thread.call(
            lambda: self._client.append_many(
                topic, items, partition=partition, expect_offset=expect_offset
            )
        )

    def tail(
        self, topic: str, offset: int | None = None, *, partition: int = 0
    ) -> Iterator[Record]:
        """From `offset`, or the oldest, and then each new record as it is committed."""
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
