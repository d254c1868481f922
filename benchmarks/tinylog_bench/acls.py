"""Measures what a small write costs with no ACLs, and with many."""

import secrets
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from tinylog_bench.load import Load, write
from tinylog_bench.table import Table, figure
from tinylog_bench.topics import Topic, log_in
from tinylog_raft.security import users_file
from tinylog_raft.security.acls import Acl, under_prefix
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.testing.cluster import Cluster

ACLS = 1000
_RECORD_BYTES = 100
_USER, _TOPIC = "team", "team.orders"


@dataclass(frozen=True)
class Plan:
    duration_s: float
    repeats: int


FULL, QUICK = Plan(3.0, 7), Plan(0.3, 2)


def measure(plan: Plan, announce: Callable[[str], None]) -> Table:
    """The writer has the role `write` with no ACLs, and with them is restricted."""
    admin, writer = (Credentials("", name, secrets.token_hex(8)) for name in ("admin", _USER))
    acls = _acls()
    trials: dict[int, list[tuple[float, float]]] = {0: [], ACLS: []}
    with tempfile.TemporaryDirectory(prefix="tinylog-bench-") as directory:
        with users_file.editing(path := Path(directory, "users")) as users:
            verifiers = users_file.hash_password(admin.password)
            users[admin.user] = users_file.User(admin.user, "admin", verifiers)
        with Cluster(Path(directory), 1, {"users_file": str(path)}, credentials=admin) as cluster:
            cluster.admin.add_user(_USER, writer.password.decode())
            cluster.create_topic(_TOPIC, 1, fsync="never")
            log_in(cluster.brokers, writer)
            for repeat in range(plan.repeats):
                announce(f"Run {repeat + 1} of {plan.repeats}")
                for count in sorted(trials, reverse=bool(repeat % 2)):
                    cluster.admin.change_acls(acls if count else [], [] if count else acls)
                    cluster.admin.alter_user(_USER, role="restricted" if count else "write")
                    trials[count].append(_trial(cluster, plan))
    header = ["ACLS", "p50 ms", "RANGE", "NODE CPU µs", "RANGE"]
    rows = [
        [f"{count:,}", *(cell for values in zip(*found, strict=True) for cell in _spread(values))]
        for count, found in trials.items()
    ]
    return Table("A small write", header, rows, label_columns=1)


def _acls() -> list[Acl]:
    """Most of them are for the writer, so that it is not enough to look at a user's own."""
    own = under_prefix(_USER, "team.")
    return own + [
        Acl("*", "topic", f"other-{number}.", "read", "prefixed", "deny")
        if number % 2
        else Acl(_USER, "topic", f"shared-{number}", "write")
        for number in range(ACLS - len(own))
    ]


def _trial(cluster: Cluster, plan: Plan) -> tuple[float, float]:
    """Return the median latency in milliseconds, and the node's CPU time for each write."""
    node = psutil.Process(cluster.nodes[0].pid)
    before_s = sum(node.cpu_times()[:2])
    load = Load(_RECORD_BYTES, plan.duration_s, one_at_a_time=True)
    outcome = write(Topic(cluster.brokers, _TOPIC, 1), load)
    used_s = sum(node.cpu_times()[:2]) - before_s
    return outcome.latencies.summary().p50_ms, 1e6 * used_s / outcome.sent


def _spread(values: tuple[float, ...]) -> list[str]:
    return [figure(statistics.median(values)), f"{figure(min(values))}-{figure(max(values))}"]
