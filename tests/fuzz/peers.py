"""A peer's bytes become typed messages or close its connection, and no impostor is admitted.

The first byte picks the state of the connection and the size of its reads. No socket is opened.
Members trust each other, so messages are parsed to their last byte but are not acted on.
"""

import asyncio
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import msgspec

from tests.fuzz.kafka import NEXT
from tests.simulation.cluster import Simulation
from tinylog_raft.consensus import rows
from tinylog_raft.consensus.messages import InstallSnapshot, RaftMessage, is_well_formed
from tinylog_raft.core.messages import Inspect, PeerMessage
from tinylog_raft.peers.handshake import PREAMBLE, PROTOCOL, Answer, Hello, framed
from tinylog_raft.peers.links import Inbound, Links
from tinylog_raft.peers.peering import Gate
from tinylog_raft.replication.messages import (
    Copy,
    GiveUp,
    ReplicaFetchResponse,
    SessionLost,
    WantCopy,
)
from tinylog_raft.storage.position import START
from tinylog_raft.storage.segment import valid_run

GREETING, ADMITTED, GUARDED, UNFRAMED = STATES = range(4)
HELLO = Hello(PROTOCOL, "records", 2, "node2:9092", "simulated", "identity2", "identity1")

_encode = msgspec.msgpack.encode


def seeds():
    """The longest message of each kind from a simulated failover, and the rarer ones."""
    sim, heard = Simulation(commit="majority"), []
    sim.network.block(matches=lambda message: heard.append((type(message), _encode(message))))
    sim.write(b"value")
    sim.controller().stop()
    sim.run(3)
    sim.settle()
    inspect = Inspect(1, list(sim.partition_ids), True)
    rare = [
        *(inspect, sim.nodes[0].core.inspect(inspect), SessionLost((1, 1))),
        *(WantCopy(2, START, 1), GiveUp(2, START, 1)),
        Copy(2, START, sim.log(sim.nodes[0]).read_from(START, 1000).data),
        InstallSnapshot(1, sim.nodes[0].raft_rows[rows.SNAPSHOT_KEY]),
    ]
    longest = dict(sorted(heard, key=lambda pair: len(pair[1])))
    for message in [*longest.values(), *map(_encode, rare)]:
        yield bytes([ADMITTED]) + message
    yield bytes([GREETING]) + _encode(HELLO) + NEXT + _encode(inspect)
    yield bytes([GREETING]) + _encode(Hello(PROTOCOL, "probe"))
    steps = [{"challenge": bytes(32)}, {"proof": bytes(32)}, HELLO]
    yield bytes([GUARDED]) + NEXT.join(map(_encode, steps))
    yield bytes([UNFRAMED + 4]) + PREAMBLE + framed(HELLO) + framed(inspect)


@contextmanager
def checker():
    real = Simulation().nodes[0].core

    async def check(data):
        state, read_bytes = data[0] % len(STATES), data[0] // len(STATES) or 1 << 20
        received = []
        core = SimpleNamespace(
            state=real.state, metadata_log=real.metadata_log, context=real.context
        )
        core.receive = lambda sender, message: received.append(_parse_payload(message))
        driver = SimpleNamespace(core=core, has_ended=False, step=_step)
        links = Links(driver, "node1:9092", security=None)

        def greet(link, hello):
            refusal = links.admit(link, hello) if hello.lane in ("control", "records") else None
            if link.driver:
                assert state != GUARDED
                # A higher id may be of a member that joined while this node was away.
                if hello.sender <= real.state.last_node_id:
                    assert hello.identity == real.state.members[hello.sender].identity
                assert (hello.cluster_id, hello.recipient) == (HELLO.cluster_id, HELLO.recipient)
            return Answer("identity1", "node1:9092", [], refusal=refusal)

        link = Gate((b"secret",), Mock(side_effect=AssertionError)) if state == GUARDED else None
        link = link or Inbound(greet)
        frames = [_encode(HELLO)] * (state == ADMITTED) + data[1:].split(NEXT)
        stream = PREAMBLE + b"".join(len(frame).to_bytes(4) + frame for frame in frames)
        link.connection_made(_Transport())
        _feed(link, data[1:] if state == UNFRAMED else stream, read_bytes)
        if state == ADMITTED and link.is_open:
            assert len(received) == len(frames) - 1
        link.connection_lost(None)

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        yield lambda data: loop.run_until_complete(check(data)) if data else None


def _step(action, *args):
    try:
        action(*args)
    except Exception as error:
        raise AssertionError("the node would have stopped") from error


def _parse_payload(message):
    """What a node goes on to parse, before it believes any of it."""
    assert msgspec.msgpack.decode(_encode(message), type=PeerMessage) == message
    if isinstance(message, RaftMessage):
        is_well_formed(message)
    if isinstance(message, InstallSnapshot):
        payload = message.sealed[4:]
        sealed = rows._checksum(rows.SNAPSHOT_KEY, payload) + payload
        rows.unseal(rows.SNAPSHOT_KEY, sealed, rows.SnapshotRow)
    elif isinstance(message, ReplicaFetchResponse):
        for answer in message.partitions:
            valid_run(answer.batches, answer.after or START)
    elif isinstance(message, Copy):
        valid_run(message.batches, message.start)


def _feed(link, stream, read_bytes):
    while stream and link.is_open:
        buffer = link.get_buffer(-1)
        size = min(read_bytes, len(buffer), len(stream))
        buffer[:size], stream = stream[:size], stream[size:]
        link.buffer_updated(size)


class _Transport:
    """Takes anything, and holds nothing."""

    def get_extra_info(self, name, default=None):
        return self if name == "socket" else default

    def __getattr__(self, name):
        return lambda *arguments, **options: 0
