"""Each share of a node's open files is used in full, and no further."""

import contextlib
import os
import resource
import select
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cluster.clients import settled_leader
from tests.kafka.wire import Connection, batch
from tests.limits.capped import cap, connect, head, is_closed
from tests.limits.test_connections import FILES, crowd, limit_files
from tinylog_raft.supervisor.command import node_command
from tinylog_raft.testing.waiting import wait_for


def open_files(node):
    found = {}
    for link in Path(f"/proc/{node.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[int(link.name)] = os.readlink(link)
    return found


def start_with(monkeypatch, make_cluster, ulimit):
    def limited(*arguments):
        return ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *node_command(*arguments)]

    monkeypatch.setattr("tinylog_raft.testing.node.node_command", limited)
    return cap(make_cluster(size=1))


def test_a_node_raises_its_limit(make_cluster, monkeypatch):
    [node] = start_with(monkeypatch, make_cluster, f"-S -n {FILES}").nodes
    soft, hard = resource.prlimit(node.pid, resource.RLIMIT_NOFILE)
    assert soft == min(65_536, hard) > FILES


def test_log_files_get_a_quarter(make_cluster, monkeypatch):
    cluster = start_with(monkeypatch, make_cluster, f"-n {FILES}")
    [node] = cluster.nodes
    cluster.create_topic("many", FILES // 2, fsync="never")

    def log_files():
        return sum(f"{node.name}/logs/" in path for path in open_files(node).values())

    with Connection(node.address) as kafka:
        for index in range(FILES // 2):
            assert kafka.write("many", batch(b"a"), partition=index).error_code == 0
    wait_for(lambda: log_files() == 0.25 * FILES, "exactly the share of log files")


@pytest.mark.usefixtures("_many_descriptors")
@pytest.mark.parametrize(
    ("files", "most"), [(200, 10), pytest.param(6000, 256, marks=pytest.mark.long)]
)
def test_only_the_newest_connections_past_the_clients_share_are_kept(make_cluster, files, most):
    [node] = cap(make_cluster(size=1)).nodes
    limit_files(node, files)
    with ExitStack() as stack:
        # A place that comes free below the share would make a client of the next caller.
        crowd(stack, node, files)
        wait_for(lambda: crowd(stack, node) == [], "no place for a client")
        oldest, *newest = (connect(stack, node.address) for _ in range(most + 1))
        wait_for(lambda: is_closed(oldest), "the oldest to be closed", 30)
        for probe in newest:
            probe.sendall(head("GET", "/healthz"))
            assert b" 200 " in probe.recv(100)


@pytest.mark.long
def test_requests_are_passed_on_until_their_share_is_in_use(make_cluster):
    cluster = cap(make_cluster())
    leader, other = settled_leader(cluster, "log"), cluster.followers("log")[0]
    limit_files(other)
    poll = head("GET", "/v1/topics/log/partitions/0/records?wait=60")
    with ExitStack() as stack:
        clients = [connect(stack, other.address) for _ in range(60)]
        # Each is a client already, so that a refusal can only be for passing its request on.
        for client in clients:
            client.sendall(head("HEAD", "/v1/topics"))
            assert b" 200 " in client.recv(4096)
        for client in clients:
            client.sendall(poll)
        [refused, *_] = wait_for(lambda: select.select(clients, [], [], 0)[0], "a refusal")
        assert b" 503 " in refused.recv(100)
        # Descriptors are given out lowest first.
        wait_for(lambda: max(open_files(other)) + 1 == 0.65 * FILES, "exactly the share", 30)
        with Connection(leader.address) as kafka:
            kafka.write("log", batch(b"ends the polls"))
        assert {c.recv(12)[-3:] for c in clients if c is not refused} == {b"200", b"503"}
