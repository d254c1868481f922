"""A cluster of background processes on this machine, kept in one directory."""

import errno
import fcntl
import itertools
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import StartupError, TinylogError
from tinylog_raft.supervisor.layout import Layout, load_layout, save_layout
from tinylog_raft.supervisor.members import (
    Progress,
    can_change_members,
    wait_until_gone,
    wait_until_settled,
)
from tinylog_raft.supervisor.ports import check_free
from tinylog_raft.supervisor.process import NodeProcess, node_processes
from tinylog_raft.supervisor.waiting import (
    POLL_INTERVAL_S,
    UnhealthyError,
    obstacle,
    stop,
    unwatch,
)
from tinylog_raft.util.files import opened

READY_TIMEOUT_S = 60.0


class ClusterSupervisor:
    """Starts, stops, restarts and scales the local cluster in a directory.

    It keeps no state in memory: each command finds the nodes through their pid files. A lock on the
    directory admits one command at a time.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()

    def nodes(self) -> list[NodeProcess]:
        layout = load_layout(self.directory)
        return node_processes(self.directory, layout) if layout else []

    def up(self, size: int | None = None, port: int | None = None) -> list[NodeProcess]:
        """Start the nodes that are not running, wait for a healthy cluster, and return them."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._locked():
            return self._up(self._choose_layout(size, port))

    def down(self) -> tuple[list[NodeProcess], list[NodeProcess]]:
        """Stop the cluster. Return the nodes that were running, and those that had to be killed."""
        if not self.nodes():
            return [], []
        with self._locked():
            nodes = self.nodes()
            unwatch(nodes)
            running = [node for node in nodes if node.is_running()]
            return running, stop(running)

    def restart(self, progress: Progress) -> list[NodeProcess]:
        """Restart one node at a time, and only while the others can do without it."""
        self._layout()
        with self._locked():
            nodes = self._ready_nodes(progress)
            controller = _controller_address(nodes)
            # The controller goes last, so that its role moves only once.
            for node in sorted(nodes, key=lambda node: node.address == controller):
                progress(f"Restarting {node.name}")
                try:
                    stop([node])
                finally:
                    if not node.is_watched():
                        node.watch()
                self._wait_until_ready(nodes, started=[node])
            return nodes

    def scale(self, size: int, progress: Progress) -> int:
        """Add or remove nodes, wait for the replicas to move, and return the old size."""
        self._layout()
        with self._locked():
            before = len(nodes := self._ready_nodes(progress))
            for node in nodes:
                if not can_change_members(_admin([node]).status()):
                    raise TinylogError(
                        f"{node.name} runs an earlier version; run `tinylog cluster restart` first"
                    )
            if size > before:
                self._grow(size - before, progress)
            while len(nodes := self.nodes()) > size:
                self._remove(nodes[-1], _admin(nodes[:-1]), progress)
            wait_until_settled(_admin(nodes), progress)
            self._wait_until_ready(nodes, started=[])
            return before

    def _up(self, layout: Layout) -> list[NodeProcess]:
        nodes = node_processes(self.directory, layout)
        missing = self._start_missing(layout, nodes)
        try:
            self._wait_until_ready(nodes, missing)
        except UnhealthyError:
            raise  # The nodes stay up, since repairs such as `topic recover` need them.
        except BaseException:
            stop(missing)
            raise
        return [node for node in missing if node in nodes]

    def _start_missing(self, layout: Layout, nodes: list[NodeProcess]) -> list[NodeProcess]:
        # The watchers of stopped nodes may be in a long pause before their next attempt.
        unwatch([node for node in nodes if not node.is_running()])
        missing = [node for node in nodes if not node.is_running()]
        for node in missing:
            self._check_port(node.port)
        save_layout(self.directory, layout)
        try:
            for node in nodes:
                if not node.is_watched():
                    node.watch()
        except BaseException:
            stop(missing)
            raise
        return missing

    def _ready_nodes(self, progress: Progress) -> list[NodeProcess]:
        if not any(node.is_running() for node in self.nodes()):
            raise TinylogError(f"no node is running in {self.directory}; run `tinylog cluster up`")
        progress("Waiting for the cluster to be healthy")
        self._up(self._layout())
        wait_until_settled(_admin(self.nodes()), progress)
        self._up(self._layout())  # A node that was leaving has gone by now.
        return self.nodes()

    def _wait_until_ready(self, nodes: list[NodeProcess], started: list[NodeProcess]) -> None:
        """Wait until the nodes are healthy.

        Drop from `nodes` any that turns out to have been removed from the cluster.
        """
        deadline = time.monotonic() + READY_TIMEOUT_S
        while found := obstacle(nodes):
            for node in nodes:
                if node not in started and not (node.is_watched() or node.is_running()):
                    node.watch()  # The node was still exiting when we last looked.
                    started.append(node)
            for node in [node for node in nodes if node in started and node.has_ended()]:
                if not node.says_it_was_removed() or len(nodes) == 1:
                    raise StartupError(f"{node.name} did not start: {node.last_words()}")
                self._forget(node)
                nodes.remove(node)
            if time.monotonic() > deadline:
                raise found
            time.sleep(POLL_INTERVAL_S)

    def _grow(self, count: int, progress: Progress) -> None:
        layout = self._layout()
        free = (number for number in itertools.count(1) if number not in layout.numbers)
        added = list(itertools.islice(free, count))
        layout = layout.with_numbers(layout.numbers + added)
        if layout.ports[-1] > 65535:
            raise StartupError(f"{layout.nodes} nodes from port {layout.port} pass 65535")
        nodes = node_processes(self.directory, layout)
        for node in nodes:
            if node.number in added and node.data_dir.exists():
                # Keep the old directory. After `node remove --accept-loss`, it may hold the only
                # copy of some records.
                node.data_dir.rename(f"{node.data_dir}.removed-{time.time_ns()}")
        progress("Waiting for the new nodes to join")
        # If this fails, the new nodes stay, because the others may already count on their votes.
        self._wait_until_ready(nodes, self._start_missing(layout, nodes))

    def _remove(self, node: NodeProcess, admin: AdminClient, progress: Progress) -> None:
        members = admin.status()["nodes"]
        node_id = max(member["id"] for member in members if member["address"] == node.address)
        admin.remove_node(node_id)
        wait_until_gone(admin, node_id, progress)
        self._forget(node)
        shutil.rmtree(node.data_dir)

    def _forget(self, node: NodeProcess) -> None:
        stop([node])
        layout = self._layout()
        save_layout(self.directory, layout.with_numbers(set(layout.numbers) - {node.number}))

    def _layout(self) -> Layout:
        if layout := load_layout(self.directory):
            return layout
        raise TinylogError(
            f"{self.directory} holds no cluster; check --dir, or run `tinylog cluster up`"
        )

    def _has_data(self) -> bool:
        return any(node.data_dir.exists() or node.is_running() for node in self.nodes())

    def _choose_layout(self, size: int | None, port: int | None) -> Layout:
        known = load_layout(self.directory) or Layout()
        known_size = len(known.numbers)
        wanted = Layout(size or known_size, port or known.port)
        if wanted == Layout(known_size, known.port):
            wanted = known
        elif self._has_data():
            raise StartupError(
                f"{self.directory} holds a cluster with --nodes {known_size} --port {known.port}; "
                "leave those options out, use `tinylog cluster scale`, or choose another --dir"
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
        """Lock the directory, so that one command runs at a time."""
        with opened(self.directory) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield


def _admin(nodes: list[NodeProcess]) -> AdminClient:
    return AdminClient([node.address for node in nodes])


def _controller_address(nodes: list[NodeProcess]) -> str | None:
    status = _admin(nodes).status()
    return next((n["address"] for n in status["nodes"] if n["id"] == status["controller"]), None)
