"""The node's one port. A connection's first bytes tell TLS, Kafka, a peer and HTTP apart."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
from collections.abc import Callable
from functools import partial

from tinylog_raft.errors import StartupError
from tinylog_raft.net import descriptors
from tinylog_raft.net.memory_pool import PATIENCE_S
from tinylog_raft.node.decrypted import Decrypted, Factory
from tinylog_raft.peers.handshake import PREAMBLE
from tinylog_raft.peers.links import Inbound
from tinylog_raft.peers.peering import Gate
from tinylog_raft.security.policy import Security
from tinylog_raft.util.address import split_address
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

_HELLO_S = 10.0
_TLS = 0x16  # Kafka's first byte is the top of a length, far below this.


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
        self,
        listener: socket.socket,
        peer: Callable[[], Inbound] | None,
        http: Callable[[bool], asyncio.BaseProtocol],
        security: Security,
    ) -> None:
        """`http` is told whether the connection is a guest, which may only be a probe."""
        self.kafka: Factory | None = None  # Until there is a cluster to describe.
        self._listener = listener
        self._peer: Factory | None = peer and partial(_with_deadline, peer)
        if security.secret and self._peer:
            self._peer = partial(Gate, security.secret, self._peer)
        self._http = http
        self._tls = security.server_tls
        self._guests: list[socket.socket] = []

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
                    is_guest = not descriptors.is_within(connection, descriptors.CLIENTS_SHARE)
                    if is_guest:
                        self._take_guest(connection)
                    tasks.create_task(self._hand_on(connection, is_guest))

    def _take_guest(self, connection: socket.socket) -> None:
        """There is no place for a client, but only its first bytes say whether it is one."""
        warn_rate_limited(
            logger, "turning connections away; raise the limit on open files (ulimit -n)"
        )
        self._guests = [guest for guest in self._guests if guest.fileno() >= 0]
        if len(self._guests) >= descriptors.guests_max():
            with contextlib.suppress(OSError):
                self._guests.pop(0).shutdown(socket.SHUT_RDWR)
        self._guests.append(connection)

    async def _hand_on(self, connection: socket.socket, is_guest: bool) -> None:
        accept = asyncio.get_running_loop().connect_accepted_socket
        choose = partial(self._choose, connection, is_guest)
        try:
            first = await _peek(connection)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if self._tls and first and first[0] == _TLS:
                decrypted = partial(Decrypted, choose)
                await accept(decrypted, connection, ssl=self._tls, ssl_handshake_timeout=PATIENCE_S)
                return
            if self._may_be_unencrypted(first, connection) and (factory := choose(first)):
                await accept(factory, connection)
                return
        except OSError as error:
            logger.debug("a connection ended before it began: %r", error)
        connection.close()

    def _may_be_unencrypted(self, first: bytes, connection: socket.socket) -> bool:
        if first and first[0] == _TLS:
            caller = connection.getpeername()[0]
            warn_rate_limited(logger, "refused TLS from %s: this node has no --tls-cert", caller)
            return False
        # HTTP answers only probes.
        if self._tls and first and (first[0] < _TLS or PREAMBLE.startswith(first)):
            warn_rate_limited(
                logger, "refused %s, which did not use TLS", connection.getpeername()[0]
            )
            return False
        return True

    def _choose(self, connection: socket.socket, is_guest: bool, first: bytes) -> Factory | None:
        if not first or first[0] == _TLS:
            return None
        if first[0] < _TLS:
            return None if is_guest else self.kafka
        if not PREAMBLE.startswith(first):
            return partial(self._http, is_guest)
        if connection in self._guests:
            self._guests.remove(connection)
        return self._peer


def _with_deadline(peer: Callable[[], Inbound]) -> Inbound:
    def expire() -> None:
        if link.is_open and link.driver is None:
            link.close()

    link = peer()
    asyncio.get_running_loop().call_later(_HELLO_S, expire)
    return link


async def _peek(connection: socket.socket) -> bytes:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        async with asyncio.timeout(PATIENCE_S):
            await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(len(PREAMBLE), socket.MSG_PEEK)
