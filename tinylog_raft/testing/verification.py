"""One run of `tinylog verify`: real nodes, a load, faults, and then the checker."""

import logging
import random
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tinylog_raft.errors import TinylogError, UnavailableError
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.checker import check
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.gaps import GapMeter
from tinylog_raft.testing.history import Fault, Gap, History, HistoryWriter, Problem, Recovered
from tinylog_raft.testing.injection import HOLD_MAX_S, Hold, Injection
from tinylog_raft.testing.proxy import Proxy
from tinylog_raft.testing.replacements import Replacements
from tinylog_raft.testing.schedule import Kind, Turn, schedule, schedule_for_transactions
from tinylog_raft.testing.transactional_workload import TransactionalWorkload
from tinylog_raft.testing.verdict import Verdict
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.testing.worker import OUTPUT
from tinylog_raft.testing.workload import Workload

TOPIC = "verify"
PARTITIONS = 3
SEGMENT_BYTES = 1 << 20  # Segments are small, so that a run crosses their boundaries.
RETENTION = "7d"  # This is longer than any run, and shorter than a step of the date.
RECOVERY_TIMEOUT_S = 60.0
# librdkafka's default is 60 s, which is too long to wait for after each silent node.
SOCKET_TIMEOUT_MS = 5000
# The move rate scales with the run, as the logs do. Copying a log should take long enough to be
# interrupted.
MOVE_RATE_PER_S = 5000

_NO_SERVICE = "may include an outage, and the clients' reconnect.backoff.max.ms"
_SILENT = f"clients wait for socket.timeout.ms: {SOCKET_TIMEOUT_MS} here, 60000 by default"
_RAN_OUT = f"clients were still waiting when the fault was undone after {HOLD_MAX_S:g}s"
_MENDED = "an earlier flipped bit was mended meanwhile"
_UNFOUND = "the flipped bit had not been found yet"


@dataclass(frozen=True, slots=True)
class Plan:
    commit: str
    fsync: str
    nodes: int
    duration_s: float
    seed: int
    workload: str = "records"


def verify(
    plan: Plan, directory: Path, report: Callable[[str], None], turns: Iterable[Turn] | None = None
) -> Verdict:
    """Run the plan and check it. The history, the logs and the nodes' data stay in `directory`.

    The faults are `turns`, or else those that the plan's seed selects.
    """
    history_path = directory / "history.jsonl"
    with ExitStack() as stack:
        history = stack.enter_context(HistoryWriter(history_path))
        logger = stack.enter_context(_file_logger(directory / "clients.log"))
        ports = stack.enter_context(reserve_ports(plan.nodes + 2))
        spare_listen, spare, *addresses = (f"{HOST}:{port}" for port in ports)
        settings = {"move_rate": str(round(max(plan.duration_s, 30) * MOVE_RATE_PER_S))}
        cluster = Cluster(directory, plan.nodes, settings, addresses, with_launcher=True)
        stack.callback(cluster.close)
        routes = {node.address: node.listen for node in cluster.nodes} | {spare: spare_listen}
        proxy = stack.enter_context(Proxy(routes))
        try:
            _set_up(plan, cluster)
            config = {"bootstrap.servers": ",".join(routes), "logger": logger}
            common = TOPIC, PARTITIONS, config, history, plan.seed
            if plan.workload == "transactions":
                workload: Workload
                workload = transactional = TransactionalWorkload(*common, cluster, directory)
                checkpoint = Kind(transactional.checkpoint)
                planned = schedule_for_transactions(plan.nodes, plan.fsync, plan.seed, checkpoint)
            else:
                workload, planned = Workload(*common), schedule(plan.nodes, plan.fsync, plan.seed)
            with workload:
                run = _Run(cluster, proxy, workload, config, history, report)
                run.carry_out(turns or planned, plan.duration_s, (spare_listen, spare))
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
    for topic in (TOPIC, OUTPUT) if plan.workload == "transactions" else (TOPIC,):
        cluster.create_topic(
            topic,
            PARTITIONS,
            replicas=plan.nodes,
            commit=plan.commit,
            fsync=plan.fsync,
            segment_bytes=SEGMENT_BYTES,
            retention=RETENTION,
        )


