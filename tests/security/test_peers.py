"""Nodes that do and do not trust each other."""

import asyncio

import msgspec
import pytest
import uvloop
from confluent_kafka import Producer

from tests.security.secured import TLS, make_files
from tinylog_raft import Client
from tinylog_raft.peers.handshake import PREAMBLE, framed
from tinylog_raft.peers.peering import Gate, UntrustedPeerError, connect_to_peer, probe
from tinylog_raft.security.policy import Security
from tinylog_raft.testing.waiting import wait_for

SECRET = b"0123456789abcdef"


def test_nothing_is_lost_as_secured_nodes_die_and_stop(make_secured):
    with make_secured() as cluster, Client(cluster.brokers, **cluster.arguments("read")) as log:
        producer = Producer(cluster.librdkafka("write") | {"enable.idempotence": True})
        values = [b"%d" % number * 20_000 for number in range(90)]

        def write(some):
            for value in some:
                producer.produce("log", value)

        write(values[:30])
        assert producer.flush(60) == 0
        write(values[30:60])
        (dead := cluster.leader()).kill()
        assert producer.flush(60) == 0
        dead.start()
        cluster.wait_healthy()
        write(values[60:])
        assert cluster.leader().stop() == 0
        assert producer.flush(60) == 0
        assert [record.value for record in log.read("log", max_records=100)] == values


def test_a_node_that_is_set_up_otherwise_stays_out_and_says_why(make_secured, tmp_path):
    cluster = make_secured(size=2, without=["users_file"])
    other = make_files(tmp_path / "other")
    first, odd = cluster.nodes
    right = dict(odd.settings)
    first.start()
    for change, reason in [
        ({"cluster_secret_file": other.cluster_secret_file}, "it has another cluster secret"),
        ({"cluster_secret_file": ""}, "give this node --cluster-secret-file"),
        ({name: vars(other)[name] for name in TLS}, "its certificate is not trusted"),
        (dict.fromkeys(TLS, ""), "this node has no --tls-cert"),
    ]:
        odd.settings = right | {name: str(value) for name, value in change.items()}
        odd.start()
        wait_for(lambda reason=reason: reason in odd.log(), reason)
        assert "bootstrapped" not in cluster.logs()
        odd.kill()
    odd.settings = right
    odd.start()
    cluster.wait_healthy()


def test_a_node_with_users_and_no_secret_has_no_peers(make_secured):
    without = ["cluster_secret_file", *TLS]
    with make_secured(size=1, without=without) as cluster:
        for security in (Security(), Security(secrets=(SECRET,))):
            assert asyncio.run(probe(cluster.addresses[0], security)) is None
        assert "lacks the cluster secret" in cluster.logs()


def call(serve):
    async def run():
        async with await serve() as server:
            address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
            await connect_to_peer(address, Security(secrets=(SECRET,)), asyncio.Protocol())

    uvloop.run(run())


def test_the_accepting_node_must_prove_the_secret_too_and_is_never_sent_it():
    heard = []

    async def echo_the_proof(reader, writer):
        assert await reader.readexactly(len(PREAMBLE)) == PREAMBLE
        for _ in range(2):
            heard.append(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))
            writer.write(framed(msgspec.msgpack.decode(heard[-1])))
        writer.close()

    with pytest.raises(UntrustedPeerError, match="another cluster secret"):
        call(lambda: asyncio.start_server(echo_the_proof, "127.0.0.1", 0))
    assert len(heard) == 2
    assert SECRET not in b"".join(heard)


def test_a_recorded_exchange_does_not_open_the_gate_again():
    heard, admitted = [], []

    class Recording(Gate):
        def on_frame(self, frame):
            heard.append(len(frame).to_bytes(4) + frame)
            super().on_frame(frame)

    def admit():
        admitted.append(asyncio.Protocol())
        return admitted[-1]

    async def run():
        loop = asyncio.get_running_loop()
        async with await loop.create_server(
            lambda: Recording((SECRET,), admit), "127.0.0.1", 0
        ) as gate:
            host, port = gate.sockets[0].getsockname()
            await connect_to_peer(f"{host}:{port}", Security(secrets=(SECRET,)), asyncio.Protocol())
            reader, writer = await asyncio.open_connection(host, port)
            writer.write(PREAMBLE + b"".join(heard))
            assert b"another cluster secret" in await reader.read()
            writer.close()

    uvloop.run(run())
    assert len(admitted) == 1


def test_only_a_node_with_the_secret_joins(make_secured, tmp_path):
    cluster = make_secured(size=1)
    cluster.start()
    cluster.wait_healthy()
    joiner = cluster.add()
    (tmp_path / "other").write_text("another secret, long enough")
    joiner.settings["cluster_secret_file"] = str(tmp_path / "other")
    joiner.start()
    wait_for(lambda: "another cluster secret" in joiner.log(), "the refusal")
    assert len(cluster.nodes[0].admin.status()["nodes"]) == 1
    joiner.settings = cluster.nodes[0].settings
    joiner.restart()
    assert len(cluster.wait_settled()["nodes"]) == 2
