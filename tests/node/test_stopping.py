import re
import signal
import time
from pathlib import Path

import pytest

from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.testing.waiting import wait_for

EVENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} (INFO|WARNING) +\S.*")


def catches_sigterm(pid):
    mask = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


def stop_quietly(process, number):
    """The signal is repeated, as an impatient user would, until the process is gone."""
    wait_for(lambda: process.send_signal(number) or process.poll() is not None, "the exit")
    stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (0, b""), stderr
    assert [line for line in stderr.decode().splitlines() if not EVENT.fullmatch(line)] == []
    return stderr.decode()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_before_bootstrap_ends_quietly(tinylog, tmp_path, free_address, number):
    address = free_address()
    peers = f"{address},{free_address()}"
    process = tinylog.start("serve", "--data-dir", tmp_path, "--listen", address, "--peers", peers)
    wait_for(AdminClient([address], timeout_s=5).status, "the port")
    assert "stopping" in stop_quietly(process, number)


@pytest.mark.long
def test_a_signal_at_any_moment_of_a_start_ends_quietly(tinylog, tmp_path, free_address):
    address = free_address()
    command = ("serve", "--data-dir", tmp_path / "data", "--listen", address)
    admin = AdminClient([address], timeout_s=5)
    moments = [
        lambda: True,
        (tmp_path / "data").exists,
        admin.status,
        (tmp_path / "data/starts").exists,
        lambda: not (tmp_path / "data/stopped").exists(),
        lambda: admin.status()["healthy"],
    ]
    for count, has_come in enumerate(moments):
        process = tinylog.start(*command)
        while not catches_sigterm(process.pid):
            assert process.poll() is None
            time.sleep(0.001)
        wait_for(has_come, f"moment {count}")
        log = stop_quietly(process, (signal.SIGTERM, signal.SIGINT)[count % 2])
        assert "may lack records" not in log
    assert "ready, as node 1" in log


def test_a_client_that_is_slow_to_read_still_gets_its_acknowledgement(make_cluster):
    [node] = make_cluster(size=1).nodes
    with Connection(node.address) as slow, Connection(node.address) as watcher:
        slow.send(request := wire.produce("log", batch(b"a")))
        wait_for(lambda: watcher.end("log") == 1, "the commit")
        assert node.stop() == 0
        assert slow.receive(request).responses[0].partition_responses[0].base_offset == 0
        assert slow.read_frame() is None
