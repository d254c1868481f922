"""The messages that open a connection between nodes: a preamble, a `Hello`, and an `Answer`."""

import struct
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
    """The cluster that a node bootstrapped or joined. After a join, it lists only that node."""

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
    # The recipient's identity. An address would not do: a wiped node there is a different member.
    recipient: str = ""
    roles: tuple[NodeRole, ...] = ()  # Only a joining node sends its roles and rack.
    rack: str = ""


class Welcome(msgspec.Struct, frozen=True):
    """The answer to a joining node, which repeats its request until it receives `raft_rows`."""

    waiting_for: str = ""
    member: NodeInfo | None = None
    raft_rows: dict[bytes, bytes | None] = {}


class Answer(msgspec.Struct, frozen=True):
    identity: str
    address: str
    peers: list[str]
    # Fields are sent by name, and released nodes know this one as "founding".
    bootstrap: BootstrapRecord | None = msgspec.field(default=None, name="founding")
    refusal: str | None = None
    roles: tuple[NodeRole, ...] = ("logs", "groups")
    is_removed: bool = False  # Whether the node that sent the `Hello` was removed from the cluster.
    welcome: Welcome | None = None


_encode_into = msgspec.msgpack.Encoder().encode_into
_put_length = struct.Struct(">I").pack_into
_SMALL_FRAME_BYTES = 256


def framed(message: object) -> bytearray:
    frame = bytearray(_SMALL_FRAME_BYTES)
    _encode_into(message, frame, 4)  # It grows or shrinks the frame to fit.
    _put_length(frame, 0, len(frame) - 4)
    return frame
