"""One run of `tinylog verify`: real nodes, a load, faults, and then the checker."""

import logging
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.checker import Verdict, check
from tinylog_raft.testing.clients import client_config
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.faults import Faults
from tinylog_raft.testing.history import Fault, History, HistoryWriter, Problem, Recovered
from tinylog_raft.testing.proxy import Proxy
from tinylog_raft.testing.replacements import Replacements
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.testing.workload import Workload

TOPIC = "verify"
PARTITIONS = 3
SEGMENT_BYTES = 1 << 20  # Segments are small, so that a run crosses their boundaries.
RECOVERY_TIMEOUT_S = 60.0
# The move rate scales with the run, as the logs do. Copying a log should take long enough to be
# interrupted.
MOVE_RATE_PER_S = 5000


@dataclass(frozen=True, slots=True)
class Plan:
    commit: str
    fsync: str
    nodes: int
    duration_s: float
    seed: int


def verify(plan: Plan, directory: Path, report: Callable[[str], None]) -> Verdict:
    """Run the plan and check it. The history, the logs and the nodes' data stay in `directory`."""
    history_path = directory / "history.jsonl"
    with ExitStack() as stack:
        history = stack.enter_context(HistoryWriter(history_path))
        logger = stack.enter_context(_file_logger(directory / "clients.log"))
        ports = stack.enter_context(reserve_ports(plan.nodes + 2))
        spare_listen, spare, *addresses = (f"{HOST}:{port}" for port in ports)
        settings = {"move_rate": str(round(max(plan.duration_s, 30) * MOVE_RATE_PER_S))}
        cluster = stack.enter_context(closing(Cluster(directory, plan.nodes, settings, addresses)))
        routes = {node.address: node.listen for node in cluster.nodes} | {spare: spare_listen}
        proxy = stack.enter_context(Proxy(routes))
        try:
            _set_up(plan, cluster)
            config = client_config(",".join(routes), logger)
            with Workload(TOPIC, PARTITIONS, config, history, plan.seed) as workload:
                run = _Run(cluster, proxy, workload, history, report)
                run.carry_out(plan, (spare_listen, spare))
        except (TinylogError, subprocess.TimeoutExpired) as error:
            history.add(Problem(str(error)))
        cluster.kill()
        for node in (*cluster.retired, *cluster.nodes):
            if "Traceback (most recent call last)" in node.log():
                history.add(Problem(f"{node.name} logged a traceback in {node.log_path}"))
    return check(History(history_path))


def _set_up(plan: Plan, cluster: Cluster) -> None:
    cluster.start()
    cluster.wait_healthy()
    cluster.create_topic(
        TOPIC,
        PARTITIONS,
        replicas=plan.nodes,
        commit=plan.commit,
        fsync=plan.fsync,
        segment_bytes=SEGMENT_BYTES,
    )


@dataclass(frozen=True, slots=True)
class _Run:
    """Injects faults until the plan's time is up, lets the cluster recover, and reads it all."""

    cluster: Cluster
    proxy: Proxy
    workload: Workload
    history: HistoryWriter
    report: Callable[[str], None]

    def carry_out(self, plan: Plan, spare: tuple[str, str]) -> None:
        self._settle()
        started = time.monotonic()

        def announce(fault: Fault) -> None:
            self.history.add(fault)
            self.report(
                f"{time.strftime('%H:%M:%S')} {time.monotonic() - started:5.0f}s "
                f"{self.workload.acknowledged:9,} acknowledged  {fault.kind}: {fault.detail}"
            )

        replacements = Replacements(self.cluster, spare, announce)
        faults = Faults(
            self.cluster,
            self.proxy,
            replacements,
            TOPIC,
            PARTITIONS,
            plan.fsync,
            self._settle,
            announce,
        )
        for strike in faults.schedule(plan.seed):
            self.cluster.check_no_node_exited()
            strike()
            if time.monotonic() - started >= plan.duration_s:
                break

        self.report("Waiting for the cluster to recover, then reading everything.")
        self._settle()
        self.workload.drain(RECOVERY_TIMEOUT_S)
        ends = wait_for(self._ends_when_in_sync, "every replica to be in sync", RECOVERY_TIMEOUT_S)
        self.workload.read_everything(ends, RECOVERY_TIMEOUT_S)
        self.cluster.check_no_node_exited()
        self.history.add(Recovered(ends))

    def _settle(self) -> None:
        self.cluster.wait_healthy(RECOVERY_TIMEOUT_S)
        self.workload.wait_for_progress(RECOVERY_TIMEOUT_S)
        wait_for(self._ends_when_in_sync, "every replica to be in sync", RECOVERY_TIMEOUT_S)

    def _ends_when_in_sync(self) -> list[int]:
        partitions = self.cluster.admin.describe_topic(TOPIC)["partitions"]
        for partition in partitions:
            in_sync = set(partition["isr"]) - set(partition["suspects"])
            if partition["high_watermark"] is None or in_sync != set(partition["replicas"]):
                raise UnavailableError(str(partition))
        return [partition["high_watermark"] for partition in partitions]


@contextmanager
def _file_logger(path: Path) -> Iterator[logging.Logger]:
    logger = logging.Logger("clients")
    with closing(logging.FileHandler(path)) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logger.addHandler(handler)
        yield logger
