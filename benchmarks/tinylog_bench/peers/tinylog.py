"""Runs three tinylog nodes, on default settings."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from importlib.metadata import version
from pathlib import Path

from tinylog_bench.network import Network
from tinylog_bench.peers.kafka_protocol import KafkaProtocolSystem
from tinylog_bench.peers.system import NODES, TIMEOUT_S
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.proxy import Proxy


class Tinylog(KafkaProtocolSystem):
    name = "tinylog"

    def __init__(self, directory: Path, is_proxied: bool = False, is_delayed: bool = False) -> None:
        super().__init__(directory)
        with ExitStack() as resources:
            ports = (
                resources.enter_context(reserve_ports(NODES)) if is_proxied or is_delayed else []
            )
            self._cluster = Cluster(directory, NODES, advertise=[f"{HOST}:{p}" for p in ports])
            resources.callback(self._cluster.close)
            self.listens = {node.address: node.listen for node in self._cluster.nodes}
            if is_delayed:
                self.network = resources.enter_context(closing(Network(self.listens)))
            elif is_proxied:
                self._proxy = resources.enter_context(Proxy(self.listens))
            self._resources = resources.pop_all()
        self.addresses = self._cluster.addresses

    @classmethod
    def install(cls) -> str:
        return version("tinylog-raft")

    def start(self) -> None:
        self._cluster.start()
        self._cluster.wait_healthy(TIMEOUT_S)

    def stop(self) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.stop, self._cluster.nodes))

    def pids(self) -> list[int]:
        return [node.pid for node in self._cluster.nodes]

    def controller(self) -> int:
        return self._cluster.nodes.index(self._cluster.controller())

    def kill(self, node: int) -> None:
        self._cluster.nodes[node].kill()

    def pause(self, node: int) -> None:
        self._cluster.nodes[node].pause()

    def close(self) -> None:
        self._resources.close()
