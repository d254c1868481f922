import socket
from contextlib import ExitStack

import msgspec
import pytest

from tinylog_raft.supervisor.ports import reserve_ports
from tinylog_raft.testing.proxy import CLIENTS, RETRANSMIT_S, Proxy, retransmission_delay_s


class Rig:
    """A proxy in front of a socket that stands for node 1."""

    def __init__(self, stack):
        self.stack = stack
        [self.port] = stack.enter_context(reserve_ports(1))
        self.node = f"127.0.0.1:{self.port}"
        self.server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listen = f"127.0.0.1:{self.server.getsockname()[1]}"
        self.proxy = stack.enter_context(Proxy({self.node: listen}))

    def connect(self, sender=None):
        """The caller's end and the node's end."""
        hello = msgspec.msgpack.encode({"address": sender, "other": "fields"})
        opening = b"TLOG" + len(hello).to_bytes(4) + hello if sender else b"GET /"
        caller = self.stack.enter_context(socket.create_connection(("127.0.0.1", self.port)))
        caller.sendall(opening)
        callee = self.stack.enter_context(self.server.accept()[0])
        assert callee.recv(len(opening), socket.MSG_WAITALL) == opening
        return caller, callee


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield Rig(stack)


def assert_flows(source, sink):
    source.sendall(b"x")
    assert sink.recv(1) == b"x"


def assert_silent(sink):
    with pytest.raises(BlockingIOError):
        sink.recv(1, socket.MSG_DONTWAIT)


def test_a_cut_holds_one_direction_of_one_peer_until_it_heals(rig):
    second, from_second = rig.connect(sender="second")
    others = [rig.connect(sender="third"), rig.connect()]
    rig.proxy.cut([("second", rig.node)])
    second.sendall(b"late")
    assert_flows(from_second, second)
    for caller, callee in others:
        assert_flows(caller, callee)
    assert_silent(from_second)
    rig.proxy.heal()
    assert from_second.recv(4) == b"late"


def test_a_close_does_not_cross_a_cut(rig):
    client, from_client = rig.connect()
    rig.proxy.cut([(rig.node, CLIENTS)])
    from_client.close()
    assert_flows(*rig.connect(sender="second"))
    assert_silent(client)
    rig.proxy.heal()
    assert client.recv(1) == b""


def test_a_reset_drops_what_was_held(rig):
    second, from_second = rig.connect(sender="second")
    rig.proxy.cut([("second", rig.node)])
    second.sendall(b"never")
    rig.proxy.reset_connections()
    rig.proxy.heal()
    assert from_second.recv(5) == b""


@pytest.mark.parametrize(("losses", "timeouts"), [(0, 0), (1, 1), (2, 3), (3, 7)])
def test_each_loss_in_a_row_doubles_the_retransmission_timeout(losses, timeouts):
    draws = iter([0.19] * losses + [0.21])
    assert retransmission_delay_s(0.2, draws.__next__) == timeouts * RETRANSMIT_S


def test_a_lossy_link_holds_up_only_its_own_bytes(rig, monkeypatch):
    monkeypatch.setattr("tinylog_raft.testing.proxy.retransmission_delay_s", lambda loss: 3600)
    second, from_second = rig.connect(sender="second")
    rig.proxy.lose([("second", rig.node)], 0.2)
    second.sendall(b"late")
    assert_flows(from_second, second)
    assert_flows(*rig.connect(sender="third"))
    assert_silent(from_second)
    rig.proxy.heal()
    assert_flows(*rig.connect(sender="second"))
