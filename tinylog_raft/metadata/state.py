"""The cluster state that Raft agrees on. It is stored by field name, so only add fields."""

from enum import Enum
from typing import Any, Literal

import msgspec

from tinylog_raft.errors import UnknownTopicError
from tinylog_raft.metadata.settings import ClusterSettings, Settings, Texts, is_internal
from tinylog_raft.security.acls import Acl
from tinylog_raft.security.roles import UserRole
from tinylog_raft.storage.position import Position

NodeId = int
Nodes = tuple[NodeId, ...]
NodeRole = Literal["logs", "groups"]

_AUTO_REPLICAS = 3


class NodeState(Enum):
    NEW = "new"  # It has never registered.
    UP = "up"
    DOWN = "down"  # The controller gets no heartbeat from it, but it may come back.
    STOPPING = "stopping"
    STOPPED = "stopped"


class NodeInfo(msgspec.Struct):
    id: NodeId
    identity: str
    address: str
    state: NodeState = NodeState.NEW
    incarnation: int = 0  # It rises at each start, and is unique in the whole cluster.
    start: int = 0  # A random number for this start, which its data directory also records.
    last_request: int = 0  # The number of this incarnation's last applied request.
    roles: tuple[NodeRole, ...] = ("logs", "groups")
    rack: str = ""
    external: str = ""  # The address of its second listener, for clients.
    leaving: bool = False  # It is a member only until it holds no replica and no vote.
    lost: bool = False  # An operator has given up its data, so it may never act again.

    def address_for(self, is_external: bool) -> str:
        return (is_external and self.external) or self.address


class Topic(msgspec.Struct, frozen=True):
    name: str
    uuid: bytes
    settings: Settings
    partition_ids: tuple[int, ...]
    texts: Texts = {}


class Partition(msgspec.Struct, frozen=True, omit_defaults=True):
    """A partition's replicas, leader and ISR.

    The state machine checks the rules for `isr`, `elr`, `suspects`, `leader` and `epoch` at every
    change.
    """

    id: int  # It is never reused, so a recreated topic cannot inherit a log.
    topic: str
    index: int
    replicas: Nodes  # In order of preference as leader.
    min_isr: int  # The fewest copies that can commit.
    isr: Nodes  # A subset of `replicas`.
    elr: Nodes = ()  # Replicas outside the ISR that still have all that is committed.
    suspects: Nodes = ()  # Replicas that may lack what they acknowledged, with majority commits.
    leader: NodeId | None = None  # One of `replicas`.
    # It never falls. It rises at each change of leader, also to none, and at each step of a move.
    epoch: int = 0
    version: int = 0  # It rises at every change to the partition.
    shunned: NodeId | None = None  # The leader that resigned. An election prefers any other.
    # The epoch of the last election that had no safe candidate, and the winner's end offset.
    forced: Position | None = None
    log_start: int = 0  # It is kept here so that deleted records stay deleted after a failover.
    # The next two fields are an operator's choices. See `assignments`.
    requested: Nodes = ()  # The replicas that a reassignment asks for, until it has them.
    pinned: int = 0  # How many replicas were chosen for it, or 0 if the planner chooses.
    # The remaining fields describe a move. See `moves`.
    target: Nodes = ()  # The replicas after the move.
    former: Nodes = ()  # The replicas before the move, once `replicas` has both sets.
    move_epoch: int = 0  # The epoch in which the move began.
    led_since: int = 0  # The leader's first epoch, if a move has since given it others.

    @property
    def name(self) -> str:
        return f"{self.topic}-{self.index}"

    @property
    def learners(self) -> Nodes:
        """The nodes that copy the log for a move, and do not yet count as replicas."""
        return tuple(node for node in self.target if node not in self.replicas)

    @property
    def replica_sets(self) -> tuple[Nodes, ...]:
        return (self.former, self.target) if self.former else (self.replicas,)

    @property
    def is_led_by_force(self) -> bool:
        return self.forced is not None and self.forced.epoch in (self.epoch, self.led_since)

    def involves(self, node: NodeId) -> bool:
        return node in self.replicas or node in self.target

    def among_replicas(self, nodes: set[NodeId]) -> Nodes:
        return tuple(node for node in self.replicas if node in nodes)


class ClusterUser(msgspec.Struct, frozen=True):
    role: UserRole
    verifiers: dict[str, str]  # By SCRAM mechanism, with the one that was set last at the end.
    set_by_others: tuple[str, ...] = ()  # The mechanisms whose password no admin chose.


class ClusterState(msgspec.Struct):
    """Everything that the cluster agrees on. Its encoding is the Raft snapshot."""

    cluster_id: str
    members: dict[NodeId, NodeInfo] = {}
    topics: dict[str, Topic] = {}
    partitions: dict[int, Partition] = {}
    last_partition_id: int = 0
    last_incarnation: int = 0
    last_removed_node: NodeId = 0  # The highest id of any removed node.
    # The nodes or the replica counts changed since the last balancing.
    wants_balancing: bool = False
    protocol: int = 1  # The protocol version of the newest kind of command ever applied.
    settings: ClusterSettings = ClusterSettings()
    # The highest leader epoch of each recently deleted topic, by name, with the oldest first.
    deleted_epochs: dict[str, int] = {}
    acls: tuple[Acl, ...] = ()  # Each change makes a new tuple, by which a node notices it.
    users: dict[str, ClusterUser] = {}

    def is_up(self, node: NodeId) -> bool:
        return node in self.members and self.members[node].state is NodeState.UP

    @property
    def last_node_id(self) -> NodeId:
        return max([self.last_removed_node, *self.members])

    def was_removed(self, node: NodeId) -> bool:
        if node in self.members:
            return self.members[node].lost
        return node <= self.last_node_id

    @property
    def staying(self) -> list[NodeInfo]:
        return [member for member in self.members.values() if not member.leaving]

    @property
    def usable(self) -> tuple[tuple[NodeId, str], ...]:
        """The nodes that can be given replicas now, each with its rack."""
        return tuple((member.id, member.rack) for member in self.staying if self.is_up(member.id))

    def is_current(self, node: NodeId, incarnation: int) -> bool:
        """Return whether the node is up, and this incarnation is its latest."""
        return self.is_up(node) and self.members[node].incarnation == incarnation

    def hosts_of(self, topic: str) -> list[NodeInfo]:
        """Return the members that may hold the topic's replicas."""
        role = "groups" if is_internal(topic) else "logs"
        return [member for member in self.staying if role in member.roles]

    def copies_wanted(self, topic: str, settings: Settings) -> int:
        return settings.replicas or max(1, min(_AUTO_REPLICAS, len(self.hosts_of(topic))))

    def settings_for(self, topic: str, fields: dict[str, Any]) -> Settings:
        """Return the settings of a topic that has these fields, and the defaults for the rest."""
        defaults = self.settings.applying_to(topic)
        return defaults.for_topic(fields, self.copies_wanted(topic, Settings()))

    def was_deleted(self, partition_id: int) -> bool:
        """Return whether the partition's deletion is committed.

        Ids only rise, so an id that was given out and is now absent must have been deleted.
        """
        return partition_id <= self.last_partition_id and partition_id not in self.partitions

    def topic(self, name: str) -> Topic:
        if name not in self.topics:
            raise UnknownTopicError(f"there is no topic {name!r}; see `tinylog topic list`")
        return self.topics[name]

    def partitions_of(self, topic: Topic) -> list[Partition]:
        return [self.partitions[partition_id] for partition_id in topic.partition_ids]
