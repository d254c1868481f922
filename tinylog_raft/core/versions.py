"""Which release each other node runs, so that a cluster can be upgraded one node at a time."""

from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context

# It rises when a release adds commands, since a node stops at one that it cannot read.
PROTOCOL = 2


class Versions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._heard = {context.me: PROTOCOL}

    def heard(self, node: NodeId, protocol: int) -> None:
        self._heard[node] = protocol

    @property
    def maybe_older(self) -> list[NodeId]:
        """While there are any, the cluster uses no new command unasked."""
        state = self._context.machine.state
        if state.protocol == PROTOCOL:
            return []
        return [node for node in state.members if self._heard.get(node, 1) < PROTOCOL]

    @property
    def running_older(self) -> list[NodeId]:
        """Only these hold an operator up: a node that is dead for good has to be removable."""
        context, members = self._context, self._context.machine.state.members
        return [n for n in self.maybe_older if context.liveness.is_alive(members[n], context.now)]
