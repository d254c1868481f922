"""One real node process, for tests and benchmarks."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.security.credentials import NO_CREDENTIALS, Credentials
from tinylog_raft.supervisor.command import node_command
from tinylog_raft.testing import launcher

STOP_TIMEOUT_S = 60.0


class Node:
    """Starts, stops, pauses and kills a node's process, and finds its log and its segments."""

    def __init__(
        self,
        *,
        data_dir: Path,
        runtime_dir: Path,
        listen: str,
        address: str,
        peers: Sequence[str],
        settings: Mapping[str, str],
        process_group: int,
        credentials: Credentials = NO_CREDENTIALS,
        with_launcher: bool = False,
    ) -> None:
        self.name = data_dir.name
        self.data_dir = data_dir
        self.log_path = data_dir.with_suffix(".log")
        self.runtime_dir = runtime_dir
        self.listen = listen
        self.address = address
        self.peers = list(peers)
        self.settings = dict(settings)
        self.admin = AdminClient([listen], 5.0, credentials)
        self.paused = False
        self._control_path = data_dir.with_suffix(".faults") if with_launcher else None
        self._process_group = process_group
        self._process: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return f"{self.name} ({self.address})"

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        """Whether the process exists. This is also true while it is paused."""
        return self._process is not None and self._process.poll() is None

    @property
    def responsive(self) -> bool:
        return self.running and not self.paused

    @property
    def unexpected_exit(self) -> int | None:
        """The node's exit code, if it ended without `stop` or `kill`."""
        return self._process.poll() if self._process else None

    def start(self) -> None:
        """Start the process, and return at once, before the node listens."""
        if self.running:
            raise RuntimeError(f"{self} is already running")
        self.runtime_dir.mkdir(exist_ok=True)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TINYLOG_")}
        environment["TINYLOG_RUNTIME_DIR"] = str(self.runtime_dir)
        environment |= {f"TINYLOG_{name.upper()}": value for name, value in self.settings.items()}
        command = node_command(self.data_dir, self.listen, self.address, self.peers)
        if self._control_path:
            module = command.index("-m") + 1
            command[module : module + 1] = [launcher.__name__, str(self._control_path)]
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                process_group=self._process_group,
            )
        self.paused = False

    def stop(self) -> int:
        """Send SIGTERM, wait for the node to end, and return its exit code."""
        process = self._started()
        process.terminate()
        self.resume()
        exit_code = process.wait(STOP_TIMEOUT_S)
        self._process = None
        return exit_code

    def kill(self) -> None:
        """Send SIGKILL, if the node is running."""
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None
        self.paused = False

    def restart(self) -> None:
        """Start the node again. If it is running, stop it cleanly first."""
        if self.running:
            self.stop()
        self.start()

    def pause(self) -> None:
        self._started().send_signal(signal.SIGSTOP)
        self.paused = True

    def resume(self) -> None:
        self._started().send_signal(signal.SIGCONT)
        self.paused = False

    @contextmanager
    def faulty(self, control: launcher.Control, value: int) -> Iterator[None]:
        """Give the node's disk or date a fault, for as long as the block runs."""
        if self._control_path is None:
            raise RuntimeError(f"{self} does not run with the launcher")
        controls = launcher.open_controls(self._control_path)
        controls[control] = value
        try:
            yield
        finally:
            controls[control] = 0

    def lose_power(self) -> None:
        """Kill the node and clear its tmpfs, as a reboot would. Its files keep every byte."""
        self.kill()
        for page in self.runtime_dir.iterdir():
            page.unlink()

    def wipe(self) -> None:
        self.lose_power()
        shutil.rmtree(self.data_dir)

    def segments(self, topic: str, partition: int = 0) -> list[Path]:
        """List a partition's segment files, oldest first."""
        found = self.data_dir.glob(f"logs/{topic}-{partition}.*/*.log")
        return sorted(found, key=lambda segment: int(segment.stem))

    def log(self) -> str:
        """Return everything that the node has logged, over all its starts."""
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError(f"{self} is not running")
        return self._process
