"""How many connections a node takes, and how long it waits for each."""

import asyncio
import resource
import threading
import time
from contextlib import ExitStack

import pytest

from tests.cluster.clients import settled_leader
from tests.http.calls import call
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tests.limits.capped import cap, connect, descriptors, head, is_closed
from tests.security.secured import PASSWORDS, make_files
from tinylog_raft.errors import UnavailableError
from tinylog_raft.security import users
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.supervisor.command import node_command
from tinylog_raft.testing.waiting import wait_for

FILES = 200
VERSIONS = wire.framed(wire.encode(wire.api_versions()))


def limit_files(node, files=FILES):
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (files, files))


def crowd(stack, node, files=FILES):
    """Kafka clients, until one is turned away."""
    taken = []
    for _ in range(files):
        client = connect(stack, node.address, VERSIONS)
        try:
            if not client.recv(1):
                return taken
        except ConnectionError:
            return taken
        taken.append(client)
    raise AssertionError("no client was turned away")


def test_clients_get_their_share_of_the_descriptors_and_probes_the_rest(make_cluster):
    cluster = cap(make_cluster(size=1))
    [node] = cluster.nodes
    limit_files(node)
    with ExitStack() as stack:
        taken = crowd(stack, node)
        wait_for(lambda: descriptors(node) == 0.6 * FILES, "exactly the clients' share")
        for _ in range(FILES):
            connect(stack, node.address)  # They say nothing, so they might be peers.
        status, refusal = call(node.address, "GET", "/v1/topics")
        assert (status, "too many connections" in refusal["message"]) == (503, True)
        for path in ("/healthz", "/readyz", "/metrics", "/v1/status"):
            assert call(node.address, "GET", path)[0] == 200
        taken.pop().close()
        wait_for(lambda: call(node.address, "GET", "/v1/topics")[0] == 200, "the free place")


def test_a_peer_returns_to_a_node_that_is_full_of_clients(make_cluster):
    cluster = cap(make_cluster())
    full = settled_leader(cluster, "log")
    returning = cluster.followers("log")[0]
    limit_files(full)
    with Connection(full.address) as writer, ExitStack() as stack:
        returning.kill()
        assert writer.write("log", batch(b"without")).error_code == 0
        crowd(stack, full)
        for _ in range(FILES):
            connect(stack, full.address)
        returning.start()
        cluster.wait_healthy()
        assert writer.write("log", batch(b"with")).error_code == 0


def test_polls_that_are_passed_on_leave_descriptors_free_and_end_with_their_clients(make_cluster):
    cluster = cap(make_cluster())
    leader, other = settled_leader(cluster, "log"), cluster.followers("log")[0]
    limit_files(other)
    before = {node: descriptors(node) for node in (leader, other)}
    poll = head("GET", "/v1/topics/log/partitions/0/records?wait=60")
    with ExitStack() as stack:
        clients = [connect(stack, other.address) for _ in range(int(0.6 * FILES) - before[other])]
        for client in clients:
            client.sendall(poll)
        assert b" 503 " in clients[-1].recv(100)
        wait_for(lambda: descriptors(leader) >= before[leader] + 5, "polls on the leader")
        assert descriptors(other) <= 0.65 * FILES + 1
    wait_for(lambda: all(descriptors(n) <= before[n] + 2 for n in before), "the polls to end", 30)


def test_a_node_may_have_more_files_than_descriptors(make_cluster, monkeypatch):
    def limited(*arguments):
        return ["sh", "-c", f'ulimit -n {FILES} && exec "$@"', "sh", *node_command(*arguments)]

    monkeypatch.setattr("tinylog_raft.testing.node.node_command", limited)
    cluster = cap(make_cluster(size=1))
    [node] = cluster.nodes
    cluster.create_topic("many", segment_bytes="1KiB", fsync="never")
    with Connection(node.address) as kafka, ExitStack() as stack:
        crowd(stack, node)
        for offset in range(2 * FILES):
            assert kafka.write("many", batch(bytes(1000))).base_offset == offset
        for offset in range(2 * FILES):
            assert wire.records_in(kafka.read("many", offset, each=0)) == [(offset, bytes(1000))]
    assert len(node.segments("many")) > FILES


def test_only_so_many_passwords_wait_to_be_checked(tmp_path):
    known = users.Users(make_files(tmp_path).users_file)
    password = PASSWORDS["read"].encode()

    async def log_in_together():
        logins = [asyncio.create_task(known.log_in("read", password)) for _ in range(1001)]
        asyncio.get_running_loop().call_soon(all_have_asked.set)
        return await asyncio.gather(*logins, return_exceptions=True)

    all_have_asked = threading.Event()
    known._hashing.submit(all_have_asked.wait, 60)  # Or the first would be remembered at once.
    *taken, refused = asyncio.run(log_in_together())
    assert {user.name for user in taken} == {"read"}
    assert isinstance(refused, UnavailableError)
    assert {user.name for user in asyncio.run(log_in_together())} == {"read"}


@pytest.mark.long
def test_a_client_has_a_minute_to_finish_what_it_began(make_secured):
    cluster = make_secured(size=1, without=("cluster_secret_file",))
    cluster.start()
    cap(cluster).wait_healthy()
    address, tls = cluster.brokers, cluster.admin.credentials.tls
    login = (
        "Authorization: " + Credentials("", "write", PASSWORDS["write"]).headers["Authorization"]
    )
    post = head("POST", "/v1/topics/log/records", login, "Content-Length: 2") + b"ab"
    probe = head("GET", "/healthz")

    def begin(stack):
        """Each client, with the byte that it has yet to send."""
        kafka = stack.enter_context(cluster.connect("write")).socket
        kafka.sendall(VERSIONS[:-1])
        return [
            (kafka, VERSIONS[-1:]),
            (connect(stack, address), probe),
            (connect(stack, address, tls=tls), probe),
            (connect(stack, address, probe[:-1]), probe[-1:]),
            (connect(stack, address, post[:-1], tls), post[-1:]),
        ]

    with ExitStack() as stack:
        began = time.monotonic()
        timely, late = begin(stack), [client for client, _ in begin(stack)]
        late.append(connect(stack, address, b"\x16\x03"))  # The start of a TLS handshake.
        late.append(stranger := connect(stack, address, tls=tls))
        idle = stack.enter_context(cluster.connect("write"))
        large = wire.framed(wire.encode(wire.produce("log", batch(bytes(1 << 20)))))
        steady, slow = (stack.enter_context(cluster.connect("write")).socket for _ in range(2))
        for client in steady, slow:
            client.sendall(large[:100])
        silent_peer = connect(stack, address, b"TLOG", tls)
        while time.monotonic() < began + 55:
            stranger.sendall(VERSIONS)  # Busy, but never logged in.
            time.sleep(1)
        assert is_closed(silent_peer)
        late.append(slow)
        assert not any(map(is_closed, late))
        slow.settimeout(60)
        slow.sendall(large[100 : 255 << 10])
        steady.sendall(large[100 : 257 << 10])
        for client, rest in timely:
            client.sendall(rest)
            assert client.recv(1)
        wait_for(lambda: all(map(is_closed, late)), "the late ones to be closed", 30)
        steady.sendall(large[257 << 10 :])
        assert steady.recv(1)
        assert idle.ask(wire.api_versions()).error_code == 0
