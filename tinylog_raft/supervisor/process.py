"""One background node, and the watcher that keeps it running."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from tinylog_raft.supervisor.layout import Layout
from tinylog_raft.supervisor.pid_file import PidFile, spawn
from tinylog_raft.supervisor.ports import HOST

WATCHER_SAYS = "supervisor: "
ENDED = f"{WATCHER_SAYS}the node "

_LAST_WORDS_BYTES = 64 << 10
_REMOVED = "was removed from"


class NodeProcess:
    """Holds a node's paths and pid files, starts its watcher, and reads its log for errors."""

    def __init__(self, directory: Path, layout: Layout, number: int) -> None:
        self.number = number
        self.name = f"node{number}"
        self.port = layout.port + number - 1
        self.address = f"{HOST}:{self.port}"
        self.data_dir = directory / self.name
        self.log_path = directory / f"{self.name}.log"
        self.pid_path = directory / f"{self.name}.pid"
        self.process = PidFile(self.pid_path)
        self.watcher = PidFile(directory / f"{self.name}.watcher")
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def is_running(self) -> bool:
        return self.process.is_running()

    def is_watched(self) -> bool:
        if self._child:
            self._child.poll()
        return self.watcher.is_running()

    def send_signal(self, number: signal.Signals) -> None:
        self.process.send_signal(number)

    def watch(self) -> None:
        """Start a watcher. It starts the node, or takes over the one that is running."""
        self.mark_log()
        module = "tinylog_raft.supervisor.watcher"
        command = [sys.executable, "-P", "-m", module, str(self.data_dir.parent), str(self.number)]
        with self.watcher.claim() as claimed:
            self._child = spawn(claimed, command, self.log_path)

    def mark_log(self) -> None:
        """Make the methods below ignore everything that was logged before now."""
        self._log_start = self.log_path.stat().st_size if self.log_path.exists() else 0

    def has_ended(self) -> bool:
        """Tell whether the node has ended since `mark_log`, even if it was started again."""
        return not self.is_watched() or any(ENDED in line for line in self._new_lines())

    def last_words(self) -> str:
        """Return the last line that the node logged. After a failed start, that is the reason."""
        # The traceback of an exception group is drawn in a frame.
        lines = [text for line in self._new_lines() if (text := line.lstrip(" |+-"))]
        own = [line for line in lines if WATCHER_SAYS not in line] or lines
        return own[-1].removeprefix("tinylog: ") if own else "it logged nothing"

    def says_it_was_removed(self) -> bool:
        return _REMOVED in self.last_words()

    def _new_lines(self) -> list[str]:
        if not self.log_path.exists():
            return []
        with self.log_path.open("rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
            return log.read().decode(errors="replace").strip().splitlines()


def node_processes(directory: Path, layout: Layout) -> list[NodeProcess]:
    return [NodeProcess(directory, layout, number) for number in layout.numbers]
