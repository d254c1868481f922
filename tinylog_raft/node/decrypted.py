"""Adapters between a TLS transport and the Kafka, HTTP or peer protocol inside it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, cast

from tinylog_raft.net.framing import FramedProtocol
from tinylog_raft.net.memory_pool import STALL_TIMEOUT_S
from tinylog_raft.peers.handshake import PREAMBLE
from tinylog_raft.peers.peering import switch_protocol
from tinylog_raft.records.batch import Buffer

Factory = Callable[[], asyncio.BaseProtocol]

_CHUNK_BYTES = 64 << 10
_DELEGATED_METHODS = ("abort", "can_write_eof", "get_extra_info", "pause_reading", "resume_reading")


class Decrypted(asyncio.Protocol):
    """Chooses a TLS connection's protocol from its first decrypted bytes.

    Those bytes cannot be peeked at on the socket, so this reads them and passes them on.
    """

    def __init__(self, choose: Callable[[bytes], Factory | None]) -> None:
        self._choose = choose

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(STALL_TIMEOUT_S, self._transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        self._deadline.cancel()
        first = data[: len(PREAMBLE)]
        factory = self._choose(first)
        if factory is None:
            self._transport.abort()
            return
        protocol = factory()
        fed = _Feeder(protocol) if isinstance(protocol, FramedProtocol) else protocol
        if not PREAMBLE.startswith(first):
            fed = _ChunkedWriter(cast(asyncio.Protocol, fed))
        switch_protocol(self._transport, fed)
        cast(asyncio.Protocol, fed).data_received(data)


class _Feeder(asyncio.Protocol):
    """Passes everything that TLS has decrypted to a `FramedProtocol` at once.

    uvloop would fill the protocol's own buffer only once per loop iteration, and drop the rest if
    the client closed meanwhile, as a producer with acks=0 does.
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

    def eof_received(self) -> None:
        self._framed.eof_received()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._framed.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._framed.eof_received()  # TLS does not call this if the socket closes first.
        self._framed.connection_lost(exc)

    def pause_writing(self) -> None:
        self._framed.pause_writing()

    def resume_writing(self) -> None:
        self._framed.resume_writing()


class _ChunkedWriter(asyncio.Protocol):
    """Wraps a client's transport, and passes a large response to TLS one chunk at a time.

    Otherwise TLS would encrypt the whole response into buffers that it neither reports nor shrinks.
    """

    def __init__(self, inner: asyncio.Protocol) -> None:
        self._inner = inner
        self._unsent: deque[memoryview] = deque()
        self._is_blocked = self._is_inner_paused = self._is_closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(_CHUNK_BYTES)
        # If the socket closes while reading is paused, TLS drops what it has not decrypted.
        # With this limit it stops reading the socket as soon as it holds any.
        cast(Any, transport).set_read_buffer_limits(1, 0)
        for name in _DELEGATED_METHODS:
            setattr(self, name, getattr(transport, name))
        self._inner.connection_made(cast(asyncio.Transport, self))

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def eof_received(self) -> None:
        self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unsent.clear()
        self._is_closing = True
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._is_blocked = True

    def resume_writing(self) -> None:
        self._is_blocked = False
        asyncio.get_running_loop().call_soon(self._send)

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._inner

    def get_write_buffer_size(self) -> int:
        return sum(map(len, self._unsent))

    def writelines(self, parts: Iterable[Buffer]) -> None:
        self.write(b"".join(parts))

    def write(self, data: Buffer) -> None:
        if data and not self._is_closing:
            self._unsent.append(memoryview(bytes(data)))
            self._send()

    def is_closing(self) -> bool:
        return self._is_closing or self._transport.is_closing()

    def close(self) -> None:
        self._is_closing = True
        if not self._unsent:
            self._transport.close()

    def _send(self) -> None:
        unsent, transport = self._unsent, self._transport
        while unsent and not self._is_blocked and not transport.is_closing():
            data = unsent.popleft()
            if len(data) > _CHUNK_BYTES:
                unsent.appendleft(data[_CHUNK_BYTES:])
            transport.write(data[:_CHUNK_BYTES])
        if self._is_closing and not unsent:
            transport.close()
        elif self._is_inner_paused != bool(unsent):
            self._is_inner_paused = bool(unsent)
            (self._inner.pause_writing if unsent else self._inner.resume_writing)()
