"""Runs the node processes of Kafka or JetStream."""

import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tinylog_bench.topics import BenchError

# This shell leads the nodes' process group, and kills the group when its stdin closes. The nodes
# therefore end even if this process is killed.
_REAPER = 'trap "" HUP; read _; kill -s KILL 0'


class Processes:
    """Starts and kills one process for each command, and keeps each one's output in a log."""

    def __init__(self, directory: Path, commands: Sequence[Sequence[str]]) -> None:
        self._directory = directory
        self._commands = commands
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._reaper = subprocess.Popen(
            ["sh", "-c", _REAPER], stdin=subprocess.PIPE, process_group=0
        )

    def start(self) -> None:
        """Start the nodes that are not running, without waiting for them."""
        for node, command in enumerate(self._commands):
            if node not in self._running:
                with self._log(node).open("ab") as log:
                    self._running[node] = subprocess.Popen(
                        command,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        cwd=self._directory,
                        process_group=self._reaper.pid,
                    )

    def pids(self) -> list[int]:
        return [process.pid for process in self._running.values()]

    def check_none_exited(self) -> None:
        for node, process in self._running.items():
            if process.poll() is not None:
                ending = " ".join(self._log(node).read_text(errors="replace").split())[-500:]
                raise BenchError(f"a node exited with {process.returncode}: {ending}")

    def pause(self, node: int) -> None:
        self._running[node].send_signal(signal.SIGSTOP)

    def kill(self, node: int) -> None:
        process = self._running.pop(node)
        process.kill()
        process.wait()

    def close(self) -> None:
        for node in list(self._running):
            self.kill(node)
        self._reaper.communicate()

    def _log(self, node: int) -> Path:
        return self._directory / f"node{node}.log"
