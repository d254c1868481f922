"""Blocking connections to Kafka brokers, with TLS and a SCRAM login."""

import select
import socket
import ssl
import struct
from collections import defaultdict

from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import Message, Reply, blob, string
from tinylog_raft.security.credentials import Credentials
from tinylog_raft.security.passwords import HASHES
from tinylog_raft.security.scram import ScramClient, ScramError
from tinylog_raft.security.tls import why_untrusted
from tinylog_raft.util.address import split_address

SILENCE_MAX_S = 15.0
REPLY_BYTES_MAX = 1 << 30


class _LoginRefusedError(OSError):
    pass


class Connections:
    """A pool of connections that threads may share.

    Each request has a connection to itself until it is answered.
    """

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self._mechanisms = list(HASHES)  # The one that last worked is first.
        self._is_closed = False
        self._idle: defaultdict[str, list[socket.socket]] = defaultdict(list)

    def call(self, address: str, message: Message) -> Reply:
        connection = self._take_idle(address) or self._open(address)
        try:
            _send(connection, message)
            body = _receive(connection) if message.is_answered else b""
        except OSError:
            connection.close()
            raise
        self._idle[address].append(connection)
        if self._is_closed:
            self.close()
        return Reply(body)

    def close(self) -> None:
        """Close the idle connections now, and each of the others once it is answered."""
        self._is_closed = True
        for address in list(self._idle):
            while connection := self._take_idle(address):
                connection.close()

    def _open(self, address: str) -> socket.socket:
        """A user may have only one mechanism, and a node does not say which."""
        usual, other = self._mechanisms
        try:
            return _connect(address, self.credentials, usual)
        except _LoginRefusedError:
            connection = _connect(address, self.credentials, other)
            self._mechanisms = [other, usual]
            return connection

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


def _connect(address: str, credentials: Credentials, mechanism: str) -> socket.socket:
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
            _log_in(connection, credentials, mechanism)
    except OSError as error:
        connection.close()
        if isinstance(error, ssl.SSLError):
            raise OSError(0, why_untrusted(error)) from None
        raise
    return connection


def _log_in(connection: socket.socket, credentials: Credentials, mechanism: str) -> None:
    def ask(api_key: ApiKey, version: int, body: bytes) -> Reply:
        _send(connection, Message(api_key, version, body))
        reply = Reply(_receive(connection))
        if reply.numbers("h") != (Code.NONE,):
            raise _LoginRefusedError(0, "wrong user name or password")
        return reply

    def exchange(token: bytes) -> bytes:
        reply = ask(ApiKey.SASL_AUTHENTICATE, 0, blob(token))
        reply.text()
        return bytes(reply.blob())

    try:
        served = ask(ApiKey.API_VERSIONS, 0, b"")
        api_keys = [served.numbers("hhh")[0] for _ in served.items()]
        if ApiKey.SASL_HANDSHAKE in api_keys:  # Only a node that has users offers it.
            ask(ApiKey.SASL_HANDSHAKE, 1, string(mechanism))
            scram = ScramClient(mechanism, credentials.user, credentials.password)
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
