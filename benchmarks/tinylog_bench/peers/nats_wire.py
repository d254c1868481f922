"""The part of the NATS protocol that the measures need, on a blocking socket."""

import itertools
import secrets
import socket
from time import perf_counter
from typing import Any

import msgspec

from tinylog_bench.peers.system import TIMEOUT_S
from tinylog_bench.topics import BenchError
from tinylog_raft.errors import UnavailableError
from tinylog_raft.util.address import split_address

_CONNECT = b'CONNECT {"verbose":false,"headers":true,"no_responders":true}\r\n'


class Connection:
    """A connection to one server. It subscribes to every subject below its `inbox`."""

    def __init__(self, address: str) -> None:
        try:
            self._socket = socket.create_connection(split_address(address), TIMEOUT_S)
        except ConnectionRefusedError:
            raise UnavailableError(f"nothing listens at {address}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = bytearray()
        self._request_numbers = itertools.count()
        self.inbox = b"_INBOX." + secrets.token_hex(4).encode()
        self.send(_CONNECT + b"SUB %b.> 1\r\n" % self.inbox)

    def close(self) -> None:
        self._socket.close()

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def request(self, subject: str, payload: bytes = b"", timeout_s: float = TIMEOUT_S) -> Any:
        """Return the JSON answer. Raise UnavailableError if there is none, or if it is an error."""
        reply = b"%b.%d" % (self.inbox, next(self._request_numbers))
        self.send(b"PUB %b %b %d\r\n%b\r\n" % (subject.encode(), reply, len(payload), payload))
        deadline = perf_counter() + timeout_s
        while (message := self.next_message(deadline))[0] != reply:
            pass  # Skip the answer to a request that timed out.
        return parse_answer(message[1])

    def next_message(self, deadline: float) -> tuple[bytes, bytes]:
        """Return the next message's subject and payload."""
        received = self._received
        while True:
            line_end = received.find(b"\r\n")
            if line_end < 0:
                self._receive(deadline)
                continue
            verb, *fields = bytes(received[:line_end]).split()
            start = line_end + 2
            if verb in (b"MSG", b"HMSG"):
                end = start + int(fields[-1])
                while len(received) < end + 2:
                    self._receive(deadline)
                payload = bytes(received[start + (int(fields[-2]) if verb == b"HMSG" else 0) : end])
                del received[: end + 2]
                return fields[0], payload
            del received[:start]
            if verb == b"PING":
                self.send(b"PONG\r\n")
            elif verb == b"-ERR":
                raise BenchError(f"NATS refused: {b' '.join(fields).decode()}")

    def _receive(self, deadline: float) -> None:
        self._socket.settimeout(max(deadline - perf_counter(), 0.001))
        try:
            data = self._socket.recv(1 << 16)
        except TimeoutError:
            raise UnavailableError("JetStream did not answer in time") from None
        if not data:
            raise BenchError("a node closed its connection")
        self._received += data


def parse_answer(payload: bytes) -> Any:
    if not payload:
        raise UnavailableError("JetStream has no responder")
    answer = msgspec.json.decode(payload)
    if "error" in answer:
        raise UnavailableError(f"JetStream refused: {answer['error'].get('description')}")
    return answer