@dataclass(slots=True)
class _Run:
    """Injects faults until the plan's time is up, lets the cluster recover, and reads it all."""

    cluster: Cluster
    proxy: Proxy
    workload: Workload
    client_config: dict[str, Any]
    history: HistoryWriter
    report: Callable[[str], None]
    started: float = 0.0
    last_fault: Fault | None = None

    def carry_out(self, turns: Iterable[Turn], duration_s: float, spare: tuple[str, str]) -> None:
        self._settle()
        self.started = time.monotonic()
        self.workload.begin_faults(self._announce)
        common = Injection(
            self.cluster,
            self.proxy,
            Replacements(self.cluster, spare, self._announce),
            TOPIC,
            range(PARTITIONS),
            flips=[],
            settle=self._settle,
            announce=self._announce,
            rng=random.Random(),
        )
        for turn in turns:
            self.cluster.check_no_node_exited()
            injection = replace(common, rng=random.Random(turn.seed))
            if turn.is_measured:
                self._measure(turn.kind, injection)
            else:
                turn.kind.inject(injection)
            if time.monotonic() - self.started >= duration_s:
                break
            if turn.then_settle:
                self._settle()

        self.report("Waiting for the cluster to recover, then reading everything.")
        self._settle()
        self.workload.drain(RECOVERY_TIMEOUT_S)
        ends = wait_for(self._ends_when_in_sync, "every replica to be in sync", RECOVERY_TIMEOUT_S)
        self.workload.read_everything(ends, RECOVERY_TIMEOUT_S)
        self.cluster.check_no_node_exited()
        self.history.add(Recovered(ends))

    def _measure(self, kind: Kind, injection: Injection) -> None:
        """Inject one fault between two settled states, so that any wait is due to that fault."""
        # Fewer than three nodes cannot do without one of them.
        can_serve = not kind.stops_service and len(self.cluster.nodes) >= 3
        config = self.client_config | {"bootstrap.servers": self.cluster.brokers}
        notes = [] if can_serve else [_NO_SERVICE]
        if can_serve and kind.is_silent:
            config["socket.timeout.ms"] = SOCKET_TIMEOUT_MS
            notes.append(_SILENT)
        with GapMeter(TOPIC, self._settle_fully(), config, self.history) as meter:
            meter.begin(RECOVERY_TIMEOUT_S)
            hold = Hold(kind.hold_s, meter.served_until) if can_serve else None
            unfound = [flip for _, _, flip in injection.flips if not flip.is_mended()]
            self.last_fault = None
            kind.inject(replace(injection, is_measured=True, long_hold=hold))
            self._settle_fully()
            meter.catch_up(RECOVERY_TIMEOUT_S)
        if hold and hold.ran_out:
            notes.append(_RAN_OUT)
        if any(flip.is_mended() for flip in unfound):
            notes.append(_MENDED)
        if any(flip not in unfound and not flip.is_mended() for _, _, flip in injection.flips):
            notes.append(_UNFOUND)
        if fault := self.last_fault:  # A flipped bit is skipped if no replica is open to damage.
            write_s, read_s = round(meter.writes.longest_s, 3), round(meter.reads.longest_s, 3)
            self.history.add(Gap(fault.kind, write_s, read_s, notes))
            self._report(f"{fault.kind}: write gap {write_s:.1f}s, read gap {read_s:.1f}s")

    def _announce(self, fault: Fault) -> None:
        self.history.add(fault)
        self.last_fault = fault
        self._report(f"{fault.kind}: {fault.detail}")

    def _report(self, text: str) -> None:
        self.report(
            f"{time.strftime('%H:%M:%S')} {time.monotonic() - self.started:5.0f}s "
            f"{self.workload.acknowledged:9,} acknowledged  {text}"
        )

    def _settle_fully(self) -> list[int]:
        """Also wait for the preferred leaders, and return the ends of the partitions."""
        self._settle()
        self.cluster.wait_settled(RECOVERY_TIMEOUT_S)
        return wait_for(self._ends_when_in_sync, "every replica to be in sync", RECOVERY_TIMEOUT_S)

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
