"""What goes on, what waits and what is refused while the memory for clients is used up."""

import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.http.calls import call
from tests.kafka import wire
from tests.kafka.wire import Connection
from tests.limits.capped import MIB, answer_to, cap, connect, head, is_closed
from tests.limits.exact import batch_of_size, write_of_size
from tinylog_raft.records.runs import MEDIA_TYPE
from tinylog_raft.testing.waiting import wait_for

SMALL = 64 << 10


@pytest.fixture
def node(make_cluster):
    cluster = cap(make_cluster(size=1))
    cluster.admin.alter_topic("log", {"fsync": "never"})
    return cluster.nodes[0]


@contextmanager
def room_used_up(node):
    """By two requests of 100 MiB, which keep coming so that they are not turned out."""
    done = threading.Event()

    def trickle():
        for _ in range(300):  # Never as far as their end.
            if done.wait(0.5):
                return
            for holder in holders:
                holder.sendall(bytes(256 << 10))

    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        # More than the sockets hold, so the node has let each in by the time it is sent.
        start = (100 * MIB).to_bytes(4) + bytes(16 * MIB)
        holders = [connect(stack, node.address, start) for _ in range(2)]
        trickling = thread.submit(trickle)
        try:
            yield holders
        finally:
            done.set()
        trickling.result()


def first_answered(clients):
    watch = select.poll()
    for client in clients:
        watch.register(client, select.POLLIN)
    ready = watch.poll(60_000)
    assert ready, "all of them wait"
    return next(client for client in clients if client.fileno() == ready[0][0])


@pytest.mark.long
@pytest.mark.usefixtures("_many_descriptors")
def test_only_so_many_large_requests_wait(node):
    path = "/v1/topics/log/records"
    small, large = (wire.encode(write_of_size("log", size)) for size in (SMALL, SMALL + 1))
    post = head("POST", path, f"Content-Length: {SMALL + 1}") + bytes(SMALL + 1)
    with ExitStack() as stack:
        with room_used_up(node):
            requests = [wire.framed(large), post] * 500 + [post]
            waiting = [connect(stack, node.address, request) for request in requests]
            waiting.remove(first_answered(waiting))  # Whichever the node came to last.
            assert answer_to(node.address, large) is None
            status, refusal = call(node.address, "POST", path, bytes(SMALL + 1))
            assert (status, "waiting for memory" in refusal["message"]) == (503, True)
            assert answer_to(node.address, small) is not None
            _, answer = call(node.address, "POST", path, bytes(SMALL))
            assert answer["records"][0]["offset"] == 1
        assert all(client.recv(1) for client in waiting)
    with Connection(node.address) as kafka:
        assert kafka.end("log") == 2 + 1000


def test_only_a_large_fetch_waits(node):
    with Connection(node.address) as kafka, Connection(node.address) as patient:
        for size in (SMALL, SMALL + 1):
            kafka.write("log", batch_of_size(size))
        poll = wire.fetch("log", 1, max_wait_ms=wire.FOREVER_MS)
        with room_used_up(node):
            patient.send(poll)
            assert len(kafka.read("log", 0).records) == SMALL
            assert not kafka.read("log", 1).records
        assert len(patient.receive(poll).responses[0].partitions[0].records) == SMALL + 1


@pytest.mark.long
def test_only_a_large_read_over_http_waits(node):
    def ask(topic):
        request = head("GET", f"/v1/topics/{topic}/partitions/0/records", f"Accept: {MEDIA_TYPE}")
        return connect(stack, node.address, request)

    with Connection(node.address) as kafka, ExitStack() as stack:
        for topic, size in ("small", SMALL), ("large", SMALL + 1):
            node.admin.create_topic(topic)
            kafka.end(topic)
            assert kafka.write(topic, batch_of_size(size)).error_code == 0
        with room_used_up(node):
            patient = ask("large")
            for _ in range(3):
                assert b" 200 " in ask("small").recv(100)
            assert not select.select([patient], [], [], 0)[0]
        assert b" 200 " in patient.recv(100)


@pytest.mark.long
def test_only_a_large_request_that_has_stalled_for_five_seconds_is_closed(node):
    small, large = (wire.framed(wire.encode(write_of_size("log", n))) for n in (SMALL, SMALL + 1))
    with ExitStack() as stack:
        began = time.monotonic()
        kept, stalled = (connect(stack, node.address, each[:100]) for each in (small, large))
        with room_used_up(node) as moving:
            wait_for(lambda: is_closed(stalled), "the stalled one to be closed", 30)
            assert time.monotonic() - began > 4.9
            kept.sendall(small[100:])
            assert kept.recv(1)
            assert not select.select(moving, [], [], 0)[0]
