"""The faults of a verify run that change the cluster's members."""

import random
import time
from collections.abc import Callable
from contextlib import suppress

from tinylog_raft.client.admin import Json
from tinylog_raft.errors import TinylogError
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.history import Fault
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for

_STEP_WAIT_S = 5.0
_POLL_S = 0.005
_SETTLE_S = 120.0

Interrupt = Callable[[], None] | None
Step = Callable[[Json], bool]
_STEPS: dict[str, Step] = {
    "the new node is admitted": lambda status: any(n["state"] != "up" for n in status["nodes"]),
    "replicas are being copied": lambda status: any(
        move["copied"] < move["total"] for move in status["moves"]
    ),
    "a move is ending": lambda status: any(
        move["copied"] == move["total"] > 0 for move in status["moves"]
    ),
    "the old node is leaving": lambda status: any(n["leaving"] for n in status["nodes"]),
    "the old node has lost its vote": lambda status: any(
        n["leaving"] and not n["voter"] for n in status["nodes"]
    ),
}


class Replacements:
    """Replaces or wipes a node, and can inject another fault at a random step of the change."""

    def __init__(
        self, cluster: Cluster, spare: tuple[str, str], announce: Callable[[Fault], None]
    ) -> None:
        """`spare` has the listening and the advertised address for a new node."""
        self._cluster = cluster
        self._spare = spare
        self._announce = announce

    def replace(self, old: Node, rng: random.Random, interrupt: Interrupt) -> None:
        """Add a new node and remove `old`, which is either running or dead."""
        cluster, old_id = self._cluster, self._cluster.node_id(old)
        is_dead, step = len(cluster.nodes) >= 3 and rng.random() < 0.4, rng.choice(list(_STEPS))
        new = cluster.add(*self._spare)
        self._announce(Fault("replace", f"{old.name}{', dead,' * is_dead} by {new.name}"))
        if is_dead:
            cluster.retire(old)
            old.wipe()
        new.start()
        if step.startswith("the new node"):
            self._interrupt_at(step, interrupt)
        wait_for(lambda: new.admin.status()["cluster_id"], f"{new} to join", _SETTLE_S)
        if not is_dead:
            # If the old node were still down, the cluster would give it up and not drain it.
            cluster.wait_healthy(_SETTLE_S)
            cluster.retire(old)
        wait_for(lambda: self._ask_to_remove(old_id), f"leave to remove {old}", _SETTLE_S)
        if not step.startswith("the new node"):
            self._interrupt_at(step, interrupt)
        cluster.wait_settled(_SETTLE_S)
        wait_for(lambda: not old.running, f"{old} to exit")
        if not is_dead:
            if exit_code := old.unexpected_exit:
                raise TinylogError(f"{old} exited with {exit_code} after it was drained")
            old.wipe()
        self._spare = old.listen, old.address

    def wipe(self, node: Node, rng: random.Random, interrupt: Interrupt) -> None:
        self._announce(Fault("wipe", node.name))
        node.wipe()
        node.start()
        self._interrupt_at(rng.choice(list(_STEPS)), interrupt)
        self._cluster.wait_settled(_SETTLE_S)

    def _ask_to_remove(self, node_id: int) -> bool:
        """Ask to remove the node, and return whether it is leaving or gone.

        The cluster refuses while the interruption leaves too few nodes up.
        """
        with suppress(TinylogError):
            self._cluster.admin.remove_node(node_id)
        nodes = self._cluster.admin.status()["nodes"]
        return bool(nodes) and all(node["leaving"] for node in nodes if node["id"] == node_id)

    def _interrupt_at(self, step: str, interrupt: Interrupt) -> None:
        """Call `interrupt`, if there is one, when the status shows this step.

        Some steps last milliseconds, so the run just goes on if the step was missed.
        """
        deadline = time.monotonic() + _STEP_WAIT_S
        while interrupt and time.monotonic() < deadline:
            if _STEPS[step](self._cluster.admin.status()):
                self._announce(Fault("interruption", f"when {step}"))
                interrupt()
                return
            time.sleep(_POLL_S)
