"""Gives one leader one fault, and times the writes of three clients."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from time import perf_counter, sleep, time_ns
from typing import NamedTuple

from tinylog_bench.load import sleep_until
from tinylog_bench.peers.kafka_protocol import KafkaProtocolSystem
from tinylog_bench.peers.kafka_wire import Connection
from tinylog_bench.peers.system import NODES
from tinylog_bench.steady import OVER, SteadyProducer
from tinylog_bench.topics import BenchError, Topic, leaders
from tinylog_raft.errors import UnavailableError
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.testing.waiting import wait_for

FAULTS: dict[str, Callable[[KafkaProtocolSystem, int], None]] = {
    "killed": lambda system, node: system.kill(node),
    "silent": lambda system, node: system.pause(node),
    "cut": lambda system, node: system.cut_from_peers(node),
}
SHORT_TIMEOUT_S = 2
_RATE = 100.0
_HEALTHY_S = 2.0
_AFTERWARDS_S = 1.0
_PROBE_PAUSE_S = 0.02
_TOPICS_MAX = 30


class Gaps(NamedTuple):
    default_s: float
    short_timeout_s: float
    new_leader_s: float


def run_trial(system: KafkaProtocolSystem, fault: str, bound_s: float) -> Gaps:
    """Return the gaps, once every acknowledged record has been read from the other two nodes."""
    with ExitStack() as topics:
        topic, leader = _topic_and_leader(system, topics)
        survivors = [system.addresses[node] for node in range(NODES) if node != leader]
        short_timeout = {"socket.timeout.ms": SHORT_TIMEOUT_S * 1000}
        with (
            SteadyProducer(topic, _RATE) as default,
            SteadyProducer(topic, _RATE, short_timeout) as short,
        ):
            sleep_until(perf_counter() + _HEALTHY_S)
            failed = perf_counter()
            FAULTS[fault](system, leader)
            new_leader_s = _first_write(survivors, topic, failed + bound_s) - failed
            until = perf_counter() + _AFTERWARDS_S
            gaps = Gaps(
                default.longest_wait_s(failed, until, bound_s),
                short.longest_wait_s(failed, until, bound_s),
                new_leader_s,
            )
        if fault != "killed":
            system.kill(leader)
        default.read_back()
        short.read_back()
    return gaps


def _topic_and_leader(system: KafkaProtocolSystem, topics: ExitStack) -> tuple[Topic, int]:
    """Create topics until one has a leader that is not the controller, and return both."""
    for _ in range(_TOPICS_MAX):
        topic = topics.enter_context(system.topic(1))
        [address] = wait_for(partial(leaders, topic), "a leader")
        leader = system.addresses.index(address)
        if leader != system.controller():
            return topic, leader
    raise BenchError(f"the controller leads each of {_TOPICS_MAX} topics")


def _first_write(addresses: Sequence[str], topic: Topic, deadline: float) -> float:
    """Offer an empty record to these nodes in turn, and return the time at which one took it."""
    batch = encode_batch([Record(0, time_ns() // 10**6, None, b"", [])])
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(Connection(a, topic.name))) for a in addresses]
        while perf_counter() < deadline:
            for connection in connections:
                with suppress(UnavailableError):
                    connection.send_batches({0: batch})
                    connection.await_acknowledgement()
                    return perf_counter()
            sleep(_PROBE_PAUSE_S)
    return OVER
