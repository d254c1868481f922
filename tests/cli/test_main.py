"""What every command has in common. No cluster is needed."""

import importlib.metadata
import os
import signal
import socket
import subprocess
import sys

import pytest

from tinylog_cli.main import COMMANDS
from tinylog_cli.output import printable
from tinylog_raft.supervisor.ports import reserve_ports


def test_help_lists_every_command_and_imports_none(tinylog):
    result = tinylog("--help", env={"PYTHONVERBOSE": "1"})
    assert "import 'tinylog_cli.main'" in result.stderr
    for name in COMMANDS:
        assert f"\n  {name} " in result.stdout
        assert f"import 'tinylog_cli.{name}'" not in result.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(tinylog, name):
    assert tinylog(name, "-h").stdout.startswith(f"Usage: tinylog {name} ")


def test_version_is_the_same_through_python_m(tinylog):
    expected = f"tinylog {importlib.metadata.version('tinylog-raft')}\n"
    assert tinylog("--version").stdout == expected
    module = [sys.executable, "-m", "tinylog_cli", "--version"]
    assert subprocess.check_output(module, text=True) == expected


def test_no_arguments_shows_help_as_bad_usage(tinylog):
    result = tinylog(check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Commands:" in result.stderr


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["stats"], "Did you mean 'status'?"),
        (["status", "--jsno"], "--json"),
        (["status", "--timeout", "soon"], "'soon' is not a duration"),
        (["status", "--timeout", "0"], "out of range"),
        (["status", "-b", "localhost"], "'localhost' is not an address"),
        (["status", "-b", "127.0.0.1:99999"], "is not an address"),
        (["topic", "create"], "tinylog topic create --help"),
        (["topic", "create", "t", "-p", "0"], "--partitions"),
        (["topic", "create", "t", "-r", "many"], "--replicas"),
        (["topic", "create", "t", "--commit", "most"], "majority"),
        (["topic", "create", "t", "-c", "fsync"], "min_isr=2"),
        (["topic", "create", "t", "--commit", "isr", "-c", "commit=majority"], "both"),
        (["topic", "alter", "t"], "Nothing to change"),
        (["cluster", "up", "--nodes", "0"], "--nodes"),
        (["verify", "--duration", "7h"], "at most 6h"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(tinylog, args, expected):
    assert expected in tinylog.fails(*args, returncode=2)


@pytest.mark.parametrize("args", [["status"], ["topic", "list"], ["topic", "create", "t"]])
def test_no_reachable_node_fails_without_waiting_for_the_timeout(tinylog, args):
    with reserve_ports(2) as ports:
        brokers = [f"127.0.0.1:{port}" for port in ports]
        line = tinylog.fails(*args, "--timeout", "1h", env={"TINYLOG_BROKERS": ",".join(brokers)})
    assert all(f"{broker} (connection refused)" in line for broker in brokers)


def test_ctrl_c_ends_quietly(tinylog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        process = tinylog.start(
            "status", "--wait", "1h", "-b", f"127.0.0.1:{silent.getsockname()[1]}"
        )
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate() == (b"", b"")
    assert process.returncode == 130


def test_a_closed_pipe_ends_quietly(tinylog):
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = tinylog.start("topic", "--help", stdout=write_end)
    os.close(write_end)
    assert process.communicate()[1] == b""
    assert process.returncode == 141


def test_text_cannot_drive_the_terminal():
    assert printable("\x1b[2J[bold]é\n\x9b\udcff") == r"\x1b[2J[bold]é\n\x9b\udcff"
