"""How a connection between nodes opens: a preamble, a hello, and the answer to it."""

from typing import Literal

import msgspec

from tinylog_raft.metadata.state import NodeId, NodeInfo, NodeRole

PREAMBLE = b"TLOG"
PROTOCOL = 1
HANDSHAKE_BYTES_MAX = 64 << 10
WELCOME_BYTES_MAX = 64 << 20
HANDSHAKE_S = 2.0

UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)

# Raft and heartbeats have a connection of their own, so they never queue behind records.
Lane = Literal["control", "records", "probe", "join"]


class BootstrapRecord(msgspec.Struct, frozen=True):
    """How a node came to have its cluster. A joiner's names only itself."""

    cluster_id: str
    members: list[NodeInfo]
    default_topic_uuid: bytes


class Hello(msgspec.Struct, frozen=True):
    protocol: int
    lane: Lane
    sender: NodeId = 0
    address: str = ""
    cluster_id: str = ""
    identity: str = ""
    recipient: str = ""  # An identity, since a wiped node at the same address is someone else.
    roles: tuple[NodeRole, ...] = ()  # A joiner's, as is the rack.
    rack: str = ""


class Welcome(msgspec.Struct, frozen=True):
    """The answer to a joiner, who asks again until it has `raft_rows`."""

    waiting_for: str = ""
    member: NodeInfo | None = None
    raft_rows: dict[bytes, bytes | None] = {}


class Answer(msgspec.Struct, frozen=True):
    identity: str
    address: str
    peers: list[str]
    founding: BootstrapRecord | None = None
    refusal: str | None = None
    roles: tuple[NodeRole, ...] = ("logs", "groups")
    is_removed: bool = False  # The caller.
    welcome: Welcome | None = None


_encode_into = msgspec.msgpack.Encoder().encode_into


def framed(message: object) -> bytearray:
    frame = bytearray(4)
    _encode_into(message, frame, 4)
    frame[:4] = (len(frame) - 4).to_bytes(4)
    return frame
