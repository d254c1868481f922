"""One background node, found again by later commands through its pid file.

The node inherits a lock on that file, and the kernel drops the lock when the node ends. So the pid
is the node's for exactly as long as the file is locked, whatever process has the number afterwards.
"""

import fcntl
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from tinylog_raft.errors import TinylogError
from tinylog_raft.supervisor.command import node_command


class NodeProcess:
    def __init__(self, data_dir: Path, address: str) -> None:
        self.name = data_dir.name
        self.data_dir = data_dir
        self.address = address
        self.log_path = data_dir.with_suffix(".log")
        self.pid_path = data_dir.with_suffix(".pid")
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def is_running(self) -> bool:
        if self._child is not None:
            return self._child.poll() is None
        try:
            with self.pid_path.open("rb") as pid_file:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def start(self, peers: Sequence[str]) -> None:
        with self.pid_path.open("a") as pid_file, self.log_path.open("ab") as log:
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            pid_file.truncate(0)
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                node_command(self.data_dir, self.address, self.address, peers),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[pid_file.fileno()],
                start_new_session=True,
            )
            pid_file.write(f"{self._child.pid}\n")

    def send_signal(self, number: signal.Signals) -> None:
        """Does nothing when the node is not running."""
        if self._child is not None:
            self._child.send_signal(number)
            return
        if not self.is_running():
            return
        pid = self._read_pid()
        with suppress(ProcessLookupError), ExitStack() as stack:
            try:
                # A handle taken before the check cannot come to mean another process after it.
                handle = os.pidfd_open(pid)
            except (AttributeError, OSError):  # Only Linux has them.
                if self.is_running():
                    os.kill(pid, number)
                return
            stack.callback(os.close, handle)
            if self.is_running():
                signal.pidfd_send_signal(handle, number)

    def last_words(self) -> str:
        """The last line it logged, which after a failed start is the reason."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            lines = log.read().decode(errors="replace").strip().splitlines()
        return lines[-1].removeprefix("tinylog: ") if lines else "it logged nothing"

    def _read_pid(self) -> int:
        text = self.pid_path.read_text(errors="replace").strip()
        if not text.isdecimal() or int(text) == 0:
            raise TinylogError(
                f"{self.pid_path} holds no pid; end the process that listens on {self.address}"
            )
        return int(text)
