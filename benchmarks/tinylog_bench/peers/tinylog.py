"""Runs three tinylog nodes, on default settings."""

from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from tinylog_bench.peers.kafka_protocol import KafkaProtocolSystem
from tinylog_bench.peers.system import NODES, TIMEOUT_S
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.node import Node


class Tinylog(KafkaProtocolSystem):
    name = "tinylog"

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._cluster = Cluster(directory, NODES)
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

    def kill(self, node: int) -> None:
        self._cluster.nodes[node].kill()

    def close(self) -> None:
        self._cluster.close()
