"""The node's one port. A connection's first bytes tell TLS, Kafka, a peer and HTTP apart."""

import asyncio
import errno
import logging
import os
import resource
import socket
from collections.abc import Callable
from typing import cast

from tinylog_raft.address import split_address
from tinylog_raft.errors import StartupError
from tinylog_raft.security.policy import Security
from tinylog_raft.security.seldom import warn_seldom
from tinylog_raft.service.framing import FramedProtocol
from tinylog_raft.service.handshake import PREAMBLE
from tinylog_raft.service.peering import Gate, hand_over

logger = logging.getLogger(__name__)

_FIRST_BYTE_S = 60.0
_CONNECTIONS_SHARE = 0.6  # Of the descriptors; open segments take a quarter.
_TLS = 0x16  # Kafka's first byte is the top of a length, far below this.

Factory = Callable[[], asyncio.BaseProtocol]


def bind(address: str) -> socket.socket:
    try:
        family, *_, where = socket.getaddrinfo(*split_address(address), type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(where, family=family, backlog=1024)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"{address} is in use; stop what is listening there, or choose another port"
            ) from None
        reason = (
            error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        )
        raise StartupError(f"cannot listen on {address}: {reason}") from None
    listener.setblocking(False)
    return listener


class Port:
    def __init__(
        self, listener: socket.socket, peer: Factory | None, http: Factory, security: Security
    ) -> None:
        self.kafka: Factory | None = None  # Until there is a cluster to describe.
        self._listener = listener
        secret = security.secret
        self._peer = (lambda: Gate(secret, peer)) if secret and peer else peer
        self._http = http
        self._tls = security.server_tls

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    connection, _ = await loop.sock_accept(self._listener)
                except OSError as error:  # Most likely out of descriptors, for now.
                    logger.warning("cannot accept a connection: %s", error)
                    await asyncio.sleep(0.5)
                else:
                    if _leaves_room_for_files(connection):
                        tasks.create_task(self._hand_on(connection))
                    else:
                        self._turn_away(connection)

    def _turn_away(self, connection: socket.socket) -> None:
        connection.close()
        warn_seldom(logger, "turning connections away; raise the limit on open files (ulimit -n)")

    async def _hand_on(self, connection: socket.socket) -> None:
        accept = asyncio.get_running_loop().connect_accepted_socket
        try:
            first = await _peek(connection)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls and first and first[0] == _TLS:
                await accept(lambda: _Decrypted(self._choose), connection, ssl=self._tls)
                return
            if factory := self._choose_unencrypted(first, connection):
                await accept(factory, connection)
                return
        except OSError as error:
            logger.debug("a connection ended before it began: %r", error)
        connection.close()

    def _choose_unencrypted(self, first: bytes, connection: socket.socket) -> Factory | None:
        factory = self._choose(first)
        if first and first[0] == _TLS:
            caller = connection.getpeername()[0]
            warn_seldom(logger, "refused TLS from %s: this node has no --tls-cert", caller)
        elif self._tls and factory and factory is not self._http:  # HTTP answers only probes.
            warn_seldom(logger, "refused %s, which did not use TLS", connection.getpeername()[0])
            return None
        return factory

    def _choose(self, first: bytes) -> Factory | None:
        if not first or first[0] == _TLS:
            return None
        if first[0] < _TLS:
            return self.kafka
        return self._peer if PREAMBLE.startswith(first) else self._http


class _Decrypted(asyncio.Protocol):
    """Inside TLS there is no peeking, so this reads the first bytes and passes them on."""

    def __init__(self, choose: Callable[[bytes], Factory | None]) -> None:
        self._choose = choose

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(_FIRST_BYTE_S, self._transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        self._deadline.cancel()
        factory = self._choose(data[: len(PREAMBLE)])
        if factory is None:
            self._transport.abort()
            return
        protocol = factory()
        fed = _Feeder(protocol) if isinstance(protocol, FramedProtocol) else protocol
        hand_over(self._transport, fed)
        cast(asyncio.Protocol, fed).data_received(data)


class _Feeder(asyncio.Protocol):
    """Takes all that TLS has decrypted at once.

    uvloop would fill a protocol's own buffer once a turn, and drop the rest if the client closed
    meanwhile, as one that awaits no acknowledgement does.
    """

    def __init__(self, framed: FramedProtocol) -> None:
        self._framed = framed

    def data_received(self, data: bytes) -> None:
        unread = memoryview(data)
        while unread and self._framed.is_open:
            buffer = self._framed.get_buffer(len(unread))
            size = min(len(buffer), len(unread))
            buffer[:size], unread = unread[:size], unread[size:]
            self._framed.buffer_updated(size)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._framed.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._framed.connection_lost(exc)

    def pause_writing(self) -> None:
        self._framed.pause_writing()

    def resume_writing(self) -> None:
        self._framed.resume_writing()


def _leaves_room_for_files(connection: socket.socket) -> bool:
    """Descriptors are given out lowest first, and a replica stops if it cannot open a file."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit == resource.RLIM_INFINITY or connection.fileno() < _CONNECTIONS_SHARE * limit


async def _peek(connection: socket.socket) -> bytes:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        async with asyncio.timeout(_FIRST_BYTE_S):
            await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(len(PREAMBLE), socket.MSG_PEEK)
