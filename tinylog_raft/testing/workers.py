"""Runs the worker processes of the transactions workload, and kills and pauses them."""

import itertools
import random
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from tinylog_raft.testing import worker
from tinylog_raft.testing.history import Ended, Fault, HistoryWriter, Problem
from tinylog_raft.testing.waiting import POLL_INTERVAL_S

WORKERS = 3
COMMITS_BETWEEN_FAULTS = 10
CALM_RANGE_S = (1.0, 5.0)
# A pause may end before the group's session does, or after the transaction's timeout.
PAUSE_RANGE_S = (0.5, worker.TRANSACTION_TIMEOUT_S + 3)

_Process = subprocess.Popen[bytes]


class Workers:
    """Keeps a process running for each transactional id, and records what each reports."""

    name = "the workers' supervisor"

    def __init__(
        self, brokers: str, topic: str, history: HistoryWriter, log_path: Path, process_group: int
    ) -> None:
        self.commits = 0
        self.lock = threading.RLock()  # Whoever holds it may start, pause and kill workers.
        self._command = [sys.executable, "-m", worker.__name__, brokers, topic]
        self._history = history
        self._log_path = log_path
        self._process_group = process_group
        self._numbers = itertools.count(1)
        self._current: dict[str, _Process] = {}  # By transactional id.
        self._listeners: dict[_Process, threading.Thread] = {}  # This includes replaced workers.

    def start(self) -> None:
        """Start the workers that are missing or were fenced."""
        with self.lock:
            for transactional_id, process in list(self._current.items()):
                if process.poll() is not None:
                    self._start(transactional_id)
            while len(self._current) < WORKERS:
                self._start(f"id{next(self._numbers)}")

    def close(self) -> None:
        """Kill every worker. Those that start later have new ids."""
        with self.lock:
            for process in self._listeners:
                process.kill()
            while self._listeners:
                self._listeners.popitem()[1].join()
            self._current.clear()

    def _start(self, transactional_id: str) -> None:
        name = f"worker{next(self._numbers)}"
        with self._log_path.open("ab") as log:
            self._current[transactional_id] = process = subprocess.Popen(
                [*self._command, transactional_id, name],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=self._process_group,
            )
        listener = threading.Thread(target=self._listen, args=(name, process), daemon=True)
        self._listeners[process] = listener
        listener.start()

    def _listen(self, name: str, process: _Process) -> None:
        with process:
            for line in process.stdout or ():
                if line.endswith(b"\n"):  # A kill may cut the last one short.
                    self._history.add(ended := msgspec.json.decode(line, type=Ended))
                    self.commits += ended.is_committed
        if process.returncode not in (0, -signal.SIGKILL):
            detail = f"{name} exited with {process.returncode}; see {self._log_path}"
            self._history.add(Problem(detail))

    def inject(
        self, rng: random.Random, announce: Callable[[Fault], None], stop: threading.Event
    ) -> None:
        """Inject faults until `stop` is set. The workers get to commit between two."""
        while True:
            for fault in rng.sample(_FAULTS, len(_FAULTS)):
                goal = self.commits + COMMITS_BETWEEN_FAULTS
                while self.commits < goal and not stop.wait(POLL_INTERVAL_S):
                    self.start()
                if stop.wait(rng.uniform(*CALM_RANGE_S)):
                    return
                with self.lock:
                    self.start()
                    victim = rng.choice(sorted(self._current))
                    announce(Fault(fault, victim))
                    self._strike(fault, victim, lambda: stop.wait(rng.uniform(*PAUSE_RANGE_S)))

    def _strike(self, fault: str, victim: str, wait: Callable[[], object]) -> None:
        process = self._current[victim]
        if fault in (_KILL, _ABANDON):
            process.kill()
            self._listeners.pop(process).join()
            if fault == _ABANDON:
                del self._current[victim]
        else:
            process.send_signal(signal.SIGSTOP)
            if fault == _REPLACE:
                self._start(victim)
            wait()
            process.send_signal(signal.SIGCONT)
        self.start()


_FAULTS = _KILL, _ABANDON, _PAUSE, _REPLACE = (
    "kill worker",
    "abandon id",
    "pause worker",
    "replace paused worker",
)
