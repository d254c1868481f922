"""Which protocol each node speaks, so that a cluster can be upgraded one node at a time.

A node stops at a metadata command that it cannot read, and a coordinator cannot load a record of
a kind that it does not know. So each command and record kind has the protocol that introduced it,
and is held back until every node speaks that protocol. Older kinds stay in use meanwhile.
"""

from tinylog_raft.errors import ConflictError, UnavailableError
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context

PROTOCOL = 3  # It rises when a release adds a command or a record kind.
VOTER_CHANGES_SINCE = 2


class Versions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._heard = {context.me: PROTOCOL}

    @property
    def own(self) -> int:
        return self._heard[self._context.me]

    def heard(self, node: NodeId, protocol: int) -> None:
        self._heard[node] = protocol

    def allows(self, protocol: int) -> bool:
        """Whether the cluster may use this protocol unasked. Even a dead node may come back."""
        return not self._maybe_older(protocol)

    def require(self, protocol: int) -> None:
        """Raises unless a client's request may use this protocol.

        Only a running node holds a request up, since one that is dead for good must be removable.
        """
        for node in self._running_older(protocol):
            if node in self._heard:
                raise ConflictError(
                    f"node {node} runs an older release, which cannot read this change; "
                    "finish the upgrade first"
                )
        if unheard := self.unheard(protocol):
            raise UnavailableError(
                f"this node has yet to hear which release node {unheard[0]} runs"
            )

    def unheard(self, protocol: int) -> list[NodeId]:
        """The nodes that `require` cannot judge until they send a heartbeat or count as dead."""
        return [node for node in self._running_older(protocol) if node not in self._heard]

    def _running_older(self, protocol: int) -> list[NodeId]:
        context, members = self._context, self._context.machine.state.members
        older = self._maybe_older(protocol)
        return [node for node in older if context.liveness.is_alive(members[node], context.now)]

    def _maybe_older(self, protocol: int) -> list[NodeId]:
        state = self._context.machine.state
        if state.protocol >= protocol:  # The log has such a command, so older nodes have stopped.
            return []
        return [node for node in state.members if self._heard.get(node, 1) < protocol]
