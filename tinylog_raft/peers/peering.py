"""Opens a connection between nodes, with TLS and proof of the cluster secret if they are set.

Each side sends a random challenge, and proves that it has the secret with a keyed hash of both
challenges. The connecting side proves first, so that a stranger who connects gets no hash to test
guesses against. The ordinary handshake then follows, exactly as it does without a secret.

While the secret is being changed, a node has two. It proves both, and accepts a proof of either.
"""

import asyncio
import hmac
import logging
import secrets
import ssl
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from tinylog_raft.net.framing import FramedProtocol
from tinylog_raft.peers.handshake import (
    HANDSHAKE_BYTES_MAX,
    HANDSHAKE_S,
    PREAMBLE,
    PROTOCOL,
    UNDECODABLE,
    WELCOME_BYTES_MAX,
    Answer,
    Hello,
    framed,
)
from tinylog_raft.security.policy import Security
from tinylog_raft.security.tls import why_untrusted
from tinylog_raft.util.address import split_address
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

_CHALLENGE_BYTES = 32
_PROVE_WITHIN_S = 10.0
_TLS_SHUTDOWN_S = 1.0
_OTHER_SECRET = "it has another cluster secret; give every node the same --cluster-secret-file"


class UntrustedPeerError(ConnectionError):
    """The other side answered, but it and this node do not trust each other. The text says why."""


async def connect_to_peer(address: str, security: Security, protocol: asyncio.BaseProtocol) -> None:
    """Connect to a node, and give `protocol` the connection once each side trusts the other.

    Every connection to a peer is opened here. It raises OSError, and has no timeout of its own.
    """
    initiator = _Initiator(security.secrets, protocol) if security.secrets else None
    tls: dict[str, Any] = {}
    if security.client_tls:
        tls = {"ssl": security.client_tls(), "ssl_shutdown_timeout": _TLS_SHUTDOWN_S}
    loop = asyncio.get_running_loop()
    try:
        transport, _ = await loop.create_connection(
            lambda: initiator or protocol, *split_address(address), **tls
        )
    except ssl.SSLError as error:
        raise _untrusted(address, f"{why_untrusted(error)}; check --tls-ca") from None
    try:
        if initiator and (refusal := await initiator.refusal):
            raise _untrusted(address, refusal)
    except BaseException:
        transport.abort()
        raise


async def probe(address: str, security: Security, hello: Hello | None = None) -> Answer | None:
    """Ask the node at `address` who it is. Return None unless a trusted node answers in time."""
    hello = hello or Hello(PROTOCOL, "probe")
    reader = asyncio.StreamReader()
    connected: asyncio.Queue[asyncio.StreamWriter] = asyncio.Queue()
    protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: connected.put_nowait(writer))
    try:
        async with asyncio.timeout(HANDSHAKE_S):
            await connect_to_peer(address, security, protocol)
            writer = await connected.get()
            try:
                if writer.is_closing():
                    return None
                writer.write(PREAMBLE + framed(hello))
                size = int.from_bytes(await reader.readexactly(4))
                if size > (WELCOME_BYTES_MAX if hello.lane == "join" else HANDSHAKE_BYTES_MAX):
                    return None
                answer = msgspec.msgpack.decode(await reader.readexactly(size), type=Answer)
            finally:
                writer.close()
            if answer.refusal:
                raise _untrusted(address, answer.refusal)
            return answer
    except (OSError, EOFError, *UNDECODABLE):
        return None


def _untrusted(address: str, reason: str) -> UntrustedPeerError:
    warn_rate_limited(
        logger, "cannot connect to the peer at %s: %r", address, reason[:200], about=address
    )
    return UntrustedPeerError(reason)


class _Step(msgspec.Struct, frozen=True):
    """Any message of the exchange. A node that has no secret reads the first one as a probe."""

    challenge: bytes = b""
    proof: bytes = b""
    protocol: int = PROTOCOL
    lane: str = "probe"
    # A released node reads only `proof`, so that is the old secret's, and the new one's is here.
    new_proof: bytes = b""

    def has_one_of(self, proofs: list[bytes]) -> bool:
        given = self.proof, self.new_proof
        return any(hmac.compare_digest(one, proof) for one in given for proof in proofs)


