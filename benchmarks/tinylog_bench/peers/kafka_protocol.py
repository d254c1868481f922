"""The topics, clients and settings that the tinylog and Apache Kafka measures share."""

from abc import abstractmethod
from contextlib import AbstractContextManager

from tinylog_bench.load import Load, sleep_until, write
from tinylog_bench.peers.kafka_client import KafkaClient
from tinylog_bench.peers.system import NODES, TIMEOUT_S, System
from tinylog_bench.read_back import read_back
from tinylog_bench.topics import Topic, leaders, scratch_topic

_KILL_AT_S = 0.5


class KafkaProtocolSystem(System):
    addresses: list[str]

    @abstractmethod
    def kill(self, node: int) -> None: ...

    def topic(self, partitions: int) -> AbstractContextManager[Topic]:
        config = {"min.insync.replicas": "2"}
        return scratch_topic(",".join(self.addresses), partitions, NODES, config, TIMEOUT_S)

    def connect(self, topic: Topic) -> KafkaClient:
        return KafkaClient(topic)

    def write_gap_s(self, topic: Topic) -> float:
        """Return the longest wait of any record. That covers all the dead leader's partitions."""
        leader = self.addresses.index(leaders(topic)[0])

        def kill_leader(zero: float) -> None:
            sleep_until(zero + _KILL_AT_S)
            self.kill(leader)

        load = Load(100, duration_s=_KILL_AT_S + 1, rate=1000, timeout_s=TIMEOUT_S)
        outcome = write(topic, load, kill_leader)
        read_back(topic, load, outcome.sent)
        return outcome.latencies.summary().max_ms / 1000
