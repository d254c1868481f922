"""The cluster that the fixtures give to users. Each call waits until it has taken effect."""

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for


class LocalNode:
    """One process of a `LocalCluster`. It keeps its address and its data over restarts."""

    def __init__(self, cluster: Cluster, node: Node) -> None:
        self._cluster = cluster
        self._node = node

    def __repr__(self) -> str:
        return f"<LocalNode {self.address}, {'running' if self.running else 'not running'}>"

    @property
    def address(self) -> str:
        """The node's `host:port`, for Kafka clients and for HTTP."""
        return self._node.address

    @property
    def running(self) -> bool:
        return self._node.running

    def stop(self) -> None:
        """Shut the node down as SIGTERM does.

        It first transfers the leadership of its partitions.
        """
        if self.running:
            self._node.stop()

    def kill(self) -> None:
        """Crash the node with SIGKILL."""
        self._node.kill()

    def restart(self) -> None:
        """Start the node again. If it is running, stop it first.

        This returns when the cluster is healthy. While another node is down, it returns when this
        node answers.
        """
        self._node.restart()
        if all(node.running for node in self._cluster.nodes):
            self._cluster.wait_healthy()
        else:
            wait_for(self._answers, f"{self._node} to answer")

    def _answers(self) -> bool:
        self._cluster.check_no_node_exited()
        return bool(self._node.admin.status())


class LocalCluster:
    """A cluster of new nodes on free loopback ports. The constructor waits until it is healthy.

    `close` ends the nodes and deletes their data. They also end if this process is killed.
    """

    def __init__(self, nodes: int = 3, *, auto_create_topics: bool = True) -> None:
        if nodes < 1:
            raise ValueError(f"a cluster has at least one node, not {nodes}")
        settings = {"auto_create_topics": str(auto_create_topics).lower()}
        with ExitStack() as resources:
            directory = tempfile.mkdtemp(prefix="tinylog-")
            resources.callback(shutil.rmtree, directory, ignore_errors=True)
            self._cluster = resources.enter_context(Cluster(Path(directory), nodes, settings))
            self._resources = resources.pop_all()
        self._nodes = {node: LocalNode(self._cluster, node) for node in self._cluster.nodes}

    def __repr__(self) -> str:
        return f"<LocalCluster {self.brokers}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def brokers(self) -> str:
        """Every node's address, joined by commas. Use it as `bootstrap.servers`."""
        return self._cluster.brokers

    @property
    def nodes(self) -> tuple[LocalNode, ...]:
        return tuple(self._nodes.values())

    def create_topic(
        self,
        name: str,
        partitions: int = 1,
        *,
        replicas: int | None = None,
        config: Mapping[str, str | int | bool] | None = None,
    ) -> None:
        """Create a topic, and wait until each partition has a leader.

        `config` takes tinylog's setting names and Kafka's.
        """
        self._cluster.create_topic(name, partitions, replicas, **(config or {}))

    def leader(self, topic: str, partition: int = 0) -> LocalNode:
        """Return the running node that leads the partition.

        In a failover, wait for the next one.
        """
        if not 0 <= partition < len(self._cluster.admin.describe_topic(topic)["partitions"]):
            raise ValueError(f"{topic!r} has no partition {partition}")
        return self._nodes[self._cluster.leader(topic, partition)]

    def logs(self) -> str:
        """Return the end of what each node has logged."""
        return self._cluster.logs()

    def close(self) -> None:
        self._resources.close()
