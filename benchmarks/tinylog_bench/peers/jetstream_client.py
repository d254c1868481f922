"""A JetStream client as thin as the Kafka one. A stream stands for a partition.

A flood uses fast batch publishing, in which the server acknowledges hundreds of messages at once.
"""

import random
import secrets
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from time import perf_counter

import msgspec

from tinylog_bench.peers.nats_wire import Connection, parse_answer
from tinylog_bench.peers.system import TIMEOUT_S
from tinylog_bench.topics import BenchError
from tinylog_raft.testing.waiting import wait_for

_ACK_EVERY = 500  # This is the most that the server grants.
_IN_FLIGHT = 16_000  # All streams share this limit. Each stream still gets at least 2 * _ACK_EVERY.
_START, _APPEND, _END = 0, 1, 3  # These are a fast batch's operations. _END stores nothing.


class JetStreamClient:
    """Implements `Client` for JetStream, with one connection to each stream's leader."""

    def __init__(self, leaders: Mapping[str, str]) -> None:
        """`leaders` has the address of each stream's leader, so that no message is forwarded."""
        self._leaders = leaders
        self._connections = {stream: Connection(address) for stream, address in leaders.items()}
        self._first = next(iter(leaders))
        for stream, connection in self._connections.items():
            wait_for(partial(connection.request, stream), "a first write", TIMEOUT_S)
        self.written = len(leaders)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def write(self, values: list[bytes]) -> None:
        connection = self._connections[self._first]
        head = b"PUB %b %b.ack" % (self._first.encode(), connection.inbox)
        connection.send(b"".join([b"%b %d\r\n%b\r\n" % (head, len(v), v) for v in values]))
        for _ in values:
            parse_answer(connection.next_message(perf_counter() + TIMEOUT_S)[1])
        self.written += len(values)

    def flood(self, record_bytes: int, duration_s: float, bytes_max: int) -> int:
        streams = len(self._connections)
        flood_stream = partial(
            self._flood_stream,
            value=random.randbytes(record_bytes),
            count_max=bytes_max // record_bytes // streams,
            window=max(2 * _ACK_EVERY, _IN_FLIGHT // streams),
            deadline=perf_counter() + duration_s,
        )
        with ThreadPoolExecutor(streams) as pool:
            count = sum(pool.map(flood_stream, self._connections))
        self.written += count
        return count

    def stored(self) -> int:
        return sum(
            connection.request(f"$JS.API.STREAM.INFO.{stream}")["state"]["messages"]
            for stream, connection in self._connections.items()
        )

    def follow(self) -> Iterator[bytes]:
        """Yield new values through the cheapest kind of consumer.

        It is a push consumer that is kept in memory, has no replicas and takes no acks.
        """
        connection = Connection(self._leaders[self._first])
        subject = f"{self._first}-values"
        # Subscribe to the exact subject, because JetStream does not count a wildcard as interest.
        connection.send(f"SUB {subject} 2\r\n".encode())
        config = {
            "deliver_subject": subject,
            "deliver_policy": "new",
            "ack_policy": "none",
            "num_replicas": 1,
            "mem_storage": True,
        }
        request = msgspec.json.encode({"stream_name": self._first, "config": config})
        leader = connection.request(f"$JS.API.STREAM.INFO.{self._first}")["cluster"]["leader"]

        # The consumer's node is chosen at random. Any node but the leader costs two more hops.
        def placed_on_leader() -> bool:
            consumer = connection.request(f"$JS.API.CONSUMER.CREATE.{self._first}", request)
            if consumer["cluster"]["leader"] == leader:
                return True
            connection.request(f"$JS.API.CONSUMER.DELETE.{self._first}.{consumer['name']}")
            return False

        wait_for(placed_on_leader, "a consumer on the stream's leader", TIMEOUT_S)
        return _payloads(connection)

    def _flood_stream(
        self, stream: str, value: bytes, count_max: int, window: int, deadline: float
    ) -> int:
        connection = self._connections[stream]
        batch = secrets.token_hex(4)
        reply = f"{connection.inbox.decode()}.{batch}.{_ACK_EVERY}.fail.%d.%d.$FI"
        head = f"PUB {stream} {reply} {len(value)}\r\n".encode()
        tail = value + b"\r\n"

        def next_answer() -> dict[str, int]:
            answer = parse_answer(connection.next_message(perf_counter() + TIMEOUT_S)[1])
            if answer.get("type") == "gap":
                raise BenchError("JetStream dropped messages of a batch")
            return dict(answer)

        connection.send(head % (1, _START) + tail)
        next_answer()
        sent, acknowledged = 1, 0
        while sent < count_max and perf_counter() < deadline:
            while sent - acknowledged > window:
                acknowledged = next_answer()["seq"]
            numbers = range(sent + 1, sent + 1 + _ACK_EVERY)
            connection.send(tail.join([head % (number, _APPEND) for number in numbers]) + tail)
            sent += _ACK_EVERY
        connection.send(f"PUB {stream} {reply} 0\r\n\r\n".encode() % (sent + 1, _END))
        while "count" not in next_answer():
            pass
        return sent


def _payloads(connection: Connection) -> Iterator[bytes]:
    with closing(connection):
        while True:
            yield connection.next_message(perf_counter() + TIMEOUT_S)[1]