def _proving(proofs: list[bytes]) -> _Step:
    return _Step(proof=proofs[-1], new_proof=proofs[0])


class _Exchange(FramedProtocol):
    frame_bytes_max = HANDSHAKE_BYTES_MAX

    def __init__(self, known: tuple[bytes, ...]) -> None:
        super().__init__()
        self._known = known
        self.mine = secrets.token_bytes(_CHALLENGE_BYTES)
        self.theirs = b""

    def on_step(self, step: _Step) -> None:
        raise NotImplementedError

    def on_frame(self, frame: memoryview) -> None:
        try:
            step = msgspec.msgpack.decode(frame, type=_Step)
        except UNDECODABLE:
            self.close()
        else:
            self.on_step(step)

    def proofs(self, by: Literal[b"caller", b"called"], first: bytes, second: bytes) -> list[bytes]:
        # `by` names the connecting or the accepting side. Its bytes are part of the peer protocol.
        message = b"tinylog peer " + by + first + second
        return [hmac.digest(secret, message, "sha256") for secret in self._known]

    def switch_to(self, protocol: asyncio.BaseProtocol) -> None:
        self.is_open = False  # Neither side sends ahead, so nothing is left to read.
        switch_protocol(self.transport, protocol)


class _Initiator(_Exchange):
    """The connecting side of the exchange. `refusal` resolves to None if both proofs hold."""

    def __init__(self, known: tuple[bytes, ...], protocol: asyncio.BaseProtocol) -> None:
        super().__init__(known)
        self._protocol = protocol
        self.refusal: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.write(PREAMBLE + framed(_Step(challenge=self.mine)))

    def on_step(self, step: _Step) -> None:
        if self.refusal.done():
            return
        if self.theirs:
            if step.has_one_of(self.proofs(b"called", self.mine, self.theirs)):
                self.switch_to(self._protocol)
                self.refusal.set_result(None)
            else:
                self.refusal.set_result(_OTHER_SECRET)
        elif len(step.challenge) == _CHALLENGE_BYTES:
            self.theirs = step.challenge
            self.transport.write(framed(_proving(self.proofs(b"caller", self.mine, self.theirs))))
        else:
            self.refusal.set_result("it has no --cluster-secret-file, and this node has one")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.refusal.done():
            self.refusal.set_exception(ConnectionResetError())
            # Mark the exception as retrieved, because nothing awaits it if the attempt was
            # cancelled.
            self.refusal.exception()


class Gate(_Exchange):
    """The accepting side of the exchange. It switches to `inner` once the secret is proved."""

    preamble = PREAMBLE

    def __init__(self, known: tuple[bytes, ...], inner: Callable[[], asyncio.BaseProtocol]) -> None:
        super().__init__(known)
        self._inner = inner

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(_PROVE_WITHIN_S, self.transport.abort)

    def on_step(self, step: _Step) -> None:
        if self.theirs:
            if step.has_one_of(self.proofs(b"caller", self.theirs, self.mine)):
                proofs = self.proofs(b"called", self.theirs, self.mine)
                self.transport.write(framed(_proving(proofs)))
                self._deadline.cancel()
                self.switch_to(self._inner())
            else:
                self._refuse(_OTHER_SECRET)
        elif len(step.challenge) == _CHALLENGE_BYTES:
            self.theirs = step.challenge
            self.transport.write(framed(_Step(challenge=self.mine)))
        else:
            self._refuse("it needs the cluster's secret; give this node --cluster-secret-file")

    def _refuse(self, reason: str) -> None:
        peer = self.transport.get_extra_info("peername")
        warn_rate_limited(
            logger, "refused a peer at %s that lacks the cluster secret", peer and peer[0]
        )
        self.transport.write(framed(Answer("", "", [], refusal=reason)))
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._deadline.cancel()


def switch_protocol(transport: asyncio.Transport, protocol: asyncio.BaseProtocol) -> None:
    transport.pause_reading()  # uvloop chooses how it reads for a protocol when reading starts.
    transport.set_protocol(protocol)
    transport.resume_reading()
    protocol.connection_made(transport)
