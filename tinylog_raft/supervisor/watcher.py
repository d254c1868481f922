"""The parent process of one node of a local cluster. It restarts the node when that fails.

Each node has its own watcher, so no process is above them all. SIGTERM ends a watcher and leaves
its node running.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from tinylog_raft.errors import TinylogError
from tinylog_raft.supervisor.command import node_command
from tinylog_raft.supervisor.layout import load_layout
from tinylog_raft.supervisor.pid_file import spawn
from tinylog_raft.supervisor.process import ENDED, NodeProcess, node_processes

FIRST_PAUSE_S = 1
LONGEST_PAUSE_S = 30
STEADY_AFTER_S = 30


def next_pause_s(last_pause_s: int, ran_s: float) -> int:
    if ran_s >= STEADY_AFTER_S:
        return FIRST_PAUSE_S
    return min(max(2 * last_pause_s, FIRST_PAUSE_S), LONGEST_PAUSE_S)


def watch(directory: Path, number: int) -> None:
    pause_s = 0
    layout = load_layout(directory)
    if layout is None:
        return
    node = NodeProcess(directory, layout, number)
    # Keep the pid file open, to notice if the directory is deleted, even if it is then created
    # again.
    with node.watcher.path.open("rb") as own_file:
        while True:
            began = time.monotonic()
            try:
                exit_code = _run(node, own_file.fileno())
            except OSError as error:
                outcome = f"could not be started ({error.strerror})"
            else:
                if exit_code is None:
                    return
                if exit_code == 0 or node.says_it_was_removed():
                    _say(f"{_outcome(exit_code)}, and stays down")
                    return
                outcome = _outcome(exit_code)
            pause_s = next_pause_s(pause_s, time.monotonic() - began)
            _say(f"{outcome}; starting it again in {pause_s}s")
            time.sleep(pause_s)


def _run(node: NodeProcess, own_file: int) -> int | None:
    """Run the node, and return its exit code. Return None if the cluster no longer has it."""
    directory = node.data_dir.parent
    if not os.fstat(own_file).st_nlink:
        return None
    with node.process.claim() as claimed:
        layout = load_layout(directory)
        if not os.fstat(own_file).st_nlink or layout is None or node.number not in layout.numbers:
            return None
        peers = [peer.address for peer in node_processes(directory, layout)]
        node.mark_log()
        with _sigterm_put_off():
            command = node_command(node.data_dir, node.address, node.address, peers)
            child = spawn(claimed, command, node.log_path)
    return child.wait()


@contextmanager
def _sigterm_put_off() -> Iterator[None]:
    """Defer SIGTERM until the node's pid is written.

    The signal is caught and not blocked, because the node would inherit a blocked signal.
    """
    received: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received:
            sys.exit()


def _outcome(exit_code: int) -> str:
    return f"exited with {exit_code}" if exit_code >= 0 else f"was ended by signal {-exit_code}"


def _say(what: str) -> None:
    now = datetime.now().isoformat(" ", "milliseconds")
    with suppress(OSError):  # The watcher must go on even if the disk is full.
        os.write(sys.stderr.fileno(), f"{now} WARNING {ENDED}{what}\n".encode())


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        watch(Path(sys.argv[1]), int(sys.argv[2]))
    except TinylogError as error:
        sys.exit(f"tinylog: {error}")
