"""Lets later commands find a background process through its pid file.

The process inherits a lock on that file, and the kernel drops the lock when the process ends. So
the pid is valid for exactly as long as the file is locked, even if another process gets the same
number afterwards.
"""

import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tinylog_raft.errors import TinylogError

_PID_WAIT_S = 2.0


class PidFile:
    """Tells whether the process that holds a pid file is running, and sends it signals."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def is_running(self) -> bool:
        try:
            with self.path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @contextmanager
    def claim(self) -> Iterator[TextIO]:
        """Wait until no process holds the file, and lock it. Pass the result to `spawn`."""
        with self.path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.truncate(0)
            yield file

    def send_signal(self, number: signal.Signals) -> None:
        """Send a signal to the process. Do nothing if it is not running."""
        pid = self._read_pid()
        if pid is None:
            return
        with suppress(ProcessLookupError), ExitStack() as stack:
            try:
                # Open a pidfd before checking the pid again. Unlike a pid, it cannot come to mean
                # another process.
                handle = os.pidfd_open(pid)
            except (AttributeError, OSError):  # Only Linux has pidfds.
                if self._read_pid() == pid:
                    os.kill(pid, number)
                return
            stack.callback(os.close, handle)
            if self._read_pid() == pid:
                signal.pidfd_send_signal(handle, number)

    def _read_pid(self) -> int | None:
        deadline = time.monotonic() + _PID_WAIT_S
        while self.is_running():
            text = self.path.read_text(errors="replace").strip()
            if text.isdecimal() and int(text):
                return int(text)
            if time.monotonic() > deadline:
                raise TinylogError(f"{self.path} holds no pid; end the process that has it open")
            time.sleep(0.01)  # The process is being spawned.
        return None


def spawn(claimed: TextIO, command: Sequence[str], log_path: Path) -> subprocess.Popen[bytes]:
    with log_path.open("ab") as log:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[claimed.fileno()],
            start_new_session=True,
        )
    try:
        print(child.pid, file=claimed, flush=True)
    except OSError:
        child.kill()  # Without its pid in the file, nobody could stop it later.
        child.wait()
        raise
    return child
