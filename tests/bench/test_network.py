import socket
import time
from contextlib import closing

import msgspec

from tinylog_bench.network import Conditions, Network
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.proxy import PEER_MAGIC
from tinylog_raft.util.address import split_address


def test_bytes_between_nodes_are_held_back_counted_and_kept_in_order():
    hello = msgspec.msgpack.encode({"address": "a peer"})
    opening = PEER_MAGIC + len(hello).to_bytes(4) + hello
    with reserve_ports(1) as [port], socket.create_server((HOST, 0)) as node:
        address = f"{HOST}:{port}"
        with closing(Network({address: f"{HOST}:{node.getsockname()[1]}"})) as network:
            network.set(Conditions(slow_node=address, delay_s=0.1, jitter_mean_s=0.01))
            sent_at = time.monotonic()
            with socket.create_connection(split_address(address)) as peer:
                peer.sendall(opening)
                for number in range(200):
                    peer.sendall(bytes([number]))
            with node.accept()[0] as accepted, accepted.makefile("rb") as stream:
                assert stream.read() == opening + bytes(range(200))
            assert time.monotonic() - sent_at >= 0.1  # A slow machine cannot fail this.
            assert network.set(Conditions()) == 200


def test_a_round_trip_has_the_delay_in_both_directions():
    for kafka_nodes in [], ["a node"]:
        with closing(Network({}, kafka_nodes)) as network:
            network.set(Conditions(slow_node="a node", delay_s=0.02))
            assert min(network.round_trips_s(0.1)) >= 0.04  # A slow machine cannot fail this.
