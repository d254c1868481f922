"""How a connection between nodes opens: a preamble, a hello, and the answer to it."""

import asyncio
from typing import Literal

import msgspec

from tinylog_raft.address import split_address
from tinylog_raft.metadata.state import Member, NodeId, Role

PREAMBLE = b"TLOG"
PROTOCOL = 1
HANDSHAKE_BYTES_MAX = 64 << 10
HANDSHAKE_S = 2.0

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)

# Raft and heartbeats have a connection of their own, so they never queue behind records.
Lane = Literal["control", "records", "probe"]


class Founding(msgspec.Struct, frozen=True):
    cluster_id: str
    members: list[Member]
    default_topic_uuid: bytes


class Hello(msgspec.Struct, frozen=True):
    protocol: int
    lane: Lane
    sender: NodeId = 0
    address: str = ""
    cluster_id: str = ""
    identity: str = ""
    recipient: str = ""  # An identity, since a wiped node at the same address is someone else.


class Answer(msgspec.Struct, frozen=True):
    identity: str
    address: str
    peers: list[str]
    founding: Founding | None = None
    refusal: str | None = None
    roles: tuple[Role, ...] = ("logs", "groups")


_encode_into = msgspec.msgpack.Encoder().encode_into


def framed(message: object) -> bytearray:
    frame = bytearray(4)
    _encode_into(message, frame, 4)
    frame[:4] = (len(frame) - 4).to_bytes(4)
    return frame


async def probe(address: str) -> Answer | None:
    """Who is at this address; None unless a node answers in time."""
    try:
        async with asyncio.timeout(HANDSHAKE_S):
            reader, writer = await asyncio.open_connection(*split_address(address))
            try:
                writer.write(PREAMBLE + framed(Hello(PROTOCOL, "probe")))
                size = int.from_bytes(await reader.readexactly(4))
                if size > HANDSHAKE_BYTES_MAX:
                    return None
                return msgspec.msgpack.decode(await reader.readexactly(size), type=Answer)
            finally:
                writer.close()
    except (OSError, EOFError, *UNDECODABLE):
        return None
