"""A loopback proxy in front of each node, which can cut the links between them without root.

A cut link goes silent, as a real one does: bytes wait, and neither end is told. When the link
heals, the bytes either arrive late or are dropped with their connection.

The proxy relays streams, not packets. So a lossy link has the effect that loss has on a TCP stream:
the bytes wait for a retransmission, and still arrive whole and in order.
"""

import asyncio
import random
import threading
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

import msgspec

from tinylog_raft.util.address import split_address

# An endpoint of a link is a node's advertised address, or this name for all clients.
CLIENTS = "clients"
Link = tuple[str, str]

PEER_MAGIC = b"TLOG"
CHUNK_BYTES = 1 << 16
RETRANSMIT_S = 0.2  # This is Linux's shortest retransmission timeout.


def retransmission_delay_s(loss: float, draw: Callable[[], float] = random.random) -> float:
    """Return how long a send waits until one try gets through. Each loss doubles the timeout."""
    losses = 0
    while draw() < loss:
        losses += 1
    return RETRANSMIT_S * ((1 << losses) - 1)


class _Hello(msgspec.Struct):
    address: str = ""


class Proxy:
    """Relays each connection to its node, on a thread with its own event loop.

    It reads a peer's handshake to learn which node is calling, and so which link the connection
    belongs to.
    """

    def __init__(self, routes: Mapping[str, str]) -> None:
        """`routes` maps each advertised address to the one on which its node listens."""
        self._routes = routes
        self._cut: frozenset[Link] = frozenset()
        self._loss: dict[Link, float] = {}
        self._changed = asyncio.Condition()
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._run(self._listen())
        return self

    def __exit__(self, *_: object) -> None:
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self, links: Iterable[Link]) -> None:
        """Stop the bytes that flow from the first endpoint of each link to the second."""
        self._run(self._set_cut(frozenset(links)))

    def lose(self, links: Iterable[Link], loss: float) -> None:
        """Delay the bytes on these links as if this fraction of the sends were lost."""
        self._loss = dict.fromkeys(links, loss)

    def heal(self) -> None:
        self._loss = {}
        self.cut([])

    def reset_connections(self) -> None:
        self._run(self._reset())

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self) -> None:
        for address in self._routes:
            accept = partial(self._accept, address)
            self._servers.append(await asyncio.start_server(accept, *split_address(address)))

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        await self._reset()

    async def _set_cut(self, links: frozenset[Link]) -> None:
        async with self._changed:
            self._cut = links
            self._changed.notify_all()

    async def _reset(self) -> None:
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(
        self, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection = asyncio.create_task(self._relay(target, reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _relay(
        self, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            source, opening = await self._read_opening(reader)
            await self._wait_until_open((source, target))
            node_reader, node_writer = await asyncio.open_connection(
                *split_address(self._routes[target])
            )
        except (OSError, asyncio.IncompleteReadError):
            return
        try:
            node_writer.write(opening)
            await asyncio.gather(
                self._pump((source, target), reader, node_writer),
                self._pump((target, source), node_reader, writer),
            )
        finally:
            node_writer.close()

    async def _read_opening(self, reader: asyncio.StreamReader) -> tuple[str, bytes]:
        """Return who is calling, and the bytes that were read to find that out."""
        magic = await reader.readexactly(len(PEER_MAGIC))
        if magic != PEER_MAGIC:
            return CLIENTS, magic
        length = await reader.readexactly(4)
        hello = await reader.readexactly(int.from_bytes(length))
        return msgspec.msgpack.decode(hello, type=_Hello).address, magic + length + hello

    async def _pump(
        self, link: Link, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            while chunk := await reader.read(CHUNK_BYTES):
                if link in self._loss:
                    await asyncio.sleep(retransmission_delay_s(self._loss[link]))
                await self._wait_until_open(link)
                writer.write(chunk)
                await writer.drain()
        await self._wait_until_open(link)  # A close cannot cross a cut link either.
        writer.close()

    async def _wait_until_open(self, link: Link) -> None:
        if link in self._cut:
            async with self._changed:
                await self._changed.wait_for(lambda: link not in self._cut)
