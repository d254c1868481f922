"""Tracks the leader of each partition of one topic. The highest epoch from any node wins."""

import struct
import threading
from contextlib import suppress
from typing import NamedTuple

from tinylog_raft.client.kafka import compact
from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import Reply


class Leader(NamedTuple):
    epoch: int
    address: str  # The address is empty while there is no leader.


NO_LEADER = Leader(-1, "")
_NO_ID = bytes(16)


class View(NamedTuple):
    """One node's answer to a Metadata request."""

    nodes: list[str]
    error: int
    topic_id: bytes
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
        self._seen: set[tuple[bytes, int]] = set()  # Each has a topic id and its highest epoch.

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

    def topic_ids(self, since_epoch: int) -> set[bytes]:
        """Return every id that the topic was seen to have, in that epoch or a later one."""
        return {topic_id for topic_id, epoch in self._seen.copy() if epoch >= since_epoch}

    def refresh(self, create_topic: bool = False) -> threading.Event:
        """Ask every node for metadata, and return an event that the first answer sets."""
        topics = compact.structs([_NO_ID + compact.string(self._topic)])
        message = compact.message(
            ApiKey.METADATA, 12, topics, struct.pack(">??", create_topic, False)
        )
        answered = threading.Event()

        def ask(address: str) -> None:
            view = None
            with suppress(OSError, struct.error):  # The other nodes' answers are enough.
                view = self._views[address] = _decode_view(self._connections.call(address, message))
                if view.leaders:
                    self._seen.add((view.topic_id, max(view.leaders.values()).epoch))
            self._asking.discard(address)
            if view:
                answered.set()

        for address in self.nodes():
            if address not in self._asking:
                self._asking.add(address)
                threading.Thread(target=ask, args=[address], daemon=True).start()
        return answered


def _decode_view(reply: Reply) -> View:
    fields = compact.CompactReply(reply)
    fields.numbers("i")
    addresses = {}
    for _ in fields.items():
        (node_id,), host, (port,) = fields.numbers("i"), fields.text(), fields.numbers("i")
        fields.text()  # Skip the rack.
        addresses[node_id] = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    fields.text()  # Skip the cluster's id.
    fields.numbers("i")  # Skip the controller.
    next(fields.items(), None)  # There is one topic.
    (error,), _name, topic_id = fields.numbers("h"), fields.text(), fields.uuid()
    fields.numbers("b")  # Skip the flag that marks an internal topic.
    leaders = {}
    for _ in fields.items():
        _error, partition, node_id, epoch = fields.numbers("hiii")
        for _ in ("replicas", "in sync", "offline"):
            fields.skip_array(4)
        leaders[partition] = Leader(epoch, addresses.get(node_id, ""))
    return View(list(addresses.values()), error, topic_id, leaders)
