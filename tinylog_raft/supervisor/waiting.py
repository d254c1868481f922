"""Waits for a local cluster's nodes to be ready, or to stop."""

import signal
import time

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import StartupError, TinylogError, UnavailableError
from tinylog_raft.supervisor.pid_file import PidFile
from tinylog_raft.supervisor.process import NodeProcess

STOP_TIMEOUT_S = 30.0
STATUS_TIMEOUT_S = 2.0
POLL_INTERVAL_S = 0.05


class UnhealthyError(TinylogError):
    """Every node answers, but the cluster needs attention."""


def obstacle(nodes: list[NodeProcess]) -> TinylogError | None:
    """Return the reason why the cluster is not ready, or None.

    It asks every node, so that a client may use any of them once the result is None.
    """
    problems: list[str] = []
    healthy = True
    for node in nodes:
        try:
            status = AdminClient([node.address], STATUS_TIMEOUT_S).status()
        except UnavailableError:
            return StartupError(f"{node.name} does not answer; see {node.log_path}")
        if status["cluster_id"] is None:
            return StartupError(f"{node.name} did not join the cluster; see {node.log_path}")
        if all(member["address"] != node.address for member in status["nodes"]):
            return StartupError(f"{node.name} is no member of the cluster; see {node.log_path}")
        healthy &= status["healthy"]
        problems += status["problems"]
    if healthy:
        return None
    return UnhealthyError(": ".join(["the cluster is running, but is not healthy", *problems[:1]]))


def stop(nodes: list[NodeProcess]) -> list[NodeProcess]:
    """Stop the nodes, and return those that had to be killed."""
    unwatch(nodes)
    stuck = _end([node.process for node in nodes])
    return [node for node in nodes if node.process in stuck]


def unwatch(nodes: list[NodeProcess]) -> None:
    _end([node.watcher for node in nodes])


def _end(processes: list[PidFile]) -> list[PidFile]:
    for process in processes:
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)  # A paused process would never see the request.
    stuck = _still_running(processes)
    for process in stuck:
        process.send_signal(signal.SIGKILL)
    for process in _still_running(stuck):
        raise TinylogError(f"the process in {process.path} outlived SIGKILL; check that disk")
    return stuck


def _still_running(processes: list[PidFile]) -> list[PidFile]:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while (processes := [p for p in processes if p.is_running()]) and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_S)
    return processes
