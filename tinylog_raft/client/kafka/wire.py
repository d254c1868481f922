"""Blocking Kafka connections, and the field types of the protocol."""

import select
import socket
import ssl
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tinylog_raft.security.credentials import Credentials
from tinylog_raft.security.scram import ScramClient, ScramError
from tinylog_raft.security.tls import why_untrusted
from tinylog_raft.util.address import split_address

SILENCE_MAX_S = 15.0
REPLY_BYTES_MAX = 1 << 30

_SASL_HANDSHAKE, _API_VERSIONS, _SASL_AUTHENTICATE = 17, 18, 36
_MECHANISM = "SCRAM-SHA-256"


class Message(NamedTuple):
    api_key: int
    version: int
    body: bytes
    is_answered: bool = True


def string(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return struct.pack(">h", len(encoded)) + encoded


def array(items: list[bytes]) -> bytes:
    return b"".join([struct.pack(">i", len(items)), *items])


class Reply:
    """A cursor over the body of a response. Raises struct.error if that ends early."""

    def __init__(self, body: bytes) -> None:
        self._body = memoryview(body)
        self._at = 0

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f">{layout}", self._take(struct.calcsize(f">{layout}")))

    def text(self) -> str:
        return str(self._take(*self.numbers("h")), errors="replace")

    def blob(self) -> memoryview:
        return self._take(*self.numbers("i"))

    def items(self) -> range:
        return range(*self.numbers("i"))

    def skip_array(self, item_bytes: int) -> None:
        self._take(len(self.items()) * item_bytes)

    def partitions(self) -> Iterator[int]:
        """Stops at the start of each partition, in an array of topics."""
        for _ in self.items():
            self.text()
            yield from self.items()

    def _take(self, size: int) -> memoryview:
        start, self._at = self._at, self._at + max(size, 0)  # A null field has length -1.
        if self._at > len(self._body):
            raise struct.error("the reply ends early")
        return self._body[start : self._at]


class Connections:
    """Threads may share this: each request has a connection to itself until it is answered."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._idle: defaultdict[str, list[socket.socket]] = defaultdict(list)

    def call(self, address: str, message: Message) -> Reply:
        connection = self._take_idle(address) or _connect(address, self._credentials)
        try:
            _send(connection, message)
            body = _receive(connection) if message.is_answered else b""
        except OSError:
            connection.close()
            raise
        self._idle[address].append(connection)
        return Reply(body)

    def _take_idle(self, address: str) -> socket.socket | None:
        while True:
            try:
                connection = self._idle[address].pop()
            except IndexError:
                return None
            hung_up = select.poll()
            hung_up.register(connection, select.POLLIN)
            if not hung_up.poll(0):
                return connection
            connection.close()


def _connect(address: str, credentials: Credentials) -> socket.socket:
    try:
        connection = socket.create_connection(split_address(address), SILENCE_MAX_S)
    except ValueError:
        raise OSError(0, "not a host name") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        if credentials.tls:
            host, _ = split_address(address)
            connection = credentials.tls.wrap_socket(connection, server_hostname=host)
        if credentials.user:
            _log_in(connection, credentials)
    except OSError as error:
        connection.close()
        if isinstance(error, ssl.SSLError):
            raise OSError(0, why_untrusted(error)) from None
        raise
    return connection


def _log_in(connection: socket.socket, credentials: Credentials) -> None:
    def ask(api_key: int, version: int, body: bytes) -> Reply:
        _send(connection, Message(api_key, version, body))
        reply = Reply(_receive(connection))
        if reply.numbers("h") != (0,):
            raise OSError(0, "wrong user name or password")
        return reply

    def exchange(token: bytes) -> bytes:
        reply = ask(_SASL_AUTHENTICATE, 0, struct.pack(">i", len(token)) + token)
        reply.text()
        return bytes(reply.blob())

    try:
        served = ask(_API_VERSIONS, 0, b"")
        if _SASL_HANDSHAKE in [served.numbers("hhh")[0] for _ in served.items()]:  # It has users.
            ask(_SASL_HANDSHAKE, 1, string(_MECHANISM))
            scram = ScramClient(_MECHANISM, credentials.user, credentials.password)
            scram.check(exchange(scram.prove(exchange(scram.first))))
    except (ScramError, struct.error):
        raise OSError(0, "it did not prove that it knows this user") from None


def _send(connection: socket.socket, message: Message) -> None:
    header = struct.pack(">hhi", message.api_key, message.version, 0) + string("tinylog")
    size = struct.pack(">i", len(header) + len(message.body))
    unsent = memoryview(b"".join([size, header, message.body]))
    while unsent:  # `sendall` would time out on a link that is merely slow.
        unsent = unsent[connection.send(unsent) :]


def _receive(connection: socket.socket) -> bytes:
    size, _correlation_id = struct.unpack(">ii", _receive_exactly(connection, 8))
    if not 4 <= size <= REPLY_BYTES_MAX:
        raise OSError(0, "not a Kafka reply")
    return _receive_exactly(connection, size - 4)


def _receive_exactly(connection: socket.socket, size: int) -> bytes:
    pieces = []
    while size:
        piece = connection.recv(min(size, 1 << 20))
        if not piece:
            raise OSError(0, "connection closed")
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)
