"""A proxy that delays and counts the bytes between nodes.

It runs in its own process, so that it shares no interpreter lock with the load. It reads each
command as one line of JSON.
"""

import asyncio
import random
import subprocess
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from tinylog_bench.topics import BenchError
from tinylog_raft.testing.proxy import CHUNK_BYTES, CLIENTS, Link, Proxy


class Conditions(msgspec.Struct, frozen=True):
    slow_node: str | None = None  # This is the slow node's advertised address.
    delay_s: float = 0.0  # The slow node's links add this in each direction.
    # All links add an exponentially distributed delay with this mean, in each direction.
    jitter_mean_s: float = 0.0
    seed: int = 0


class Network:
    def __init__(self, routes: Mapping[str, str]) -> None:
        """`routes` maps each advertised address to the one on which its node listens."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, msgspec.json.encode(routes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,
        )
        self.set(Conditions())

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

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


class _DelayingProxy(Proxy):
    """Delays the bytes between nodes, and keeps them in order. Clients are not delayed."""

    def __init__(self, routes: Mapping[str, str]) -> None:
        super().__init__(routes)
        self.conditions = Conditions()
        self.random = random.Random()
        self.sent_bytes = 0

    async def _pump(
        self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if CLIENTS in link:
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
        fixed_s = conditions.delay_s if conditions.slow_node in link else 0.0
        return fixed_s + conditions.jitter_mean_s * self.random.expovariate(1)


def _serve() -> None:
    with _DelayingProxy(msgspec.json.decode(sys.argv[1])) as proxy:
        for line in sys.stdin:
            proxy.conditions = msgspec.json.decode(line, type=Conditions)
            proxy.random.seed(proxy.conditions.seed)
            print(proxy.sent_bytes, flush=True)


if __name__ == "__main__":
    _serve()
