"""The faults of a verify run. Each one is injected, lasts a while, and is then undone.

No fault goes beyond what a topic promises to survive. So a disk is damaged only while every replica
is in sync, and never while another replica of that partition is still damaged.
"""

import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.damage import FlippedBit, cut_tail, flip_bit
from tinylog_raft.testing.history import Fault
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.proxy import CLIENTS, Link, Proxy
from tinylog_raft.testing.replacements import Replacements
from tinylog_raft.testing.waiting import WaitTimeoutError, wait_for

# A fault's length ranges from less than failure detection takes to more than `replica_lag`.
HOLD_RANGE_S = (0.2, 4.0)
LOST_BYTES_MAX = 1 << 17
LOOKUP_TIMEOUT_S = 1.0
_MEND_TIMEOUT_S = 1800.0  # Nodes scrub their logs at a megabyte a second.


class Faults:
    """Has a method for each kind of fault. `schedule` orders them by a seed."""

    def __init__(
        self,
        cluster: Cluster,
        proxy: Proxy,
        replacements: Replacements,
        topic: str,
        partitions: int,
        fsync: str,
        settle: Callable[[], None],
        announce: Callable[[Fault], None],
    ) -> None:
        """`settle` returns once every replica is in sync and new records are flowing."""
        self._cluster = cluster
        self._nodes = cluster.nodes
        self._proxy = proxy
        self._replacements = replacements
        self._topic = topic
        self._partitions = range(partitions)
        self._fsync = fsync
        self._settle = settle
        self._announce = announce
        self._flips: list[tuple[Node, int, FlippedBit]] = []
        self._rng = random.Random()

    def schedule(self, seed: int) -> Iterator[Callable[[], None]]:
        """Yield faults without end.

        They are shuffled in rounds, so that a short run meets as many kinds as it can.
        """
        kinds = [self.kill_one, self.kill_all, self.terminate, self.pause, self.isolate]
        if len(self._nodes) > 1:
            kinds += [self.kill_several, self.cut_one_way, self.split, self.isolate_then_kill]
            kinds += [self.flip_bit]
            if self._fsync != "always":
                kinds += [self.lose_tail]
        kinds += [self.replace] + [self.wipe] * (len(self._nodes) >= 3)
        order = random.Random(seed)
        while True:
            for kind in order.sample(kinds, len(kinds)):
                # Each fault has its own random stream, so that what it finds cannot change the
                # later faults.
                self._rng = random.Random(order.random())
                yield kind
                # Otherwise the next fault hits a cluster that is still recovering.
                if order.random() < 0.6:
                    self._settle()

    def kill_one(self) -> None:
        self._kill("kill", [self._victim()])

    def kill_several(self) -> None:
        first = self._victim()
        more = self._rng.randint(1, max(len(self._nodes) - 2, 1))
        self._kill("kill several", [first, *self._rng.sample(self._others(first), more)])

    def kill_all(self) -> None:
        self._kill("kill all", self._nodes)

    def terminate(self) -> None:
        node = self._victim()
        # A node has no signal handler until it has started.
        wait_for(node.admin.status, f"{node} to start")
        self._announce(Fault("terminate", node.name))
        if exit_code := node.stop():
            raise TinylogError(f"{node} exited with {exit_code} on SIGTERM")
        self._hold()
        node.start()

    def pause(self) -> None:
        node = self._victim()
        self._announce(Fault("pause", node.name))
        node.pause()
        self._hold()
        node.resume()

    def isolate(self) -> None:
        """Cut a node off from its peers.

        Usually clients still reach it, to test that a deposed leader does not acknowledge their
        writes.
        """
        node = self._victim()
        others = _addresses(self._others(node))
        from_clients = self._rng.random() < 0.3 or not others
        whom = "everyone" if from_clients else "its peers"
        self._announce(Fault("isolate", f"{node.name} from {whom}"))
        self._cut(_both_ways([node.address], others + [CLIENTS] * from_clients))

    def cut_one_way(self) -> None:
        node = self._victim()
        others = _addresses(self._others(node))
        detail, links = self._rng.choice(
            [
                ("cannot send to its peers", [(node.address, other) for other in others]),
                ("cannot hear its peers", [(other, node.address) for other in others]),
                ("cannot answer clients", [(node.address, CLIENTS)]),
            ]
        )
        self._announce(Fault("one-way cut", f"{node.name} {detail}"))
        self._cut(links)

    def split(self) -> None:
        """Split the nodes into two sides. Often some other nodes still reach both sides."""
        first = self._victim()
        nodes = [first, *self._rng.sample(self._others(first), len(self._nodes) - 1)]
        border = self._rng.randint(1, len(nodes) // 2)
        left, right = nodes[:border], nodes[border : self._rng.randint(border + 1, len(nodes))]
        self._announce(Fault("split", f"{_names(left)} from {_names(right)}"))
        self._cut(_both_ways(_addresses(left), _addresses(right)))

    def isolate_then_kill(self) -> None:
        """Let a lagging replica return just as the leader dies. It must not win the election."""
        leader = self._victim()
        laggard = self._rng.choice(self._others(leader))
        self._announce(Fault("isolate and kill", f"{laggard.name}, then {leader.name}"))
        self._proxy.cut(_both_ways([laggard.address], _addresses(self._others(laggard))))
        self._hold()
        self._cluster.kill([leader])
        self._proxy.reset_connections()
        self._proxy.heal()
        self._hold()
        leader.start()

    def lose_tail(self) -> None:
        """Simulate a power cut on one node.

        Sometimes the others crash with it, and it is the first to return.
        """
        self._settle()
        node = self._victim()
        crashed = self._others(node) if self._rng.random() < 0.3 else []
        self._cluster.kill([node, *crashed])
        node.lose_power()
        lost = sum(
            cut_tail(segment, int(LOST_BYTES_MAX ** self._rng.random()))
            for partition in self._partitions_open_to_damage(node)
            for segment in node.segments(self._topic, partition)[-1:]
        )
        also = ", and the others are killed" if crashed else ""
        self._announce(Fault("lost tail", f"{node.name} loses {lost} bytes{also}"))
        node.start()
        if crashed:
            self._hold()
            self._cluster.start()
        self._settle()

    def flip_bit(self) -> None:
        self._settle()
        node = self._victim()
        sizes = [
            (partition, segment, size)
            for partition in self._partitions_open_to_damage(node)
            for segment in node.segments(self._topic, partition)
            if (size := segment.stat().st_size)
        ]
        if not sizes:
            return
        # Settle again, so that the other replicas hold every byte that was just measured.
        self._settle()
        partition, segment, size = self._rng.choice(sizes)
        position = self._rng.randrange(size)
        state = self._rng.choice(["running", "killed", "without power"])
        if state == "killed":
            node.kill()
        elif state == "without power":
            node.lose_power()
        if flip := flip_bit(segment, position, self._rng.randrange(8)):
            self._flips.append((node, partition, flip))
            where = f"partition {partition}, byte {position} of {segment.name}"
            self._announce(Fault("flipped bit", f"{node.name} ({state}), {where}"))
        self._cluster.start()
        self._settle()

    def replace(self) -> None:
        self._replacements.replace(self._dispensable(), self._rng, self._interrupt)

    def wipe(self) -> None:
        self._replacements.wipe(self._dispensable(), self._rng, self._interrupt)

    def _dispensable(self) -> Node:
        """Choose a node whose data the cluster can lose.

        If one node has a flipped bit, choose it, because losing another would be two faults at
        once.
        """

        def damaged() -> set[Node]:
            return {node for node, _, flip in self._flips if not flip.is_mended()}

        wait_for(lambda: len(damaged()) <= 1, "flipped bits to be mended", _MEND_TIMEOUT_S)
        found = damaged()
        self._settle()
        return found.pop() if found else self._victim()

    def _interrupt(self) -> None:
        self._rng.choice([self.kill_one, self.kill_one, self.kill_all, self.pause, self.isolate])()

    def _partitions_open_to_damage(self, node: Node) -> list[int]:
        # A node looks healthy until it has found a flipped bit, so only the file can tell.
        self._flips = [entry for entry in self._flips if not entry[2].is_mended()]
        damaged = {partition for other, partition, _ in self._flips if other is not node}
        return [partition for partition in self._partitions if partition not in damaged]

    def _kill(self, kind: str, nodes: Sequence[Node]) -> None:
        self._announce(Fault(kind, _names(nodes)))
        self._cluster.kill(nodes)
        self._hold()
        for node in self._rng.sample(nodes, len(nodes)):
            node.start()
            time.sleep(self._rng.uniform(0, 0.5))

    def _cut(self, links: list[Link]) -> None:
        self._proxy.cut(links)
        self._hold()
        if self._rng.random() < 0.5:
            self._proxy.reset_connections()
        self._proxy.heal()

    def _hold(self) -> None:
        time.sleep(self._rng.uniform(*HOLD_RANGE_S))

    def _victim(self) -> Node:
        """Choose a leader or the controller, or any node while there is none."""
        fallback = self._rng.choice(self._nodes)
        partition = self._rng.choice([*self._partitions, None])
        with suppress(WaitTimeoutError, UnavailableError):
            chosen = (
                self._cluster.controller(LOOKUP_TIMEOUT_S)
                if partition is None
                else self._cluster.leader(self._topic, partition, LOOKUP_TIMEOUT_S)
            )
            if chosen in self._nodes:  # A node that is leaving cannot be started again.
                return chosen
        return fallback

    def _others(self, node: Node) -> list[Node]:
        return [other for other in self._nodes if other is not node]


def _both_ways(left: list[str], right: list[str]) -> list[Link]:
    return [*itertools.product(left, right), *itertools.product(right, left)]


def _addresses(nodes: Sequence[Node]) -> list[str]:
    return [node.address for node in nodes]


def _names(nodes: Sequence[Node]) -> str:
    return ", ".join(node.name for node in nodes)
