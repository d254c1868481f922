"""What Produce and Fetch need from the metadata: topics by id, and where to send a client."""

from collections.abc import Collection

from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import NotLeaderError, TinylogError, UnknownTopicError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.metadata import broker_entries
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.layout import TopicKey
from tinylog_raft.protocol.metadata import encode_endpoints


class UnknownTopicIdError(UnknownTopicError):
    """No topic has the id that a request names."""


def code_for(error: TinylogError) -> Code:
    is_of_id = isinstance(error, UnknownTopicIdError)
    return Code.UNKNOWN_TOPIC_ID if is_of_id else outcomes.code_for(error)


class Routing:
    """One node's connections share it."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self._names: dict[bytes, str] = {}
        self._indexed_to = -1  # The last partition id, which rises whenever a topic is created.

    def name_of(self, topic_id: bytes) -> str:
        state = self._cluster.state
        if state.last_partition_id != self._indexed_to:
            self._names = {topic.uuid: name for name, topic in state.topics.items()}
            self._indexed_to = state.last_partition_id
        name = self._names.get(topic_id)
        if name is not None and name in state.topics:
            return name
        if not self._cluster.knows_every_topic:
            raise NotLeaderError("this node may not know every topic")
        raise UnknownTopicIdError("no topic has this id")

    def leader_to_tell(self, topic: TopicKey, index: int, code: int) -> tuple[int, int] | None:
        """The leader and the epoch to send along with an error (KIP-951), if any.

        A node that is cut off names none, since the topic may have been recreated. A client that
        took the old topic's epoch would ignore the new topic's metadata.
        """
        cluster = self._cluster
        is_moved = code in (Code.NOT_LEADER_OR_FOLLOWER, Code.FENCED_LEADER_EPOCH)
        if not (is_moved and cluster.knows_every_topic):
            return None
        name = topic if isinstance(topic, str) else self._names.get(topic, "")
        found = cluster.state.topics.get(name)
        if not found or topic not in (name, found.uuid):
            return None
        if not 0 <= index < len(found.partition_ids):
            return None
        leader, epoch = cluster.leader_of(cluster.state.partitions[found.partition_ids[index]])
        if leader is None or (leader == cluster.me and code == Code.NOT_LEADER_OR_FOLLOWER):
            return None
        return leader, epoch

    def endpoints(self, nodes: Collection[int], is_external: bool) -> bytes:
        """The tagged fields that end a response that names these leaders."""
        known = broker_entries(self._cluster, is_external)
        return encode_endpoints([broker for broker in known if broker.node_id in nodes])
