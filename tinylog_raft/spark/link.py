"""A task's or a planner's connection to the cluster. Requests travel while its thread works on."""

import asyncio
import tempfile
import threading
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import uvloop

from tinylog_raft.client.admin import Json
from tinylog_raft.client.asynchronous import AsyncClient
from tinylog_raft.client.reader import Page, Reader
from tinylog_raft.client.transport import segment
from tinylog_raft.records.runs import MEDIA_TYPE

T = TypeVar("T")

_AT_ONCE = 16


@dataclass(frozen=True)
class Access:
    """How to reach the cluster. The driver settles it, and executors get a copy."""

    brokers: str
    ca_pem: str | None = field(default=None, repr=False)
    user: str | None = None
    password: str | None = field(default=None, repr=False)


class Layout(NamedTuple):
    producer: int  # An id that nobody has used.
    partitions: int
    max_batch_bytes: int


class Link:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.client = _client(access)
        self._transport = self.client._transport
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tinylog", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.run(self._wind_up())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def start(self, call: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(call, self._loop)

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        return self.start(call).result()

    async def topics(self) -> list[str]:
        reply = await self._transport.request("GET", "/v1/topics")
        return [topic["name"] for topic in reply.json()["topics"]]

    async def partitions(self, topic: str) -> list[Json]:
        reply = await self._transport.request("GET", f"/v1/topics/{segment(topic)}")
        return list(reply.json()["partitions"])

    async def layout(self, topic: str) -> Layout:
        """Like any write, this creates a missing topic if the cluster allows it."""
        reply = await self._transport.request("POST", f"/v1/topics/{segment(topic)}/producers")
        return Layout(*map(reply.json().get, Layout._fields))

    async def fetch(
        self, topic: str, partition: int, offset: int | None, most: int, wait_s: float = 0
    ) -> Page:
        return await Reader(self._transport, topic, partition).fetch(offset, most, wait_s)

    async def append(self, topic: str, partition: int, batch: bytearray) -> int:
        """Once, however often it has to be sent. Returns the offset of its first record."""
        return await self.client._writer._send(topic, partition, batch, None)

    async def append_signed(self, topic: str, partition: int, batch: bytearray) -> None:
        """For a batch that already names its producer."""
        await self._transport.request(
            "POST",
            f"/v1/topics/{segment(topic)}/records?partition={partition}",
            (topic, partition),
            body=batch,
            headers={"Content-Type": MEDIA_TYPE},
            doubts=[],
        )

    async def _wind_up(self) -> None:
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        await self.client.close()


def _client(access: Access) -> AsyncClient:
    """An empty setting keeps the client from looking at this machine's environment."""
    login: dict[str, Any] = {"user": access.user or "", "password": access.password or ""}
    if access.ca_pem is None:
        return AsyncClient(access.brokers, tls_ca="", **login)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".pem") as ca:
        print(access.ca_pem, file=ca, flush=True)
        return AsyncClient(access.brokers, tls_ca=ca.name, **login)


async def several(calls: Iterable[Awaitable[T]]) -> list[T]:
    """The results in order, with a few calls under way at a time. The first failure ends all."""
    waiting = enumerate(calls)
    results: dict[int, T] = {}

    async def work() -> None:
        for index, call in waiting:
            results[index] = await call

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(results))]
