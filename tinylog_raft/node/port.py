"""The node's one port. A connection's first byte tells Kafka, a peer and HTTP apart."""

import asyncio
import errno
import logging
import os
import resource
import socket
import time
from collections.abc import Callable

from tinylog_raft.address import split_address
from tinylog_raft.errors import StartupError
from tinylog_raft.service.handshake import PREAMBLE

logger = logging.getLogger(__name__)

_FIRST_BYTE_S = 60.0
_WARN_EVERY_S = 10.0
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
    def __init__(self, listener: socket.socket, peer: Factory, http: Factory) -> None:
        self.kafka: Factory | None = None  # Until there is a cluster to describe.
        self._listener = listener
        self._peer = peer
        self._http = http
        self._warn_at = 0.0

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
        if (now := time.monotonic()) >= self._warn_at:
            self._warn_at = now + _WARN_EVERY_S
            logger.warning("turning connections away; raise the limit on open files (ulimit -n)")

    async def _hand_on(self, connection: socket.socket) -> None:
        try:
            factory = self._choose(await _peek(connection))
            if factory:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await asyncio.get_running_loop().connect_accepted_socket(factory, connection)
                return
        except OSError as error:
            logger.debug("a connection ended before it began: %r", error)
        connection.close()

    def _choose(self, first: bytes) -> Factory | None:
        if not first or first[0] == _TLS:
            return None
        if first[0] < _TLS:
            return self.kafka
        return self._peer if PREAMBLE.startswith(first) else self._http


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
