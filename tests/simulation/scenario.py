"""A random run: a cluster, a list of faults, and then the demand that it recovers."""

import contextlib
import logging
import math
import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import msgspec
from hypothesis import HealthCheck, find, settings, strategies

from tests.simulation import lasting, transactions
from tests.simulation.checker import require
from tests.simulation.clients import (
    ConditionalProducer,
    Consumer,
    IdempotentProducer,
    LatestReader,
    PlainProducer,
)
from tests.simulation.cluster import Simulation
from tests.simulation.connection import DEFAULT_METADATA_AGE_S
from tests.simulation.consumer_clients import GroupConsumer, share_all
from tests.simulation.faults import FAULTS, MEMBERSHIP_FAULTS
from tests.simulation.group_clients import Member, OffsetReader, is_stable
from tests.simulation.group_requests import SESSION_S
from tinylog_raft.coordinators.runtime import CoordinatorRuntime
from tinylog_raft.core import isolation
from tinylog_raft.core.api import groups
from tinylog_raft.core.isolation import NO_CONTROLLER_S
from tinylog_raft.replication.context import NodeSettings
from tinylog_raft.replication.fetch_session import WINDOW_BYTES

logger = logging.getLogger(__name__)

FAULTS_BEGIN_WITHIN_S = 7.0
TRANSACTION_FAULTS_BEGIN_WITHIN_S = 4.5
RECOVERY_S = 25.0
LASTING_ONE_IN = 11
_GROUPS = "tinylog_raft.coordinators.groups"
# Replicas and nodes. Two replicas on three nodes keep a controller while one is down.
_SHAPES = [(1, 1), (1, 3), (2, 2), (2, 3), *[(3, 3)] * 5, (3, 4), (3, 5), (5, 5)]


@dataclass(frozen=True)
class Fault:
    at: float
    kind: str
    target: str | int  # "leader", "controller", "coordinator", "transactions", or a number
    lasts: float  # It is infinite for the one fault of a run in `lasting.py`.


