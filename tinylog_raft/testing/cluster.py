"""A cluster of real node processes on free loopback ports, which leaves nothing running.

with Cluster(directory) as cluster:  # Started, and healthy.
    leader = cluster.leader("log")
    leader.kill()
    assert cluster.leader("log") is not leader
    leader.start()
    cluster.wait_healthy()
"""

import itertools
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.security.credentials import NO_CREDENTIALS, Credentials
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for

# This shell leads the nodes' process group, and kills the group when its stdin closes. The nodes
# therefore end even if this process is killed.
_REAPER = 'trap "" HUP; read _; rm -rf "$0"; kill -s KILL 0'


class NodeExitedError(TinylogError):
    pass


class Cluster:
    """Starts, kills, adds and removes real nodes, and waits for the cluster's state.

    As a context manager, it starts the nodes, waits until they are healthy, and kills them at the
    end.
    """

    def __init__(
        self,
        directory: Path,
        size: int = 3,
        settings: Mapping[str, str] | None = None,
        advertise: Sequence[str] | None = None,
        credentials: Credentials = NO_CREDENTIALS,
        with_launcher: bool = False,
    ) -> None:
        """Prepare the nodes, but start none.

        `advertise` gives the addresses of proxies in front of the nodes. `Node.faulty` works only
        `with_launcher`.
        """
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as resources:
            listens = [f"{HOST}:{port}" for port in resources.enter_context(reserve_ports(size))]
            tmpfs = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
            runtime_dir = tempfile.mkdtemp(prefix="tinylog-test-", dir=tmpfs)
            reaper = resources.enter_context(
                subprocess.Popen(
                    ["sh", "-c", _REAPER, runtime_dir], stdin=subprocess.PIPE, process_group=0
                )
            )
            self._resources = resources.pop_all()
        self.process_group = reaper.pid  # Its processes end with the cluster.
        names = (f"node{number}" for number in itertools.count(1))

        def new_node(listen: str, address: str, peers: Sequence[str]) -> Node:
            name = next(names)
            return Node(
                data_dir=directory / name,
                runtime_dir=Path(runtime_dir, name),
                listen=listen,
                address=address,
                peers=peers,
                settings=settings or {},
                process_group=reaper.pid,
                credentials=credentials,
                with_launcher=with_launcher,
            )

        self._new_node = new_node
        peers = list(advertise or listens)
        self.nodes = [new_node(*pair, peers) for pair in zip(listens, peers, strict=True)]
        self.admin = AdminClient(listens, credentials=credentials)
        self.retired: list[Node] = []
        self._note_nodes()

    def _note_nodes(self) -> None:
        self.addresses = [node.address for node in self.nodes]
        self.brokers = ",".join(self.addresses)
        self.admin.brokers = [node.listen for node in self.nodes]

    def add(self, listen: str | None = None, advertise: str | None = None) -> Node:
        """Add a node, which will join once it is started."""
        listen = listen or f"{HOST}:{self._resources.enter_context(reserve_ports(1))[0]}"
        self.nodes.append(node := self._new_node(listen, advertise or listen, self.addresses))
        self._note_nodes()
        return node

    def remove(self, node: Node, accept_loss: bool = False, timeout_s: float = 60.0) -> None:
        """Remove a node, and wait until it is no longer a member.

        If it was running, also wait until it has exited by itself.
        """
        node_id = self.node_id(node)
        self.retire(node)
        self._responsive().remove_node(node_id, accept_loss)
        wait_for(lambda: node_id not in self._members(), f"the removal of {node}", timeout_s)
        wait_for(lambda: not node.running, f"{node} to exit", timeout_s)

    def retire(self, node: Node) -> None:
        """Stop starting the node, waiting for it and sending it requests."""
        self.nodes.remove(node)
        self.retired.append(node)
        self._note_nodes()

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_healthy()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Start the nodes that are not running, without waiting for them."""
        for node in self.nodes:
            if not node.running:
                node.start()

    def kill(self, nodes: Sequence[Node] | None = None) -> None:
        """SIGKILL these nodes, or all, at once. None outlives another for long enough to react."""
        victims = self.nodes if nodes is None else nodes
        for node in victims:
            if node.running:
                os.kill(node.pid, signal.SIGKILL)
        for node in victims:
            node.kill()

    def close(self) -> None:
        """Kill all nodes. Their data and logs stay in the directory."""
        self.kill([*self.nodes, *self.retired])
        self._resources.close()

    def wait_settled(self, timeout_s: float = 60.0) -> Json:
        """Wait until the cluster is healthy, every node is a member, and no move is left."""

        def settled() -> Json | None:
            status = self.wait_healthy(timeout_s)
            views = (node.admin.status() for node in self.nodes)
            is_so = all(v["settled"] and len(v["nodes"]) == len(self.nodes) for v in views)
            return status if is_so else None

        return wait_for(settled, "a settled cluster", timeout_s)

    def wait_healthy(self, timeout_s: float = 60.0) -> Json:
        """Wait until every node reports a healthy cluster.

        One node alone may not have noticed a restart yet.
        """

        def healthy() -> Json:
            self.check_no_node_exited()
            for node in self.nodes:
                status = node.admin.status()
                if not status["healthy"]:
                    raise UnavailableError(f"{node} reports {'; '.join(status['problems'])}")
            return status

        return wait_for(healthy, "a healthy cluster", timeout_s)

    def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        replicas: int | None = None,
        **config: str | int | bool,
    ) -> Json:
        """Create a topic, and wait until every responsive node knows each partition's leader."""
        self.admin.create_topic(name, partitions, replicas, config)

        def led() -> bool:
            return all(
                partition["high_watermark"] is not None
                for node in self.nodes
                if node.responsive
                for partition in node.admin.describe_topic(name)["partitions"]
            )

        wait_for(led, f"leaders for {name}")
        return self.admin.describe_topic(name)

    def partition(self, topic: str, partition: int = 0) -> Json:
        description: Json = self._responsive().describe_topic(topic)["partitions"][partition]
        return description

    def leader(self, topic: str = "log", partition: int = 0, timeout_s: float = 60.0) -> Node:
        """Wait for a leader that is neither dead nor paused, and return it."""
        return self._wait_for_node(
            lambda: self.partition(topic, partition)["leader"],
            f"a leader of {topic}/{partition}",
            timeout_s,
        )

    def followers(self, topic: str = "log", partition: int = 0) -> list[Node]:
        leader = self.leader(topic, partition)
        replicas = map(self.node, self.partition(topic, partition)["replicas"])
        return [node for node in replicas if node is not leader]

    def controller(self, timeout_s: float = 60.0) -> Node:
        """Wait for a controller that is neither dead nor paused, and return it."""
        return self._wait_for_node(
            lambda: self._responsive().status()["controller"], "a controller", timeout_s
        )

    def node(self, node_id: int) -> Node:
        """Return the node to which the cluster gave this id."""
        return self._members()[node_id]

    def node_id(self, node: Node) -> int:
        return max(node_id for node_id, member in self._members().items() if member is node)

    def check_no_node_exited(self) -> None:
        for node in self.nodes:
            if (exit_code := node.unexpected_exit) is not None:
                last_line = node.log().strip().rpartition("\n")[2]
                raise NodeExitedError(f"{node} exited by itself with {exit_code}: {last_line}")

    def logs(self, lines: int = 200) -> str:
        """Return the end of each node's log."""
        return "\n".join(
            "\n".join([f"--- {node}: {node.log_path}", *node.log().splitlines()[-lines:]])
            for node in (*self.retired, *self.nodes)
        )

    def _responsive(self) -> AdminClient:
        listens = [node.listen for node in self.nodes if node.responsive]
        return AdminClient(listens or self.admin.brokers, 10.0, self.admin.credentials)

    def _members(self) -> dict[int, Node]:
        by_address = {node.address: node for node in (*self.retired, *self.nodes)}
        members = self._responsive().status()["nodes"]
        return {member["id"]: by_address[member["address"]] for member in members}

    def _wait_for_node(self, ask: Callable[[], int | None], what: str, timeout_s: float) -> Node:
        def found() -> Node | None:
            node_id = ask()
            node = None if node_id is None else self._members().get(node_id)
            return node if node and node.responsive else None

        return wait_for(found, what, timeout_s)
