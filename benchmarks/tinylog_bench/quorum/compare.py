"""Runs every case of a plan in both commit modes."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tinylog_bench.environment import describe_environment
from tinylog_bench.load import TIMELINE_STEP_S
from tinylog_bench.network import Network
from tinylog_bench.quorum.plan import MODES, Case, Plan, cases
from tinylog_bench.quorum.results import QuorumResults, Trial
from tinylog_bench.quorum.trial import run_trial
from tinylog_bench.table import figure
from tinylog_bench.topics import BenchError
from tinylog_raft.errors import TinylogError
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.cluster import Cluster


def compare(plan: Plan, announce: Callable[[str], None]) -> QuorumResults:
    environment = describe_environment()
    wanted = list(cases(plan))
    total = len(wanted) * len(MODES) * plan.repeats
    trials: list[Trial] = []
    for nodes, proxied in dict.fromkeys((case.nodes, case.proxied) for case in wanted):
        announce(f"Starting {nodes} nodes" + (" behind a proxy" if proxied else ""))
        here = [case for case in wanted if (case.nodes, case.proxied) == (nodes, proxied)]
        with _cluster(nodes, proxied) as (cluster, network):
            for case, commit, repeat in _alternate(here, plan):
                try:
                    trials.append(run_trial(cluster, network, plan, case, commit, repeat))
                except TinylogError as error:
                    for line in cluster.logs(lines=15).splitlines():
                        announce(line)
                    raise BenchError(f"{case.label}, {commit}: {error}") from None
                p99_ms = figure(trials[-1].latency.p99_ms)
                announce(f"[{len(trials)}/{total}] {case.label}, {commit}: p99 {p99_ms} ms")
    trials.sort(key=lambda trial: wanted.index(trial.case))
    return QuorumResults(environment, plan, TIMELINE_STEP_S, trials)


def _alternate(here: list[Case], plan: Plan) -> Iterator[tuple[Case, str, int]]:
    """The modes take turns to go first, so that drift in the machine favours neither."""
    for repeat in range(plan.repeats):
        for number, case in enumerate(here):
            for commit in reversed(MODES) if (plan.seed + repeat + number) % 2 else MODES:
                yield case, commit, repeat


@contextmanager
def _cluster(nodes: int, proxied: bool) -> Iterator[tuple[Cluster, Network | None]]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tinylog-bench-")))
        if not proxied:
            yield stack.enter_context(Cluster(directory, nodes)), None
            return
        addresses = [f"{HOST}:{port}" for port in stack.enter_context(reserve_ports(nodes))]
        cluster = Cluster(directory, nodes, advertise=addresses)
        stack.callback(cluster.close)
        network = Network({node.address: node.listen for node in cluster.nodes})
        stack.callback(network.close)
        cluster.start()
        cluster.wait_healthy()
        yield cluster, network
