"""Measures whether many consumer groups stay stable, and whether commits slow a failover."""

import itertools
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
from confluent_kafka import Consumer, Producer

from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import Coordinators
from tinylog_raft.errors import TinylogError
from tinylog_raft.protocol.groups import TOPIC, Caller, TopicPartition
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for

MEMBERS = 3
OFFSETS_PER_REQUEST = 10
COMMITTERS = 40
TIMEOUT_S = 60.0


class Plan(msgspec.Struct, frozen=True):
    groups: int = 100
    hold_s: float = 30.0
    commits: tuple[int, ...] = (10_000, 1_000_000)  # One commit is one offset of one partition.
    kills: int = 3


FULL = Plan()
QUICK = Plan(groups=5, hold_s=2.0, commits=(400, 4000), kills=1)


class Stability(msgspec.Struct, frozen=True):
    groups: int
    members: int
    forming_s: float
    hold_s: float
    rebalances: int  # This counts the rebalances that any member saw while the groups were held.
    records: int  # Each group has committed all of these records.


class Kill(msgspec.Struct, frozen=True):
    seconds: float
    was_controller: bool  # If so, the failover includes a Raft election.


class Failovers(msgspec.Struct, frozen=True):
    commits: int
    commits_per_s: float
    log_bytes: int
    kills: list[Kill]


class GroupsResults(msgspec.Struct, frozen=True):
    stability: Stability
    failovers: list[Failovers]


def measure_groups(
    directory: Path, plan: Plan = FULL, progress: Callable[[str], object] = lambda _: None
) -> GroupsResults:
    progress(f"holding {plan.groups} groups of {MEMBERS}")
    with Cluster(directory / "stability") as cluster:
        stability = _stability(cluster, plan)
    with Cluster(directory / "failover") as cluster:
        committers = _Committers(cluster)
        failovers = []
        for commits in plan.commits:
            progress(f"failing over after {commits:,} commits")
            rate = committers.commit_until(commits)
            size = committers.log_bytes()
            kills = [committers.fail_over() for _ in range(plan.kills)]
            failovers.append(Failovers(commits, round(rate), size, kills))
    return GroupsResults(stability, failovers)


def _stability(cluster: Cluster, plan: Plan) -> Stability:
    # A consumer opens about twenty descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536) if most > 0 else 10_240, most))
    cluster.create_topic("shared", partitions=MEMBERS)
    coordinators = Coordinators(cluster.addresses, TIMEOUT_S, create=True)
    names = [f"group-{number}" for number in range(plan.groups)]
    revocations: list[object] = []
    consumers: list[Consumer] = []

    def poll() -> None:
        for consumer in consumers:
            consumer.consume(100, 0)

    def have_formed() -> bool:
        poll()
        return all(len(consumer.assignment()) == 1 for consumer in consumers)

    def have_caught_up() -> bool:
        poll()
        offsets = (coordinators.get(name, group_requests.offsets(name)) for name in names)
        return all(sum(each.values()) == records for each in offsets)

    try:
        began = time.monotonic()
        for name in names * MEMBERS:
            settings = {"auto.offset.reset": "earliest", "auto.commit.interval.ms": 1000}
            consumer = Consumer(
                {"bootstrap.servers": cluster.brokers, "group.id": name, **settings}
            )
            consumers.append(consumer)
            consumer.subscribe(["shared"], on_revoke=lambda _, lost: revocations.append(lost))
        wait_for(have_formed, "the groups to form", TIMEOUT_S)
        formed = time.monotonic()
        revocations.clear()
        producer = Producer({"bootstrap.servers": cluster.brokers, "enable.idempotence": True})
        records = 0
        while time.monotonic() < formed + plan.hold_s:
            producer.produce("shared", b"x" * 100, partition=records % MEMBERS)
            records += 1
            poll()
            time.sleep(0.2)
        producer.flush(TIMEOUT_S)
        wait_for(have_caught_up, "every group to commit every record", TIMEOUT_S)
        forming_s = round(formed - began, 1)
        return Stability(
            plan.groups, len(consumers), forming_s, plan.hold_s, len(revocations), records
        )
    finally:
        with ThreadPoolExecutor(32) as threads:
            list(threads.map(Consumer.close, consumers))


class _Committers:
    """Commits offsets for groups that share one coordinator, and then kills that coordinator.

    This is the worst case for the next coordinator, which has to load all of them.
    """

    def __init__(self, cluster: Cluster) -> None:
        cluster.create_topic("wide", partitions=OFFSETS_PER_REQUEST)
        self._cluster = cluster
        self._coordinators = Coordinators(cluster.addresses, TIMEOUT_S, create=True)
        count = self._coordinators.partition_count
        candidates = (f"committer-{number}" for number in itertools.count())
        together = (name for name in candidates if partition_for_key(name.encode(), count) == 0)
        self._names = list(itertools.islice(together, COMMITTERS))
        self._offset = 0

    def commit_until(self, commits: int) -> float:
        """Commit until the total reaches `commits`, and return the offsets committed per second."""
        per_round = COMMITTERS * OFFSETS_PER_REQUEST
        rounds = range(self._offset + 1, commits // per_round + 1)
        address = self._settled_coordinator().address

        def commit(name: str) -> None:
            for offset in rounds:
                offsets = dict.fromkeys(range(OFFSETS_PER_REQUEST), offset)
                request = group_requests.commit(name, Caller(), "wide", offsets)
                # Send straight to the node, because `Coordinators.get` starts a thread for each
                # request.
                error, _ = request.read(
                    self._coordinators.connections.call(address, request.message)
                )
                if error:
                    self._coordinators.get(name, request)

        began = time.monotonic()
        with ThreadPoolExecutor(COMMITTERS) as threads:
            list(threads.map(commit, self._names))
        self._offset = rounds[-1]
        return len(rounds) * per_round / (time.monotonic() - began)

    def log_bytes(self) -> int:
        total = 0
        for segment in self._cluster.leader(TOPIC).segments(TOPIC):
            with suppress(FileNotFoundError):  # Compaction has just removed it.
                total += segment.stat().st_size
        return total

    def _settled_coordinator(self) -> Node:
        def is_back_with_its_first_choice() -> bool:
            partition = self._cluster.partition(TOPIC)
            return bool(partition["leader"] == partition["replicas"][0])

        wait_for(is_back_with_its_first_choice, "leaderships to settle", TIMEOUT_S)
        return self._cluster.leader(TOPIC)

    def fail_over(self) -> Kill:
        cluster, name = self._cluster, self._names[-1]
        victim = self._settled_coordinator()
        was_controller = victim is cluster.controller()
        began = time.monotonic()
        victim.kill()
        found = self._coordinators.get(name, group_requests.offsets(name))
        seconds = time.monotonic() - began
        if found != {TopicPartition("wide", p): self._offset for p in range(OFFSETS_PER_REQUEST)}:
            raise TinylogError(f"{name} committed offset {self._offset}, and now has {found}")
        victim.start()
        cluster.wait_healthy()
        return Kill(round(seconds, 3), was_controller)
