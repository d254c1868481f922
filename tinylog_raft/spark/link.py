"""Connects a Spark task or planner to the cluster."""

import tempfile
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import uvloop

from tinylog_raft.client.batch_client import BatchClient
from tinylog_raft.client.loop_thread import LoopThread

T = TypeVar("T")

CALLS_AT_ONCE = 16


@dataclass(frozen=True)
class Access:
    """The settings for reaching the cluster. The driver decides them, and executors get a copy."""

    brokers: str
    ca_pem: str | None = field(default=None, repr=False)
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    # It goes before the names of the connector's own topics, so that each team can have its own.
    prefix: str = ""
    is_atomic: bool = True  # An exactly-once write is published in a transaction.


class Link:
    """A client whose calls run on a background thread.

    `start` returns a future, so a task can encode or decode one batch while another is in flight.
    `run` waits for the result.
    """

    def __init__(self, access: Access) -> None:
        self.access = access
        self.client = _client(access)
        self.api = self.client.api
        self._thread = LoopThread(uvloop.new_event_loop(), self.client.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._thread.close()

    def start(self, call: Coroutine[Any, Any, T]) -> Future[T]:
        return self._thread.start(lambda: call)

    def run(self, call: Coroutine[Any, Any, T]) -> T:
        return self.start(call).result()

    async def append_signed(self, topic: str, partition: int, batch: bytearray) -> None:
        """Append a batch that already carries its producer id and sequence."""
        await self.api.append(topic, partition, batch, doubts=[])


def _client(access: Access) -> BatchClient:
    """Make a client.

    It passes empty strings for unset settings, so that the client does not read this machine's
    environment.
    """
    login: dict[str, Any] = {"user": access.user or "", "password": access.password or ""}
    if access.ca_pem is None:
        return BatchClient(access.brokers, tls_ca="", **login)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".pem") as ca:
        print(access.ca_pem, file=ca, flush=True)
        return BatchClient(access.brokers, tls_ca=ca.name, **login)