@dataclass(frozen=True)
class Scenario:
    seed: int
    nodes: int
    topic: dict
    reply_bytes: int
    faults: tuple[Fault, ...]
    profile: NodeSettings | None = None
    has_group: bool = False
    has_transactions: bool = False

    @property
    def has_lasting_fault(self):
        return any(fault.lasts == math.inf for fault in self.faults)

    @classmethod
    def with_lasting_fault(cls, seed, kind, target, commit="isr", fsync="auto"):
        topic = {"commit": commit, "replicas": 3, "fsync": fsync}
        return cls(seed, 3, topic, 1 << 20, (Fault(0.0, kind, target, math.inf),), has_group=True)

    @classmethod
    def from_seed(cls, seed):
        rng = random.Random(seed)
        if seed % LASTING_ONE_IN == LASTING_ONE_IN - 1:
            kind = sorted(lasting.LASTING)[seed // LASTING_ONE_IN % len(lasting.LASTING)]
            target = rng.choice(["leader", "controller", "coordinator", rng.randrange(3)])
            commit, fsync = ("isr", "majority")[seed % 2], rng.choice(["auto", "always"])
            if seed % 3 != 1:
                return cls.with_lasting_fault(seed, kind, target, commit, fsync)
            target = rng.choice([target, "transactions"])
            plain = cls.with_lasting_fault(seed, kind, target, commit, fsync)
            topic = plain.topic | {"partitions": 2}
            return replace(plain, topic=topic, has_group=False, has_transactions=True)
        replicas, nodes = rng.choice(_SHAPES)
        topic = {
            "commit": ("isr", "majority")[seed % 2],
            "replicas": replicas,
            "partitions": rng.choice([1, 1, 1, 2]),
            "fsync": rng.choice(["auto", "auto", "always", "never"]),
            "replica_lag": rng.choice([300, 300, 1000, 2000]),
            "segment_bytes": rng.choice([2048, 8192, 1 << 20]),
        }
        if topic["commit"] == "isr" and rng.random() < 0.3:
            topic["min_isr"] = rng.randint(1, replicas)
        cleanup = rng.choice([None, None, "delete", "compact", "compact", "compact,delete"])
        if cleanup:
            topic |= {"cleanup": cleanup, "segment_age": 500, "tombstone_retention": 0}
            topic |= rng.choice([{"retention": 1500}, {"retention_bytes": 4096}])
        # Each run has only some kinds, so that those meet each other often.
        kinds = rng.sample(sorted(FAULTS.keys() - MEMBERSHIP_FAULTS), rng.randint(2, 8))
        profile = None
        if seed % 4 >= 2:
            kinds = kinds[:4] + rng.sample(sorted(MEMBERSHIP_FAULTS), rng.randint(2, 4))
            rate = rng.choice([20_000, 1 << 20])
            profile = NodeSettings(rebuild_after_s=rng.choice([2, 600]), move_rate=rate)
            if "min_isr" not in topic and rng.random() < 0.3:
                topic["replicas"] = None
        faults, at = [], 0.0
        while (at := at + rng.expovariate(rng.choice([1, 1, 10]))) < FAULTS_BEGIN_WITHIN_S:
            target = rng.choice(["leader", "leader", "controller", *rng.sample(range(5), 3)])
            lasts = rng.choice([0.02, 0.3, 1.0, 2.0, 4.0]) * (0.5 + rng.random())
            faults.append(Fault(round(at, 3), rng.choice(kinds), target, round(lasts, 3)))
        reply_bytes, has_group = rng.choice([1, 1500, 1 << 20]), seed % 3 == 2
        if has_group:
            faults = [replace(f, target="coordinator") if rng.random() < 0.4 else f for f in faults]
        if has_transactions := seed % 3 == 1:
            topic["partitions"] = 2
            roles = [None, None, None, "transactions", "transactions", "coordinator"]
            # Each second of such a run has more steps, so it is shorter.
            early = (f for f in faults if f.at < TRANSACTION_FAULTS_BEGIN_WITHIN_S)
            faults = [replace(f, target=rng.choice(roles) or f.target) for f in early]
        faults = tuple(faults)
        return cls(seed, nodes, topic, reply_bytes, faults, profile, has_group, has_transactions)


@contextlib.contextmanager
def _scaled_down(scenario):
    """Makes what takes minutes or megabytes happen within a run."""
    groups_topic = msgspec.structs.replace(
        groups.SETTINGS, partitions=1, segment_bytes=4096, tombstone_retention=0
    )
    if not scenario.has_lasting_fault:
        groups_topic = msgspec.structs.replace(groups_topic, replica_lag=1000)
    # Safety must not depend on a node noticing that it is cut off, so in some runs none does.
    is_unaware = scenario.seed % 5 < 2 and not scenario.has_lasting_fault
    window_bytes = 30_000 if scenario.seed % 13 < 4 else WINDOW_BYTES  # The first is 4 responses.
    patches = [
        patch("tinylog_raft.core.metadata_log.SNAPSHOT_EVERY", 8),
        patch("tinylog_raft.replication.syncer.CHECKPOINT_S", 2.0),
        patch("tinylog_raft.replication.repair.SCRUB_REST_S", 2.0),
        patch("tinylog_raft.replication.fetch_session.REPLY_BYTES", scenario.reply_bytes),
        patch("tinylog_raft.replication.fetch_session.WINDOW_BYTES", window_bytes),
        patch("tinylog_raft.replication.backlog.PARTITIONS_PER_STEP", 1),
        patch("tinylog_raft.replication.throttle.PIECE_BYTES", 2000),
        patch("tinylog_raft.core.reconciler.JOINT_PATIENCE_S", 1.0),
        patch("tinylog_raft.replication.cleaner.REVIEW_S", 0.2),
        patch("tinylog_raft.replication.cleaner.WORK_PER_TICK", 150),
        patch("tinylog_raft.storage.compaction.KEYS_MAX", 8),
        patch("tinylog_raft.storage.durability.UNSAVED_BYTES_MAX", 6000),
        patch("tinylog_raft.storage.index.INTERVAL_BYTES", 1024),
        patch("tinylog_raft.coordinators.loader.STEP_BYTES", 500),
        patch("tinylog_raft.coordinators.writer.BATCH_BYTES", 1 if scenario.seed % 5 < 2 else 1000),
        patch(f"{_GROUPS}.consumer_member.SESSION_S", SESSION_S),
        patch(f"{_GROUPS}.consumer_group.WORK_PER_REQUEST", 1 if scenario.seed % 7 < 3 else 1000),
        patch(f"{_GROUPS}.coordinator.WORK_PER_TICK", 40),
        patch.object(isolation, "NO_CONTROLLER_S", math.inf if is_unaware else NO_CONTROLLER_S),
        patch.object(groups, "SETTINGS", groups_topic),
    ]
    if scenario.has_transactions:
        patches.append(transactions.scaled_down(scenario, groups_topic))
    with contextlib.ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        yield


def _raise_the_bug(*_):
    """A real node logs a bug in a coordinator and loads it again, which would hide the bug."""
    raise sys.exception()


def run(scenario, on_begin=None):
    """Returns the finished simulation, or raises at the first broken invariant."""
    with (
        _scaled_down(scenario),
        patch.object(CoordinatorRuntime, "_reload_after_bug", _raise_the_bug),
    ):
        sim = Simulation(scenario.seed, scenario.nodes, scenario.profile, **scenario.topic)
        if scenario.seed % 7 < 3:  # Reads of all but the newest records then need the disk.
            for node in sim.nodes:
                node.disk.evict_pages(written_s=0.7, loaded_s=scenario.seed % 7 * 0.2)
        if on_begin:
            on_begin(sim)
        if scenario.has_lasting_fault:
            [fault] = scenario.faults
            sim.counts[f"lasting fault: {fault.kind.replace('_', ' ')}"] += 1
            choose_node, begin = partial(_target, sim, fault), partial(_steady_load, sim, scenario)
            load = lasting.run(sim, fault.kind, choose_node, begin, scenario.has_transactions)
        else:
            load = _run_faults(sim, scenario)
        sim.heal()
        _require_recovery(sim, load)
        for history in sim.checker.histories.values():
            sim.counts["records expired"] += history.log_start
            sim.counts["records compacted away"] += len(history.compacted)
        sim.counts["steps"] = sim.clock.steps
        sim.counts["controller elections"] = len(sim.checker.raft_leaders)
        return sim


@dataclass
class _Load:
    """The clients of a run. Those that are `served` have to succeed again after the faults."""

    served: list
    members: list
    others: Sequence = ()

    def calm_down(self):
        for member in self.members:
            member.is_erratic = False

    def finish(self, sim, wait_for):
        members = self.members
        is_settled = is_stable if members and isinstance(members[0], Member) else share_all
        wait_for(lambda: not members or is_settled(sim, members), "the group becomes stable")


def _steady_load(sim, scenario):
    if scenario.has_transactions:
        return transactions.SteadyLoad(sim)
    return _Load(*lasting.plain_clients(sim))


def _plain_load(sim, scenario, age_s):
    indexes = range(len(sim.partition_ids))
    kafka = [kind(sim, i, age_s) for i in indexes for kind in (IdempotentProducer, Consumer)]
    kinds = PlainProducer, LatestReader, ConditionalProducer
    others = [kind(sim, index) for index in indexes for kind in kinds]
    members = []
    if scenario.has_group:
        kind = Member if scenario.seed % 12 < 6 else GroupConsumer
        members = [kind(sim, name) for name in (None, None, "static")]
        kafka += [*members, OffsetReader(sim)]
    return _Load(kafka, members, others)


def _run_faults(sim, scenario):
    # Half of the runs have Kafka's default, with which only an error makes a client refresh.
    age_s = sim.rng.choice([DEFAULT_METADATA_AGE_S, 1.0])
    if scenario.has_transactions:
        load = transactions.ErraticLoad(sim, age_s)
    else:
        load = _plain_load(sim, scenario, age_s)
    for fault in scenario.faults:
        sim.clock.after(fault.at, _begin, sim, fault)
    sim.run(max((min(f.at + f.lasts, f.at + 3) for f in scenario.faults), default=0) + 0.2)
    return load


def _target(sim, fault):
    roles = {"leader": sim.leader, "controller": sim.controller, "coordinator": sim.coordinator}
    roles["transactions"] = sim.transaction_coordinator
    chosen = roles.get(fault.target)
    number = 0 if chosen else fault.target
    sim.stepping = node = (chosen and chosen()) or sim.nodes[number % len(sim.nodes)]
    logger.info("FAULT %s, for %s s", fault.kind, fault.lasts)
    return node


def _begin(sim, fault):
    sim.counts[f"fault: {fault.kind.replace('_', ' ')}"] += 1
    sim.clock.after(fault.lasts, FAULTS[fault.kind](sim, _target(sim, fault)))


def _require_recovery(sim, load):
    deadline = sim.clock.now + RECOVERY_S

    def indexes():
        return range(len(sim.partition_ids))

    def wait_for(condition, what):
        while not condition():
            require(sim.clock.now < deadline, "progress in bounded time", what, sim.partition())
            sim.run(0.25)
            sim.heal()  # A node that was stopping is down only now.
            sim.membership.attend()
            for index in indexes():
                # Only damage may ever need an operator.
                if sim.history(index).was_damaged and sim.leader(index):
                    sim.recover(index)

    load.calm_down()
    before = [client.successes for client in load.served]
    wait_for(
        lambda: all(c.successes > count + 1 for c, count in zip(load.served, before, strict=True)),
        "writes, reads and commits resume",
    )
    load.finish(sim, wait_for)
    for client in (*load.served, *load.others):
        client.is_running = False
    deadline += _longest_probation_s(sim)  # It delays a replica's return, and must delay no client.
    wait_for(sim.membership.is_at_rest, "members and moves come to rest")
    wait_for(lambda: sim.is_healthy() and sim.disks_are_sound(), "all replicas are whole again")
    wait_for(
        lambda: all(map(partial(_all_know_the_end, sim), indexes())), "followers hear of commits"
    )


def _longest_probation_s(sim):
    contexts = [node.core.context for node in sim.nodes if node.core]
    members = sim.checker.state.members.values()
    return max((c.probation.duration_s(member) for c in contexts for member in members), default=0)


def _all_know_the_end(sim, index):
    end = sim.history(index).end
    return all(sim.log(node, index).high_watermark == end for node in sim.replicas(index))


def failure_of(scenario):
    try:
        run(scenario)
    except Exception as error:
        return error
    return None


def shrink(scenario):
    """The same run with as few of its faults as still fail."""
    # Mostly true, so that Hypothesis soon tries the whole list; and shrinking toward false.
    keep = strategies.floats(0, 1).map(lambda chance: chance > 0)

    def with_only(kept):
        faults = zip(scenario.faults, kept, strict=True)
        return replace(scenario, faults=tuple(fault for fault, stays in faults if stays))

    known = {}

    def fails(candidate):
        if candidate.faults not in known:
            known[candidate.faults] = failure_of(candidate) is not None
        return known[candidate.faults]

    return find(
        strategies.tuples(*[keep] * len(scenario.faults)).map(with_only),
        fails,
        settings=settings(
            database=None, deadline=None, max_examples=500, suppress_health_check=list(HealthCheck)
        ),
        random=random.Random(0),
    )
