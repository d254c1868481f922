"""Which release each other node runs, so that a cluster can be upgraded one node at a time."""

from tinylog_raft.errors import UnavailableError
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context

# It rises when a release adds commands, since a node stops at one that it cannot read.
PROTOCOL = 2
_OLDER_MAY_RETURN_S = 60.0


class Versions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._heard = {context.me: PROTOCOL}

    def heard(self, node: NodeId, protocol: int) -> None:
        self._heard[node] = protocol

    def older_nodes(self) -> list[NodeId]:
        """Those that are older, or may be. One that is dead for good must not block its removal."""
        context, older = self._context, []
        for node, member in context.machine.state.members.items():
            if node not in self._heard:
                if member.incarnation and context.liveness.is_alive(member, context.now):
                    older.append(node)
            elif self._heard[node] < PROTOCOL and (
                context.liveness.silent_for(member, context.now) < _OLDER_MAY_RETURN_S
            ):
                older.append(node)
        return older

    def require_current(self) -> None:
        if older := self.older_nodes():
            raise UnavailableError(
                f"node {older[0]} is not known to run this release; upgrade every node first"
            )
