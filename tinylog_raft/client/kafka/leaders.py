"""Tracks the leader of each partition of one topic. The highest epoch from any node wins."""

import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import Message, Reply, array, string


class Leader(NamedTuple):
    epoch: int
    address: str  # The address is empty while there is no leader.


NO_LEADER = Leader(-1, "")


class View(NamedTuple):
    """One node's answer to a Metadata request."""

    nodes: list[str]
    error: int
    leaders: dict[int, Leader]


class Leaders:
    """Keeps each node's latest metadata for a topic.

    It asks all nodes at once and in the background, because any of them may be paused or behind.
    """

    def __init__(self, topic: str, brokers: list[str], connections: Connections) -> None:
        self._topic = topic
        self._brokers = brokers
        self._connections = connections
        self._asking: set[str] = set()
        self._views: dict[str, View] = {}

    def views(self) -> list[View]:
        return list(self._views.values())

    def nodes(self) -> list[str]:
        named = [address for view in self.views() for address in view.nodes]
        return list(dict.fromkeys(self._brokers + named))

    def of(self, partition: int) -> Leader:
        opinions = (view.leaders.get(partition, NO_LEADER) for view in self.views())
        return max(opinions, default=NO_LEADER)

    def topic_is_unknown(self) -> bool:
        return {view.error for view in self.views()} == {Code.UNKNOWN_TOPIC_OR_PARTITION}

    def refresh(self, create_topic: bool = False) -> threading.Event:
        """Ask every node for metadata, and return an event that the first answer sets."""
        message = Message(
            ApiKey.METADATA, 7, array([string(self._topic)]) + struct.pack(">?", create_topic)
        )
        answered = threading.Event()

        def ask(address: str) -> None:
            with suppress(OSError, struct.error):  # The other nodes' answers are enough.
                self._views[address] = _decode_view(self._connections.call(address, message))
                answered.set()
            self._asking.discard(address)

        for address in self.nodes():
            if address not in self._asking:
                self._asking.add(address)
                threading.Thread(target=ask, args=[address], daemon=True).start()
        return answered


def _decode_view(reply: Reply) -> View:
    reply.numbers("i")
    addresses = {}
    for _ in reply.items():
        (node_id,), host, (port,) = reply.numbers("i"), reply.text(), reply.numbers("i")
        reply.text()  # Skip the rack.
        addresses[node_id] = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    reply.text()  # Skip the cluster's id.
    _controller, _topic_count, error = reply.numbers("iih")
    reply.text()  # Skip the topic's name.
    reply.numbers("b")  # Skip the flag that marks an internal topic.
    leaders = {}
    for _ in reply.items():
        _error, partition, node_id, epoch = reply.numbers("hiii")
        for _ in ("replicas", "in sync", "offline"):
            reply.skip_array(4)
        leaders[partition] = Leader(epoch, addresses.get(node_id, ""))
    return View(list(addresses.values()), error, leaders)
