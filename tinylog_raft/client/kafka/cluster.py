"""What the Kafka requests of one Python client share."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.client.kafka.coordinators import Coordinators
from tinylog_raft.client.kafka.topic import Topic

C = TypeVar("C", bound=Coordinators)
T = TypeVar("T", bound=Topic)


class Cluster:
    """Looks up topics and coordinators, over one pool of connections.

    It learns the nodes as it goes, so it outlives those that the caller named.
    """

    def __init__(self, admin: AdminClient) -> None:
        self.admin = admin
        self._connections = Connections(admin.credentials)
        self.closers: set[Callable[[], None]] = set()  # `close` calls these first.
        self._is_closed = False
        self._pid = os.getpid()

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def check_process(self) -> None:
        if self.is_forked:
            raise RuntimeError("a Client does not survive a fork; make one in each process")

    def check_open(self) -> None:
        self.check_process()
        if self._is_closed:
            raise RuntimeError("the client is closed")

    def topic(self, name: str, *, create: bool = False) -> Topic:
        self.check_open()
        brokers, timeout_s = self.admin.brokers, self.admin.timeout_s
        return self._learn_from(
            Topic(name, brokers, timeout_s, create=create, connections=self._connections)
        )

    def coordinators(self, kind: type[C]) -> C:
        brokers, timeout_s = self.admin.brokers, self.admin.timeout_s
        return self._learn_from(
            kind(brokers, timeout_s, create=True, connections=self._connections)
        )

    def close(self) -> None:
        if self.is_forked:  # A fork must not make its parent leave a group.
            return
        self._is_closed = True
        with ExitStack() as closing:
            for close in (self._connections.close, *self.closers.copy()):
                closing.callback(close)

    def _learn_from(self, topic: T) -> T:
        self.admin.brokers = topic.leaders.nodes()
        return topic
