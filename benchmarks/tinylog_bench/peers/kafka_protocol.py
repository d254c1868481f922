"""The topics, clients, settings and faults that the tinylog and Apache Kafka measures share."""

import itertools
from abc import abstractmethod
from contextlib import AbstractContextManager
from time import perf_counter

from tinylog_bench.load import sleep_until
from tinylog_bench.network import Network
from tinylog_bench.peers.kafka_client import KafkaClient
from tinylog_bench.peers.system import NODES, TIMEOUT_S, System
from tinylog_bench.steady import OVER, SteadyProducer
from tinylog_bench.topics import BenchError, Topic, leaders, scratch_topic
from tinylog_raft.testing.proxy import Proxy

_KILL_AT_S = 0.5


class KafkaProtocolSystem(System):
    addresses: list[str]
    # A cluster that is created with `is_proxied` advertises the addresses of this proxy.
    _proxy: Proxy
    # One that is created with `is_delayed` advertises the addresses of this one.
    network: Network
    listens: dict[str, str]  # For each advertised address, this has the one behind the proxy.

    @abstractmethod
    def controller(self) -> int: ...

    @abstractmethod
    def kill(self, node: int) -> None: ...

    @abstractmethod
    def pause(self, node: int) -> None: ...

    def cut_from_peers(self, node: int) -> None:
        """Stop the bytes between a node and the other nodes, both ways. This needs the proxy."""
        own = self._endpoints(node)
        others = [at for peer in range(NODES) if peer != node for at in self._endpoints(peer)]
        self._proxy.cut([*itertools.product(own, others), *itertools.product(others, own)])

    def topic(self, partitions: int) -> AbstractContextManager[Topic]:
        config = {"min.insync.replicas": "2"}
        return scratch_topic(",".join(self.addresses), partitions, NODES, config, TIMEOUT_S)

    def connect(self, topic: Topic) -> KafkaClient:
        return KafkaClient(topic)

    def write_gap_s(self, topic: Topic) -> float:
        """Return the longest wait of any record. That covers all the dead leader's partitions."""
        leader = self.addresses.index(leaders(topic)[0])
        with SteadyProducer(topic, 1000, {"enable.idempotence": True, "linger.ms": 0}) as producer:
            started = perf_counter()
            sleep_until(started + _KILL_AT_S)
            self.kill(leader)
            gap_s = producer.longest_wait_s(started, started + _KILL_AT_S + 1, TIMEOUT_S)
        if gap_s == OVER:
            raise BenchError(f"writes got no answer in {TIMEOUT_S:g}s")
        producer.read_back()
        return gap_s

    def _endpoints(self, node: int) -> list[str]:
        """Return the addresses that a node advertises."""
        return [self.addresses[node]]
