"""Follows docs/tutorial.md on real processes, and compares what they print with the page."""

import os
import re
import signal
import sysconfig
import time
from pathlib import Path

import pytest

from tests.programs import Program
from tinylog_raft.supervisor.local import ClusterSupervisor

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
STOP_THE_WORKER = "Press Ctrl-C"
# These change nothing, and a reader would run them again if the cluster had not caught up yet.
QUERIES = ("tinylog status", "tinylog group list")
WAIT_S = 60


def steps(page):
    """Yield (kind, text, expected output) for each thing that the page tells the reader to do."""
    pattern = rf"^```(\w*)\n(.*?)^```|{STOP_THE_WORKER}"
    for found in re.finditer(pattern, page, re.DOTALL | re.MULTILINE):
        language, code = found.groups()
        if language is None:
            yield "stop", "", ""
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE):
                yield "command", command, shown
        elif language == "python":
            yield "file", code, ""
        else:
            assert language == "text", "an example would not be run"
            yield "worker output", "", code


def matches(shown, printed):
    """`...` is any text within a line, or any lines if it stands alone. Column widths may vary."""
    shown, printed = (re.sub(" +", " ", text) for text in (shown, printed))
    pattern = "".join(
        "(?:.*\n)+" if line == "...\n" else ".*".join(map(re.escape, line.split("...")))
        for line in shown.splitlines(keepends=True)
    )
    return re.fullmatch(pattern, printed) is not None


class Terminals:
    """The reader's two terminals: one for commands, and one in which the worker keeps running."""

    def __init__(self, directory):
        self.shell = Program("sh")
        self.shell.env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
        self.shell.env["TINYLOG_RUNTIME_DIR"] = str(directory)
        self.worker = None
        self.worker_log = directory / "worker.out"
        self.worker_lines = []

    def type(self, command, shown):
        if command.startswith("export "):
            name, _, value = command.removeprefix("export ").partition("=")
            self.shell.env[name] = value
        elif command == "python worker.py":
            with self.worker_log.open("w") as log:
                self.worker = self.shell.start("-c", f"exec {command}", stdout=log, stderr=log)
            self.expect_from_worker(shown)
        else:
            self._run(command, shown)

    def _run(self, command, shown):
        deadline = time.monotonic() + (WAIT_S if command in QUERIES else 0)
        while True:
            result = self.shell("-c", f"{command} 2>&1", check=False)
            # `cluster up` adds this hint only on a port other than the page's.
            printed = re.sub("To use it: export .*\n", "", result.stdout)
            if matches(shown, printed):
                break
            assert time.monotonic() < deadline, f"$ {command}\n{printed}"
        assert result.returncode == (1 if "is not healthy" in shown else 0), command

    def expect_from_worker(self, shown):
        self.worker_lines += shown.splitlines()
        deadline = time.monotonic() + WAIT_S
        while not self._worker_printed_what_was_shown():
            assert self.worker.poll() is None, self.worker_log.read_text()
            assert time.monotonic() < deadline, self.worker_log.read_text()
            time.sleep(0.02)

    def stop_worker(self):
        self.worker.send_signal(signal.SIGINT)
        assert self.worker.wait(WAIT_S) == 0
        assert self._worker_printed_what_was_shown(), self.worker_log.read_text()

    def _worker_printed_what_was_shown(self):
        return sorted(self.worker_log.read_text().splitlines()) == sorted(self.worker_lines)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """The reader's empty directory. Its cluster is stopped even if the test fails halfway."""
    path = tmp_path / "tutorial"
    path.mkdir()
    monkeypatch.chdir(path)
    yield path
    ClusterSupervisor(path / "cluster").down()


@pytest.fixture
def terminals(tmp_path, port):
    terminals = Terminals(tmp_path)
    terminals.shell.env["TINYLOG_BROKERS"] = f"127.0.0.1:{port}"  # Never the default port.
    yield terminals
    terminals.shell.close()


def test_the_tutorial_prints_what_it_shows(port, directory, terminals):
    page = re.sub(r"\b909[234]\b", lambda old: str(port + int(old[0]) - 9092), PAGE.read_text())
    for kind, text, shown in steps(page):
        if kind == "file":
            (directory / text.splitlines()[0].removeprefix("# ")).write_text(text)
        elif kind == "command":
            terminals.type(text, shown)
        elif kind == "worker output":
            terminals.expect_from_worker(shown)
        else:
            terminals.stop_worker()
    assert terminals.worker.returncode == 0
    assert list(directory.iterdir()) == []
