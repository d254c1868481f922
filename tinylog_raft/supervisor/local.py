"""A cluster of background processes on this machine, kept in one directory."""

import errno
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinylog_raft.client.admin import Admin
from tinylog_raft.errors import StartupError, TinylogError, UnavailableError
from tinylog_raft.supervisor.layout import Layout, load_layout, save_layout
from tinylog_raft.supervisor.ports import HOST, check_free
from tinylog_raft.supervisor.process import NodeProcess

READY_TIMEOUT_S = 60.0
STOP_TIMEOUT_S = 30.0
STATUS_TIMEOUT_S = 2.0
POLL_INTERVAL_S = 0.05


class UnhealthyError(TinylogError):
    """Every node answers, but the cluster needs attention."""


class LocalCluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()

    def nodes(self) -> list[NodeProcess]:
        layout = load_layout(self.directory)
        return self._nodes(layout) if layout else []

    def up(self, size: int | None = None, port: int | None = None) -> list[NodeProcess]:
        """Start whichever nodes are not running, wait until all is well, and return those."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._locked():
            layout = self._choose_layout(size, port)
            nodes = self._nodes(layout)
            missing = [node for node in nodes if not node.is_running()]
            for node, node_port in zip(nodes, layout.ports, strict=True):
                if node in missing:
                    self._check_port(node_port)
            save_layout(self.directory, layout)
            try:
                for node in missing:
                    node.start(peers=[peer.address for peer in nodes])
                _wait_until_ready(nodes)
            except UnhealthyError:
                raise  # The nodes stay up, since repairs such as `topic recover` need them.
            except BaseException:
                _stop(missing)
                raise
            return missing

    def down(self) -> tuple[list[NodeProcess], list[NodeProcess]]:
        """The nodes that were running, and those among them that had to be killed."""
        if not self.nodes():
            return [], []
        with self._locked():
            running = [node for node in self.nodes() if node.is_running()]
            return running, _stop(running)

    def _nodes(self, layout: Layout) -> list[NodeProcess]:
        return [
            NodeProcess(self.directory / f"node{number}", f"{HOST}:{port}")
            for number, port in enumerate(layout.ports, start=1)
        ]

    def _has_data(self) -> bool:
        return any(node.data_dir.exists() or node.is_running() for node in self.nodes())

    def _choose_layout(self, size: int | None, port: int | None) -> Layout:
        known = load_layout(self.directory) or Layout()
        wanted = Layout(size or known.nodes, port or known.port)
        if wanted != known and self._has_data():
            raise StartupError(
                f"{self.directory} holds a cluster made with --nodes {known.nodes} "
                f"--port {known.port}; leave those options out, or choose another --dir"
            )
        if wanted.ports[-1] > 65535:
            raise StartupError(
                f"{wanted.nodes} nodes from port {wanted.port} pass 65535; choose a lower --port"
            )
        return wanted

    def _check_port(self, port: int) -> None:
        try:
            check_free(port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise StartupError(f"cannot listen on port {port}: {error.strerror}") from None
            other = "another --dir and --port" if self._has_data() else "another --port"
            raise StartupError(
                f"port {port} is in use; stop what listens there, or choose {other}"
            ) from None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """One `up` or `down` at a time."""
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _wait_until_ready(nodes: list[NodeProcess]) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_S
    while obstacle := _obstacle(nodes):
        for node in nodes:
            if not node.is_running():
                raise StartupError(f"{node.name} did not start: {node.last_words()}")
        if time.monotonic() > deadline:
            raise obstacle
        time.sleep(POLL_INTERVAL_S)


def _obstacle(nodes: list[NodeProcess]) -> TinylogError | None:
    """Asks every node, so that a client may use any of them as soon as `up` returns."""
    problems: list[str] = []
    healthy = True
    for node in nodes:
        try:
            status = Admin([node.address], STATUS_TIMEOUT_S).status()
        except UnavailableError:
            return StartupError(f"{node.name} does not answer; see {node.log_path}")
        if status["cluster_id"] is None:
            return StartupError(f"{node.name} did not join the cluster; see {node.log_path}")
        healthy &= status["healthy"]
        problems += status["problems"]
    if healthy:
        return None
    return UnhealthyError(": ".join(["the cluster is running, but is not healthy", *problems[:1]]))


def _stop(nodes: list[NodeProcess]) -> list[NodeProcess]:
    """Returns those that had to be killed."""
    for node in nodes:
        node.send_signal(signal.SIGTERM)
        node.send_signal(signal.SIGCONT)  # A paused process would never see the request.
    stuck = _wait_until_stopped(nodes)
    for node in stuck:
        node.send_signal(signal.SIGKILL)
    for node in _wait_until_stopped(stuck):
        raise TinylogError(f"{node.name} outlived SIGKILL; check the disk under {node.data_dir}")
    return stuck


def _wait_until_stopped(nodes: list[NodeProcess]) -> list[NodeProcess]:
    deadline = time.monotonic() + STOP_TIMEOUT_S
    while (nodes := [node for node in nodes if node.is_running()]) and time.monotonic() < deadline:
        time.sleep(POLL_INTERVAL_S)
    return nodes
