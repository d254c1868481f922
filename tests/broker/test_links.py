"""Each test connects to the two running members as if it were the third, which is down."""

import contextlib
import json
import socket

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.cluster.clients import append, read
from tests.kafka import wire
from tests.kafka.test_bad_input import CHANGES, changed, quick, send_and_leave
from tests.kafka.wire import Connection
from tinylog_raft.core.messages import Heartbeat, Inspect
from tinylog_raft.peers.handshake import PREAMBLE, PROTOCOL, Answer, Hello, framed
from tinylog_raft.replication.messages import ReplicaFetchRequest, SessionLost
from tinylog_raft.testing.cluster import Cluster

DEEP = b"\x81\xa1x" + b"\x91" * 60_000


@pytest.fixture(scope="module")
def _two_of_three(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("links")) as cluster:
        append(cluster, "log", b"kept")
        cluster.nodes[2].stop()
        yield cluster


@pytest.fixture
def target(_two_of_three, kcat):
    yield _two_of_three.nodes[0]
    _two_of_three.check_no_node_exited()
    assert "Traceback" not in _two_of_three.logs(100_000)
    assert read(kcat, _two_of_three, "log") == [(0, b"kept")]


@pytest.fixture
def hello(_two_of_three):
    target, _, absent = _two_of_three.nodes
    own, theirs = (json.loads((n.data_dir / "identity.json").read_text()) for n in (absent, target))
    return Hello(
        PROTOCOL, "records", 3, absent.address, own["cluster_id"], own["member"], theirs["member"]
    )


def greet(link, hello):
    link.socket.sendall(PREAMBLE + framed(hello))
    return msgspec.msgpack.decode(link.read_frame(), type=Answer).refusal


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"protocol": 2}, "peer protocol 1, not 2"),
        ({"cluster_id": "other"}, "another cluster"),
        ({"recipient": "other"}, "not the node that was expected at this address"),
        ({"identity": "other"}, "does not know this node"),
        ({"sender": 2}, "does not know this node"),
    ],
)
def test_a_stranger_is_told_why_it_is_refused(target, hello, change, reason):
    with Connection(target.address) as link:
        assert reason in greet(link, replace(hello, **change))
        assert link.read_frame() is None


def test_a_message_cut_short_closes_the_link(target, hello):
    whole = msgspec.msgpack.encode(Inspect(1, [1, 2]))
    for body in [*(whole[:cut] for cut in range(len(whole))), whole + b"!", DEEP]:
        with Connection(target.address) as link:
            assert greet(link, hello) is None
            link.socket.sendall(wire.framed(body))
            assert link.read_frame() is None


def test_garbage_instead_of_a_hello(target, hello):
    whole = msgspec.msgpack.encode(replace(hello, identity="nobody"))
    for body in [*(whole[:cut] for cut in range(len(whole))), DEEP]:
        with Connection(target.address) as link:
            link.socket.sendall(PREAMBLE + wire.framed(body))
            assert link.read_frame() is None

    @quick
    @given((st.builds(changed, st.just(whole), CHANGES) | st.binary()).map(wire.framed))
    def check(data):
        send_and_leave(target.address, PREAMBLE + data)
        assert target.running

    check()


def test_garbage_after_a_hello(target, hello):
    messages = [
        Inspect(1, [1]),
        Heartbeat(0, ["x"]),
        ReplicaFetchRequest(1, (1, 1), 0, []),
        SessionLost((1, 1)),
    ]
    bodies = st.sampled_from([msgspec.msgpack.encode(message) for message in messages])

    @quick
    @given(st.builds(changed, bodies, CHANGES) | st.binary())
    def check(body):
        with Connection(target.address) as link:
            assert greet(link, hello) is None
            link.socket.sendall(wire.framed(body))
            with contextlib.suppress(OSError):
                link.socket.shutdown(socket.SHUT_WR)
            while link.read_frame() is not None:
                pass

    check()


def test_an_abandoned_connection_that_arrives_late_does_not_take_the_answers(target, hello):
    with Connection(target.address) as live:
        assert greet(live, hello) is None
        with Connection(target.address) as abandoned:
            assert greet(abandoned, hello) is None
        # Whichever is the node's incarnation, it answers that it does not know this session.
        session = (2**64 - 1, 2**64 - 1)
        live.socket.sendall(
            b"".join(framed(ReplicaFetchRequest(n, session, 5, [])) for n in (1, 2, 3))
        )
        assert msgspec.msgpack.decode(live.read_frame(), type=SessionLost).session == session
