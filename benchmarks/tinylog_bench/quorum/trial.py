"""Runs one case in one commit mode, on a new topic."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from tinylog_bench.load import Load, sleep_until, write
from tinylog_bench.network import Conditions, Network
from tinylog_bench.quorum.plan import JITTER_MEAN_MS, Case, Plan, min_isr
from tinylog_bench.quorum.results import Trial
from tinylog_bench.read_back import read_back
from tinylog_bench.topics import BenchError, Topic, new_name
from tinylog_bench.usage import CpuMeter, total_bytes
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.node import Node

_LAG_SAMPLE_S = 0.05
_WRITE_TIMEOUT_S = 30.0


def run_trial(
    cluster: Cluster, network: Network | None, plan: Plan, case: Case, commit: str, repeat: int
) -> Trial:
    config: dict[str, str | int] = {"commit": commit, "fsync": case.fsync}
    config["replica_lag"] = f"{round(plan.replica_lag_s * 1000)}ms"
    if commit == "isr":
        config["min_isr"] = min_isr(plan, case)
    with _topic_led_apart_from_controller(cluster, case.replicas(commit), config) as topic:
        script = _Script(cluster, topic, plan, case)
        load = Load(
            plan.record_bytes,
            duration_s=script.duration_s,
            rate=plan.rate,
            warm_up_s=min(0.5, plan.duration_s / 6),
            timeout_s=_WRITE_TIMEOUT_S + script.duration_s,
            eager_retries=case.scenario == "leader-killed",
        )
        conditions = Conditions(
            slow_node=script.follower.address,
            delay_s=case.delay_ms / 1000,
            jitter_mean_s=JITTER_MEAN_MS / 1000 if case.scenario == "jitter" else 0.0,
            seed=plan.seed + repeat,
        )
        sent_before = network.set(conditions) if network else 0
        outcome = write(topic, load, script.play)
        sent_bytes = network.set(Conditions()) - sent_before if network else None
        read_back(topic, load, outcome.sent)
        cluster.wait_healthy()
        stored_bytes = sum(script.log_bytes())
    value_bytes = outcome.sent * plan.record_bytes
    steps = range(max(outcome.timeline) + 1)
    return Trial(
        case=case,
        commit=commit,
        repeat=repeat,
        replicas=case.replicas(commit),
        min_isr=min_isr(plan, case) if commit == "isr" else None,
        records=len(outcome.latencies),
        records_per_s=len(outcome.latencies) / max(outcome.elapsed_s, script.duration_s),
        latency=outcome.latencies.summary(),
        longest_stall_ms=outcome.longest_stall_s * 1000,
        follower_lag_bytes=script.lag_bytes,
        server_cores=script.server_cpu_s / script.duration_s,
        client_cores=outcome.client_cpu_s / (outcome.elapsed_s + load.warm_up_s),
        stored_per_byte=stored_bytes / value_bytes,
        sent_per_byte=None if sent_bytes is None else sent_bytes / value_bytes,
        fault_start_s=script.fault_start_s,
        fault_end_s=script.fault_end_s,
        histogram=outcome.latencies.encode(),
        timeline_ms=[
            round(outcome.timeline[step] * 1000, 3) if step in outcome.timeline else None
            for step in steps
        ],
    )


@contextmanager
def _topic_led_apart_from_controller(
    cluster: Cluster, replicas: int, config: dict[str, str | int]
) -> Iterator[Topic]:
    """Yield a new topic whose leader is not the controller.

    Otherwise chance would decide which mode also pays for a Raft election.
    """
    names: list[str] = []
    # Leaders are spread evenly, so each topic that is kept pushes the next one elsewhere.
    while not names or cluster.leader(names[-1]) is cluster.controller():
        if len(names) == len(cluster.nodes):
            raise BenchError("the controller leads every new topic")
        names.append(new_name())
        cluster.create_topic(names[-1], 1, replicas, **config)
    cluster.wait_healthy()
    yield Topic(cluster.brokers, names[-1], 1)
    for name in names:  # This is skipped after a failure, when the whole cluster is deleted.
        cluster.admin.delete_topic(name)


class _Script:
    """Injects the case's fault while the load runs, and watches the nodes from outside."""

    def __init__(self, cluster: Cluster, topic: Topic, plan: Plan, case: Case) -> None:
        self._cluster = cluster
        self._topic = topic
        self._case = case
        self._leader = cluster.leader(topic.name)
        followers = cluster.followers(topic.name)
        controller = cluster.controller()
        self.follower = min(followers, key=lambda node: node is controller)
        self._replicas: list[Node] = [self._leader, *followers]
        self.lag_bytes = 0
        self.server_cpu_s = 0.0
        self.fault_start_s: float | None = None
        self.fault_end_s: float | None = None
        self._lead_in_s = plan.duration_s / 3
        self._pause_s = plan.replica_lag_s + plan.duration_s / 3
        self.duration_s = {
            "paused-follower": self._lead_in_s + self._pause_s + plan.duration_s / 2,
            "leader-killed": self._lead_in_s + plan.duration_s,
        }.get(case.scenario, plan.duration_s)

    def play(self, zero: float) -> None:
        sleep_until(zero)
        cpu = CpuMeter(node.pid for node in self._cluster.nodes)
        if self._case.scenario == "paused-follower":
            self._watch_until(zero + self._lead_in_s)
            self.fault_start_s = perf_counter() - zero
            self.follower.pause()
            self._watch_until(zero + self._lead_in_s + self._pause_s)
            self.fault_end_s = perf_counter() - zero
            self.follower.resume()
        elif self._case.scenario == "leader-killed":
            self._watch_until(zero + self._lead_in_s)
            cpu.read()
            self.fault_start_s = perf_counter() - zero
            self._leader.kill()
        self._watch_until(zero + self.duration_s)
        self.server_cpu_s = sum(cpu.read())
        # Restart the killed node only now, because a starting node takes a whole core.
        self._cluster.start()

    def log_bytes(self) -> list[int]:
        running = [node for node in self._replicas if node.running]
        return [total_bytes(node.segments(self._topic.name)) for node in running]

    def _watch_until(self, moment: float) -> None:
        while (now := perf_counter()) < moment:
            sizes = self.log_bytes()
            self.lag_bytes = max(self.lag_bytes, max(sizes) - min(sizes))
            sleep_until(min(now + _LAG_SAMPLE_S, moment))
