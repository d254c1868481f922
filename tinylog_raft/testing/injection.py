"""What each fault of a verify run works with: the cluster, its random choices, and its length."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tinylog_raft.errors import UnavailableError
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.damage import FlippedBit
from tinylog_raft.testing.history import Fault
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.proxy import Proxy
from tinylog_raft.testing.replacements import Replacements
from tinylog_raft.testing.waiting import POLL_INTERVAL_S, WaitTimeoutError

# A brief fault lasts from less than failure detection takes to more than `replica_lag`.
BRIEF_RANGE_S = (0.2, 4.0)
HOLD_MAX_S = 30.0
LOOKUP_TIMEOUT_S = 1.0


@dataclass
class Hold:
    """Keeps a fault in place for `least_s`, and then until the clients are served."""

    least_s: float
    served_until: Callable[[], float]  # Every record sent before this time has been served.
    ran_out: bool = False  # The fault was undone after `HOLD_MAX_S`, with clients still waiting.

    def is_over(self, began: float, now: float) -> bool:
        if self.served_until() > began + self.least_s:
            return True
        self.ran_out = now - began > HOLD_MAX_S
        return self.ran_out


@dataclass(frozen=True, slots=True)
class Injection:
    cluster: Cluster
    proxy: Proxy
    replacements: Replacements
    topic: str
    partitions: range
    flips: list[tuple[Node, int, FlippedBit]]  # The whole run shares this list.
    settle: Callable[[], None]  # It returns once every replica is in sync and records are flowing.
    announce: Callable[[Fault], None]
    rng: random.Random
    is_measured: bool = False  # A measured fault is not combined with another.
    long_hold: Hold | None = None  # Without one, the fault is brief.

    def timer(self) -> Callable[[], bool]:
        """Return a function that tells whether a fault that begins now has lasted long enough."""
        began, brief_s, hold = time.monotonic(), self.rng.uniform(*BRIEF_RANGE_S), self.long_hold
        if hold:
            return lambda: hold.is_over(began, time.monotonic())
        return lambda: time.monotonic() > began + brief_s

    def hold(self) -> None:
        is_over = self.timer()
        while not is_over():
            time.sleep(POLL_INTERVAL_S)

    def victim(self) -> Node:
        """Choose a leader or the controller, or any node while there is none.

        A measured fault always gets a leader, because it might not touch the clients otherwise.
        """
        fallback = self.rng.choice(self.cluster.nodes)
        partition = self.rng.choice([*self.partitions, *[None] * (not self.is_measured)])
        return self._find(partition) or fallback

    def controller_and_another(self) -> tuple[Node, Node]:
        """Return the controller, and another node. That one is a leader if possible."""
        controller = self._find(None) or self.cluster.nodes[0]
        others = self.others(controller)
        leaders = [self._find(partition) for partition in self.partitions]
        return controller, self.rng.choice([node for node in others if node in leaders] or others)

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.cluster.nodes if other is not node]

    def _find(self, partition: int | None) -> Node | None:
        """Return the partition's leader, or the controller for None."""
        with suppress(WaitTimeoutError, UnavailableError):
            found = (
                self.cluster.controller(LOOKUP_TIMEOUT_S)
                if partition is None
                else self.cluster.leader(self.topic, partition, LOOKUP_TIMEOUT_S)
            )
            if found in self.cluster.nodes:  # A node that is leaving cannot be started again.
                return found
        return None


def names(nodes: list[Node]) -> str:
    return ", ".join(node.name for node in nodes)
