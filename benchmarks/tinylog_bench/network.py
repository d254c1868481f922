"""A proxy that delays and counts the bytes between nodes.

It runs in its own process, so that it shares no interpreter lock with the load. It reads each
command as one line of JSON.
"""

import asyncio
import random
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from time import perf_counter

import msgspec

from tinylog_bench.kafka_proxy import KafkaProxy
from tinylog_bench.topics import BenchError
from tinylog_raft.supervisor.ports import HOST, reserve_ports
from tinylog_raft.testing.proxy import CHUNK_BYTES, CLIENTS, Link, Proxy
from tinylog_raft.util.address import split_address

# Both kinds of proxy take these bytes for the opening of a client's connection.
_PROBE = bytes(16)
_PROBE_TIMEOUT_S = 30.0


class Conditions(msgspec.Struct, frozen=True):
    slow_node: str | None = None  # This is the slow node's advertised address.
    delay_s: float = 0.0  # The slow node's links add this in each direction.
    # All links add an exponentially distributed delay with this mean, in each direction.
    jitter_mean_s: float = 0.0
    seed: int = 0


class Network:
    def __init__(self, routes: Mapping[str, str], kafka_nodes: Sequence[str] = ()) -> None:
        """`routes` maps each advertised address to the one on which its node listens.

        For Apache Kafka, `kafka_nodes` has the nodes' addresses in the order of their ids.
        """
        self._sockets = ExitStack()
        [port] = self._sockets.enter_context(reserve_ports(1))
        self._probe_address = f"{HOST}:{port}"
        self._probed = self._sockets.enter_context(socket.create_server((HOST, 0)))
        self._probed.settimeout(_PROBE_TIMEOUT_S)
        routes = {**routes, self._probe_address: f"{HOST}:{self._probed.getsockname()[1]}"}
        setup = msgspec.json.encode([routes, kafka_nodes, self._probe_address])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, setup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self.set(Conditions())

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._sockets.close()

    def round_trips_s(self, duration_s: float) -> list[float]:
        """Time one round trip after another, over a link that is delayed as the slow node's are."""
        with (
            socket.create_connection(split_address(self._probe_address), _PROBE_TIMEOUT_S) as near,
            ExitStack() as stack,
        ):
            near.sendall(_PROBE)
            far = stack.enter_context(self._probed.accept()[0])
            far.settimeout(_PROBE_TIMEOUT_S)
            _receive_probe(far)
            times: list[float] = []
            while not times or sum(times) < duration_s:
                began = perf_counter()
                for sender, receiver in (near, far), (far, near):
                    sender.sendall(_PROBE)
                    _receive_probe(receiver)
                times.append(perf_counter() - began)
            return times

    def set(self, conditions: Conditions) -> int:
        """Apply the conditions, and return the bytes that the nodes have sent each other so far."""
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(conditions) + b"\n")
            self._process.stdin.flush()
        if not (answer := self._process.stdout.readline()):
            raise BenchError("the proxy between the nodes has exited")
        return int(answer)


def _receive_probe(connection: socket.socket) -> None:
    with connection.makefile("rb") as stream:
        if stream.read(len(_PROBE)) != _PROBE:
            raise BenchError("the proxy between the nodes has exited")


class _DelayingProxy(Proxy):
    """Delays the bytes between nodes, and keeps them in order. Clients are not delayed."""

    probe_address: str
    conditions = Conditions()
    random = random.Random()
    sent_bytes = 0

    async def _pump(
        self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if CLIENTS in link and self.probe_address not in link:
            await super()._pump(link, reader, writer)
            return
        loop = asyncio.get_running_loop()
        # Followers pull their data, so this queue needs no bound of its own.
        in_transit: deque[bytes] = deque()

        def deliver() -> None:
            chunk = in_transit.popleft()
            if not writer.is_closing():
                writer.write(chunk)

        arrival = 0.0
        with suppress(OSError):
            while chunk := await reader.read(CHUNK_BYTES):
                self.sent_bytes += len(chunk)
                in_transit.append(chunk)
                delay_s = self._delay_s(link)
                if delay_s or len(in_transit) > 1:
                    arrival = max(arrival, loop.time() + delay_s)
                    loop.call_at(arrival, deliver)
                else:
                    deliver()
        await asyncio.sleep(max(0, arrival - loop.time()))
        writer.close()

    def _delay_s(self, link: Link) -> float:
        conditions = self.conditions
        is_slow = conditions.slow_node in link or self.probe_address in link
        fixed_s = conditions.delay_s if is_slow else 0.0
        return fixed_s + conditions.jitter_mean_s * self.random.expovariate(1)


class _DelayingKafkaProxy(_DelayingProxy, KafkaProxy):
    pass


def _serve() -> None:
    routes, kafka_nodes, probe_address = msgspec.json.decode(sys.argv[1])
    proxy = _DelayingKafkaProxy(routes, kafka_nodes) if kafka_nodes else _DelayingProxy(routes)
    proxy.probe_address = probe_address
    with proxy:
        for line in sys.stdin:
            proxy.conditions = msgspec.json.decode(line, type=Conditions)
            proxy.random.seed(proxy.conditions.seed)
            print(proxy.sent_bytes, flush=True)


if __name__ == "__main__":
    _serve()
