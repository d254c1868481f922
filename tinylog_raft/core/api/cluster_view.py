"""What a node tells clients about the cluster, and the changes that they may ask of it."""

from collections.abc import Callable

from tinylog_raft.consensus.raft import Raft
from tinylog_raft.core.api.access import Access
from tinylog_raft.core.api.led_partition import Done
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.versions import Versions
from tinylog_raft.errors import UnavailableError, UnknownTopicError
from tinylog_raft.metadata.commands import Command, protocol_of
from tinylog_raft.metadata.state import ClusterState, NodeId, NodeInfo, NodeState, Partition, Topic
from tinylog_raft.replication.context import Context

_SERVING = (NodeState.UP, NodeState.STOPPING)
_PRODUCER_BITS = 36


class ClusterView:
    """This node's copy of the metadata, which may be behind, as clients should see it."""

    def __init__(
        self,
        context: Context,
        raft: Raft,
        partitions: Partitions,
        versions: Versions,
        isolation: Isolation,
    ) -> None:
        self.me = context.me
        self.access = Access(context, partitions, versions)
        self._context = context
        self._raft = raft
        self._partitions = partitions
        self._versions = versions
        self._isolation = isolation
        self._producer_count = 0
        self._stuck_elections: set[tuple[int, int]] = set()  # Partition ids and epochs.

    @property
    def state(self) -> ClusterState:
        return self._context.machine.state

    @property
    def controller(self) -> NodeId | None:
        return self._raft.leader

    @property
    def has_joined(self) -> bool:
        """Whether this start of the node is registered, and so has caught up with the metadata."""
        return self._partitions.replicas is not None

    @property
    def is_stopping(self) -> bool:
        return self._context.stopping

    @property
    def is_cut_off(self) -> bool:
        """Whether this node's metadata may be stale, so that clients should ask another node."""
        return self._context.is_cut_off

    @property
    def knows_every_topic(self) -> bool:
        return self.has_joined and not self.is_cut_off

    def topic(self, name: str) -> Topic:
        if name not in self.state.topics and not self.knows_every_topic:
            why = "is cut off from" if self.is_cut_off else "has yet to join"
            raise UnavailableError(
                f"this node {why} the others, so it cannot tell whether {name!r} exists"
            )
        return self.state.topic(name)

    def partition(self, topic: str, index: int) -> Partition:
        ids = self.topic(topic).partition_ids
        if not 0 <= index < len(ids):
            raise UnknownTopicError(f"{topic!r} has no partition {index}")
        return self.state.partitions[ids[index]]

    def brokers(self) -> dict[NodeId, NodeInfo]:
        """The nodes that clients should connect to."""
        members = self.state.members
        return {n: m for n, m in sorted(members.items()) if m.state in _SERVING or n == self.me}

    def leader_of(self, partition: Partition) -> tuple[NodeId | None, int]:
        """The leader to tell clients of, which is always one of `brokers`, and its epoch."""
        leader, epoch = self._isolation.leader_of(partition)
        member = self.state.members.get(leader or 0)
        return leader if member and (member.state in _SERVING or leader == self.me) else None, epoch

    def new_producer_id(self) -> int:
        """The id is unique without asking another node, because the incarnation is."""
        if not self.has_joined:
            raise UnavailableError("this node has not joined the others yet")
        self._producer_count += 1
        return (self._context.incarnation << _PRODUCER_BITS) + self._producer_count

    def submit(self, command: Command, done: Done) -> None:
        """Have the cluster agree on a client's command. Raises if an upgrade has to end first."""
        self._versions.require(protocol_of(command))
        self.access.check_still_admitted()
        self.access.check_upgraded(command)
        self._context.requests.add(command, done)

    # A client asks for metadata as soon as its leader goes. If a new leader is about to be elected,
    # a slightly later answer spares the client a back-off.

    def watch_failover(self) -> Callable[[], bool]:
        """Returns a function that says whether a failover that is worth waiting for still goes on.

        It covers the leaders that have resigned by now, and every node that is gone.
        """
        resigned = [partition.id for partition in self._resigned()]
        return lambda: self._is_failing_over(resigned)

    def give_up_on_failover(self) -> None:
        """The wait ran out, so these elections are stuck. Later requests do not wait for them."""
        self._stuck_elections = {(partition.id, partition.epoch) for partition in self._resigned()}

    def _is_failing_over(self, resigned: list[int]) -> bool:
        context, members = self._context, self.state.members.values()
        gone = [member.id for member in members if context.liveness.is_gone(member, context.now)]
        if 2 * len(gone) >= len(members):
            return False  # Nobody can be elected without a controller.
        return any(map(self.state.is_up, gone)) or any(map(self._is_electing, resigned))

    def _resigned(self) -> list[Partition]:
        leaderless = (self.state.partitions[key] for key in self._context.machine.leaderless)
        return [partition for partition in leaderless if partition.shunned]

    def _is_electing(self, partition_id: int) -> bool:
        """An election takes only a moment if every replica is up."""
        partition = self.state.partitions.get(partition_id)
        if partition is None or partition.leader is not None:
            return False
        is_stuck = (partition_id, partition.epoch) in self._stuck_elections
        return not is_stuck and all(map(self.state.is_up, partition.replicas))
