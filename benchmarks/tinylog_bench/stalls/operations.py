"""The operations on a cluster with a large topic. Each returns once it has finished."""

import re
import time
from collections.abc import Callable
from time import perf_counter

from tinylog_bench.stalls.large_topic import LargeTopicClients
from tinylog_bench.topics import BenchError, Topic
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for

# A node's status and its directory grow with its partitions, so polling them is itself a load.
_POLL_PAUSE_S = 0.2
_MARKED_DOWN = re.compile(r"node \d+ at (\S+) is down$", re.MULTILINE)


class Operations:
    """Runs operations, and notes the running nodes that were marked down during each."""

    def __init__(
        self, cluster: Cluster, topic: Topic, clients: LargeTopicClients, commit: str
    ) -> None:
        self._cluster = cluster
        self._topic = topic
        self._clients = clients
        self._commit = commit
        self._deadline = 0.0
        self._log_lengths: dict[Node, int] = {}

    def in_order(self) -> list[tuple[str, Callable[[], None]]]:
        return [
            ("create", self._create),
            ("subscribe", lambda: self._clients.subscribe(self._left_s())),
            ("SIGTERM", self._terminate),
            ("restart", self._restart),
            ("SIGKILL", self._kill),
            ("restart", self._restart),
            ("delete", self._delete),
        ]

    def begin(self, bound_s: float) -> float:
        """Prepare for the next operation, which fails after `bound_s`, and return the time."""
        self._controller = self._cluster.controller()
        # A node that starts applies old entries again, so its log is left out.
        running = [node for node in self._cluster.nodes if node.running]
        self._log_lengths = {node: len(node.log()) for node in running}
        now = perf_counter()
        self._deadline = now + bound_s
        return now

    def wrongly_marked_down(self) -> list[str]:
        marked = {address for node in self._log_lengths for address in self._marked_down_in(node)}
        return [n.name for n in self._cluster.nodes if n.running and n.address in marked]

    def _create(self) -> None:
        topic = self._topic
        self._admin().create_topic(topic.name, topic.partitions, config={"commit": self._commit})
        self._clients.write_to_each_partition(self._left_s())
        self._wait_on_each_node(self._holds_replicas, "the topic's directories")

    def _terminate(self) -> None:
        if exit_code := self._controller.stop():
            raise BenchError(f"{self._controller} exited with {exit_code} after SIGTERM")
        self._clients.write_to_each_partition(self._left_s())

    def _kill(self) -> None:
        address = self._controller.address
        self._controller.kill()
        self._clients.write_to_each_partition(self._left_s())
        self._wait_on_each_node(
            lambda node: address in self._marked_down_in(node), "the killed node to be marked down"
        )

    def _restart(self) -> None:
        def is_settled(node: Node) -> bool:
            status = node.admin.status()
            return bool(status["healthy"] and status["settled"])

        self._cluster.start()
        self._wait_on_each_node(is_settled, "a settled cluster")

    def _delete(self) -> None:
        self._admin().delete_topic(self._topic.name)
        self._wait_on_each_node(lambda node: not self._holds_replicas(node), "the files to go")

    def _holds_replicas(self, node: Node) -> bool:
        return any(node.data_dir.glob(f"logs/{self._topic.name}-*"))

    def _marked_down_in(self, node: Node) -> list[str]:
        return _MARKED_DOWN.findall(node.log(), self._log_lengths[node])

    def _wait_on_each_node(self, condition: Callable[[Node], bool], what: str) -> None:
        def holds() -> bool:
            self._cluster.check_no_node_exited()
            if all(condition(node) for node in self._cluster.nodes if node.running):
                return True
            time.sleep(_POLL_PAUSE_S)
            return False

        wait_for(holds, what, self._left_s())

    def _admin(self) -> AdminClient:
        return AdminClient(self._cluster.addresses, self._left_s(), self._cluster.admin.credentials)

    def _left_s(self) -> float:
        return self._deadline - perf_counter()
