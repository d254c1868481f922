"""The node's metrics, read off its state when Prometheus asks."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from tinylog_raft.broker import status
from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.groups import Groups
from tinylog_raft.broker.metrics import BOUNDS_S, Durations, Metrics
from tinylog_raft.core.core import Core
from tinylog_raft.protocol.groups import RefusedError, group_lag
from tinylog_raft.storage import isolation

_GROUPS_WAIT_S = 2.0

Labels = dict[str, str]
Values = float | Iterable[tuple[Labels, float]]


class Family(NamedTuple):
    name: str
    kind: Literal["gauge", "counter", "histogram"]
    help: str
    samples: list[tuple[str, Labels, float]]  # Each begins with a suffix to the name.


def readiness(is_ready: bool) -> Family:
    return _gauge("ready", "1 once the node has joined its cluster, until it stops.", is_ready)


async def collect(broker: Broker, admin: ClusterAdmin, groups: Groups) -> list[Family]:
    lags: list[tuple[Labels, float]] = []
    # Groups that are between coordinators must not cost the scrape its other metrics.
    with contextlib.suppress(RefusedError, TimeoutError):
        async with asyncio.timeout(_GROUPS_WAIT_S):
            lags = await _group_lags(broker.core, admin, groups)
    return [
        *_traffic(broker.metrics),
        *_cluster(broker.core),
        *_leaders(broker.core),
        *_transactions(broker.core),
        *_disk(broker.core),
        _gauge("group_lag_records", "Committed records past the group's offset.", lags),
    ]


def _traffic(metrics: Metrics) -> Iterator[Family]:
    both = [({"protocol": "kafka"}, metrics.kafka), ({"protocol": "http"}, metrics.http)]
    for name, text in (
        ("appends", "Kafka batches and HTTP requests that asked to append."),
        ("failed_appends", "Appends that were answered with an error."),
        ("received_bytes", "Bytes that clients asked to append."),
        ("sent_bytes", "Bytes that clients read."),
    ):
        yield _counter(name, text, [(labels, getattr(of, name)) for labels, of in both])
    commits = [(labels, traffic.commits) for labels, traffic in both]
    yield _histogram("commit_seconds", "From an append's arrival to its commit; sampled.", commits)
    delays: list[tuple[Labels, Durations]] = [({}, metrics.loop_delays)]
    yield _histogram("event_loop_delay_seconds", "How late a timer fires.", delays)


def _cluster(core: Core) -> Iterator[Family]:
    raft, state, own = core.metadata_log.raft, core.state, core.events.own
    identity = {"cluster_id": state.cluster_id, "node": str(core.context.me)}
    yield _gauge("node_info", "Always 1; its labels name the node.", [(identity, 1)])
    members = [
        ({"member": str(node)}, status.shown_state(core, member) == "up")
        for node, member in state.members.items()
    ]
    yield _gauge("member_up", "1 if the member is up, as this node sees it.", members)
    is_unsteady = core.context.liveness.is_unsteady(core.metadata_log.member, core.context.now)
    yield _gauge("node_unsteady", "1 while this node's heartbeats keep arriving late.", is_unsteady)
    yield _gauge("raft_has_leader", "1 if there is a controller.", raft.leader is not None)
    yield _gauge("raft_is_leader", "1 on the controller.", raft.is_leader)
    yield _gauge("raft_term", "Rises at each election of a controller.", raft.term)
    yield _gauge("raft_applied_index", "The last entry applied.", core.metadata_log.applied_index)
    yield _gauge("raft_voters", "Members that vote.", len(raft.voters))
    partitions = state.partitions.values()
    yield _gauge("partitions", "Partitions in the cluster.", len(partitions))
    leaderless = len(core.context.machine.leaderless)
    yield _gauge("leaderless_partitions", "Partitions in the cluster with no leader.", leaderless)
    forced = sum(partition.is_led_by_force for partition in partitions)
    yield _gauge("unclean_partitions", "Partitions whose leader may lack records.", forced)
    won = [({"kind": "clean"}, own["elected"]), ({"kind": "unclean"}, own["forced"])]
    yield _counter("elections", "Partitions that this node took over.", won)
    changes = [({"change": "shrink"}, own["left"]), ({"change": "expand"}, own["joined"])]
    yield _counter("isr_changes", "Replicas that left or joined an ISR led here.", changes)


def _leaders(core: Core) -> Iterator[Family]:
    leaders = core.replicas.leaders.values() if core.replicas else ()
    led = [(_place(x.partition.topic, x.partition.index), x) for x in leaders]
    for name, text, values in (
        ("log_start", "The first offset.", [(at, x.log_start) for at, x in led]),
        ("log_end", "The next offset.", [(at, x.log.end.offset) for at, x in led]),
        (
            "high_watermark",
            "The offset after the last committed record.",
            [(at, x.log.high_watermark.offset) for at, x in led if x.knows_its_end],
        ),
        (
            "last_stable_offset",
            "Where read_committed readers stop, in a partition that has had a transaction.",
            [
                (at, isolation.stable_end(x.log, x.log_start, x.log.high_watermark.offset))
                for at, x in led
                if x.knows_its_end and x.log.producers.transactions.is_used
            ],
        ),
        ("epoch", "Rises at each change of leader.", [(at, x.epoch) for at, x in led]),
        ("replicas", "Replicas assigned.", [(at, len(x.partition.replicas)) for at, x in led]),
        ("isr", "Replicas in sync.", [(at, len(x.partition.isr)) for at, x in led]),
        ("min_isr", "The fewest that can commit.", [(at, x.partition.min_isr) for at, x in led]),
    ):
        yield _gauge(f"partition_{name}", text, values)
    lags = [
        (at | {"replica": str(node)}, leader.log.end.offset - max(match.offset, leader.log_start))
        for at, leader in led
        for node, match in leader.matches.items()
        if node != core.context.me
    ]
    yield _gauge("replica_lag_records", "Records that a follower is not known to hold.", lags)


def _transactions(core: Core) -> Iterator[Family]:
    transactions, partitions = core.transactions, core.state.partitions
    machines = [runtime.loaded for runtime in transactions.topic.running() if runtime.loaded]
    ids = sum(machine.id_count for machine in machines)
    yield _gauge("transactional_ids", "Transactional ids that this node coordinates.", ids)
    unfinished = sum(machine.unfinished_count for machine in machines)
    yield _gauge("open_transactions", "Those with a transaction that lacks a marker.", unfinished)
    ended = [
        ({"outcome": name}, transactions.ended[name == "commit"]) for name in ("commit", "abort")
    ]
    yield _counter("transactions", "Transactions whose markers this node has sent.", ended)
    lost = transactions.coordinator_calls.lost
    yield _counter("lost_transactions", "Transactions aborted here after a lost marker.", lost)
    ages = [
        (_place(partition.topic, partition.index), age_s)
        for key, age_s in transactions.writes.open_for_s.items()
        if (partition := partitions.get(key))
    ]
    yield _gauge("partition_transaction_age_seconds", "Of the oldest open transaction.", ages)


def _disk(core: Core) -> Iterator[Family]:
    logs = core.replicas.store.logs if core.replicas else {}
    sizes: dict[str, int] = {}
    for key, log in logs.items():
        if partition := core.state.partitions.get(key):
            size = sum(segment.size for segment in log.segments)
            sizes[partition.topic] = sizes.get(partition.topic, 0) + size
    by_topic = [({"topic": topic}, size) for topic, size in sizes.items()]
    yield _gauge("topic_size_bytes", "The topic's segments on this node.", by_topic)
    damaged = sum(log.damaged for log in logs.values())
    yield _gauge("damaged_replicas", "Replicas here with bytes that fail their checksum.", damaged)
    waited_s = core.context.syncs.longest_s(core.context.now)
    yield _gauge("disk_sync_wait_seconds", "The age of the oldest sync that is awaited.", waited_s)
    is_slow = core.context.liveness.disk(core.metadata_log.member, core.context.now).is_slow
    yield _gauge("disk_slow", "1 while the disk is far slower than the other nodes'.", is_slow)
    failed = len(core.replicas.store.failed) if core.replicas else 0
    yield _gauge("failed_replicas", "Replicas here that a disk error has stopped.", failed)
    if logs:
        try:
            usage = shutil.disk_usage(os.path.dirname(next(iter(logs.values())).directory))
        except OSError:
            return  # A failing disk is when the other metrics matter most.
        yield _gauge(
            "disk_free_bytes", "Free space on the data directory's file system.", usage.free
        )
        yield _gauge("disk_size_bytes", "Size of the data directory's file system.", usage.total)


async def _group_lags(
    core: Core, admin: ClusterAdmin, groups: Groups
) -> list[tuple[Labels, float]]:
    """Of the groups that this node coordinates, so that no two nodes report the same one."""
    found = await groups.progress_here() if core.replicas else []
    offsets = [(group.name, *each) for group in found for each in group.offsets.items()]
    if not offsets:
        return []
    answers = await admin.inspect({offset.partition_id for _, _, offset in offsets})
    leading = {
        report.partition_id: report
        for node, answer in answers.items()
        for report in answer.replicas
        if (partition := core.state.partitions.get(report.partition_id))
        and (partition.leader, partition.epoch) == (node, report.high_watermark.epoch)
    }
    return [
        (
            {"group": group, **_place(*place)},
            group_lag(offset.offset, report.log_start, report.high_watermark.offset),
        )
        for group, place, offset in offsets
        if (report := leading.get(offset.partition_id))
    ]


def _place(topic: str, partition: int) -> Labels:
    return {"topic": topic, "partition": str(partition)}


def _gauge(name: str, text: str, values: Values) -> Family:
    return Family(name, "gauge", text, _samples("", values))


def _counter(name: str, text: str, values: Values) -> Family:
    return Family(name, "counter", text, _samples("_total", values))


def _samples(suffix: str, values: Values) -> list[tuple[str, Labels, float]]:
    labelled = values if isinstance(values, Iterable) else [({}, values)]
    return [(suffix, labels, value) for labels, value in labelled]


def _histogram(name: str, text: str, series: list[tuple[Labels, Durations]]) -> Family:
    samples: list[tuple[str, Labels, float]] = []
    for labels, durations in series:
        for bound, count in zip([*BOUNDS_S, "+Inf"], accumulate(durations.counts), strict=True):
            samples.append(("_bucket", labels | {"le": str(bound)}, count))
        samples.append(("_count", labels, sum(durations.counts)))
        samples.append(("_sum", labels, durations.total_s))
    return Family(name, "histogram", text, samples)
