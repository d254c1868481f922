"""Accepts connections, and tells TLS, Kafka, HTTP and peers apart by their first bytes."""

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
from tinylog_raft.net.memory_pool import STALL_TIMEOUT_S
from tinylog_raft.node.decrypted import Decrypted, Factory
from tinylog_raft.peers.handshake import PREAMBLE
from tinylog_raft.peers.links import Inbound
from tinylog_raft.peers.peering import Gate
from tinylog_raft.security.policy import Security
from tinylog_raft.util.address import split_address
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

_HELLO_S = 10.0
# TLS starts with this byte. Kafka starts with the high byte of a length, which is far lower.
_TLS = 0x16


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
    """Serves one listening socket, and passes each connection to the protocol that it speaks.

    A connection that arrives when clients have used up their share of file descriptors is an
    overflow connection. It is served only if it turns out to be a peer or an HTTP probe.
    """

    def __init__(
        self,
        listener: socket.socket,
        peer: Callable[[], Inbound] | None,
        http: Callable[[bool], asyncio.BaseProtocol],
        security: Security,
    ) -> None:
        """`http` is passed True for an overflow connection, which may only make a probe."""
        self.kafka: Factory | None = None  # This is None until the node has a cluster.
        self._listener = listener
        self._peer: Factory | None = peer and partial(_with_deadline, peer)
        if security.secrets and self._peer:
            self._peer = partial(Gate, security.secrets, self._peer)
        self._http = http
        self._tls = security.server_tls
        self._overflow: list[socket.socket] = []

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    connection, _ = await loop.sock_accept(self._listener)
                except OSError as error:  # Most likely the node has run out of descriptors for now.
                    logger.warning("cannot accept a connection: %s", error)
                    await asyncio.sleep(0.5)
                else:
                    is_overflow = not descriptors.is_within(connection, descriptors.CLIENTS_SHARE)
                    if is_overflow:
                        self._keep_overflow(connection)
                    tasks.create_task(self._dispatch(connection, is_overflow))

    def _keep_overflow(self, connection: socket.socket) -> None:
        """Keep an overflow connection until its first bytes show whether it is a client.

        If too many are kept already, the oldest is shut down.
        """
        warn_rate_limited(
            logger, "turning connections away; raise the limit on open files (ulimit -n)"
        )
        self._overflow = [other for other in self._overflow if other.fileno() >= 0]
        if len(self._overflow) >= descriptors.overflow_max():
            with contextlib.suppress(OSError):
                self._overflow.pop(0).shutdown(socket.SHUT_RDWR)
        self._overflow.append(connection)

    async def _dispatch(self, connection: socket.socket, is_overflow: bool) -> None:
        accept = asyncio.get_running_loop().connect_accepted_socket
        choose = partial(self._choose, connection, is_overflow)
        try:
            first = await _peek(connection)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            if self._tls and first and first[0] == _TLS:
                decrypted = partial(Decrypted, choose)
                await accept(
                    decrypted, connection, ssl=self._tls(), ssl_handshake_timeout=STALL_TIMEOUT_S
                )
                return
            if self._may_be_unencrypted(first, connection) and (factory := choose(first)):
                await accept(factory, connection)
                return
        except OSError as error:
            logger.debug("a connection failed before its protocol was chosen: %r", error)
        connection.close()

    def _may_be_unencrypted(self, first: bytes, connection: socket.socket) -> bool:
        if first and first[0] == _TLS:
            host = connection.getpeername()[0]
            warn_rate_limited(logger, "refused TLS from %s: this node has no --tls-cert", host)
            return False
        # With TLS on, only HTTP may be unencrypted, and it then serves only probes.
        if self._tls and first and (first[0] < _TLS or PREAMBLE.startswith(first)):
            warn_rate_limited(
                logger, "refused %s, which did not use TLS", connection.getpeername()[0]
            )
            return False
        return True

    def _choose(self, connection: socket.socket, is_overflow: bool, first: bytes) -> Factory | None:
        if not first or first[0] == _TLS:
            return None
        if first[0] < _TLS:
            return None if is_overflow else self.kafka
        if not PREAMBLE.startswith(first):
            return partial(self._http, is_overflow)
        if connection in self._overflow:
            self._overflow.remove(connection)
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
        async with asyncio.timeout(STALL_TIMEOUT_S):
            await readable.wait()
    finally:
        loop.remove_reader(connection)
    return connection.recv(len(PREAMBLE), socket.MSG_PEEK)
