"""The connections between members. Each node keeps two open to every other node."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable
from typing import Protocol, TypeVarTuple
from weakref import WeakSet

import msgspec

from tinylog_raft.core.core import TICK_S, Core
from tinylog_raft.core.messages import PeerMessage
from tinylog_raft.metadata.membership import MEMBERS_MAX
from tinylog_raft.metadata.state import NodeId, NodeInfo
from tinylog_raft.net.framing import FramedProtocol
from tinylog_raft.peers.handshake import (
    HANDSHAKE_BYTES_MAX,
    HANDSHAKE_S,
    PREAMBLE,
    PROTOCOL,
    UNDECODABLE,
    Answer,
    Hello,
    Lane,
    framed,
)
from tinylog_raft.peers.peering import connect_to_peer
from tinylog_raft.replication.messages import (
    Copy,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
    WantCopy,
)
from tinylog_raft.security.policy import Security
from tinylog_raft.util.address import split_address

logger = logging.getLogger(__name__)

_Args = TypeVarTuple("_Args")

_RECONNECT_S = 0.2
_QUEUED_BYTES_MAX = 16 << 20  # Past this, a message to a stalled peer is dropped.
_DEAD_LINK_MS = 5000
_decode: Callable[[memoryview], PeerMessage] = msgspec.msgpack.Decoder(PeerMessage).decode


class _Driver(Protocol):
    """The part of the broker that the links use."""

    core: Core
    has_ended: bool

    def step(self, action: Callable[[*_Args], object], *args: *_Args) -> None: ...
    def on_removed(self) -> None: ...


class _Link(FramedProtocol):
    frame_bytes_max = HANDSHAKE_BYTES_MAX

    def __init__(self) -> None:
        super().__init__()
        self.node = 0  # The peer's id, or 0 until the handshake is done.
        self.driver: _Driver | None = None
        # On a link that receives fetches, this is the table of links that responses are sent on.
        self.answering: dict[NodeId, _Link] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Otherwise TCP's own back-off would keep a healed link idle for minutes.
            endpoint = transport.get_extra_info("socket")
            endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAD_LINK_MS)

    def admit(self, node: NodeId, driver: _Driver) -> None:
        self.node, self.driver, self.step = node, driver, driver.step
        self.frame_bytes_max = FramedProtocol.frame_bytes_max

    def on_handshake(self, frame: memoryview) -> None:
        raise NotImplementedError

    def on_frame(self, frame: memoryview) -> None:
        try:
            if self.driver is None:
                self.on_handshake(frame)
                return
            message = _decode(frame)
        except UNDECODABLE as error:
            self.on_garbage(f"a malformed message: {str(error)[:200]}")
            return
        if self.answering is not None:
            # Respond on the link that last brought a request. The last one accepted may be dead,
            # because a node that was stalled accepts old connections in any order.
            self.answering[self.node] = self
        self.driver.step(self.driver.core.receive, self.node, message)

    def on_garbage(self, what: str) -> None:
        logger.warning("closing a peer's connection after %s", what)
        self.close()

    def send(self, message: object) -> None:
        if self.is_open and self.transport.get_write_buffer_size() < _QUEUED_BYTES_MAX:
            self.transport.write(framed(message))


class Inbound(_Link):
    preamble = PREAMBLE

    def __init__(self, greet: Callable[["Inbound", Hello], Answer]) -> None:
        super().__init__()
        self._greet = greet

    def on_handshake(self, frame: memoryview) -> None:
        self.send(self._greet(self, msgspec.msgpack.decode(frame, type=Hello)))
        if self.driver is None:
            self.close()


class _Outbound(_Link):
    def __init__(self, node: NodeId, driver: _Driver, hello: Hello) -> None:
        super().__init__()
        self._target = node, driver
        self._hello = hello
        self.refusal: str | None = None
        self.answered = asyncio.Event()
        self.closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # Write the hello now. Later, a reset may have closed the transport, and `write` would
        # raise.
        self.transport.write(PREAMBLE + framed(self._hello))

    def on_handshake(self, frame: memoryview) -> None:
        answer = msgspec.msgpack.decode(frame, type=Answer)
        self.refusal = answer.refusal
        if answer.is_removed:
            self._target[1].on_removed()
        elif self.refusal is None:
            self.admit(*self._target)
        self.answered.set()

    def after_frames(self) -> None:
        if self.is_mid_frame and self.driver:
            self.driver.step(self.driver.core.on_receiving, self.node)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.answered.set()
        self.closed.set()


class Links:
    """Keeps two connections open to each other member, and picks one for each message.

    One carries Raft and heartbeats, and the other fetches records. A response to a fetch goes back
    on the connection that brought the request.
    """

    def __init__(self, driver: _Driver, address: str, security: Security) -> None:
        self._driver = driver
        self._security = security
        self._address = address
        self._control: dict[NodeId, _Link] = {}
        self._asking: dict[NodeId, _Link] = {}
        self._answering: dict[NodeId, _Link] = {}
        self._links_by_kind: dict[type, dict[NodeId, _Link]] = {
            **dict.fromkeys((ReplicaFetchRequest, WantCopy), self._asking),
            **dict.fromkeys((ReplicaFetchResponse, SessionLost, Copy), self._answering),
        }
        # Addresses that peers reported. After a node moves, they are newer than the metadata.
        self._heard_addresses: dict[NodeId, str] = {}
        self._reconnect_now: dict[tuple[NodeId, Lane], asyncio.Event] = {}
        self._refusals: dict[NodeId, str] = {}
        self._inbound: WeakSet[Inbound] = WeakSet()
        # Nodes that say they joined after the last change that this node has heard of.
        self._newcomers: dict[NodeId, NodeInfo] = {}

    def _peers(self) -> dict[NodeId, NodeInfo]:
        core = self._driver.core
        known = self._newcomers | core.state.members
        return {
            node: member
            for node, member in known.items()
            if node != core.context.me and not core.state.was_removed(node)
        }

    def is_removed(self, hello: Hello) -> bool:
        state = self._driver.core.state
        is_ours = hello.cluster_id == state.cluster_id and hello.sender > 0
        return is_ours and state.was_removed(hello.sender)

    def send(self, to: NodeId, message: object) -> None:
        if link := self._links_by_kind.get(type(message), self._control).get(to):
            link.send(message)

    def admit(self, link: Inbound, hello: Hello) -> str | None:
        """Accept a member's connection, or return the reason for refusing it."""
        core = self._driver.core
        me = core.metadata_log.member
        if hello.protocol != PROTOCOL:
            return f"it speaks peer protocol {PROTOCOL}, not {hello.protocol}"
        if hello.cluster_id != core.state.cluster_id:
            return f"it belongs to another cluster, {core.state.cluster_id}"
        if hello.recipient != me.identity:
            return f"it is node {me.id}, not the node that was expected at this address"
        split_address(hello.address)
        if hello.sender > core.state.last_node_id and len(self._newcomers) < MEMBERS_MAX:
            self._newcomers[hello.sender] = NodeInfo(hello.sender, hello.identity, hello.address)
        sender = self._peers().get(hello.sender)
        if sender is None or sender.identity != hello.identity:
            return "it does not know this node as a member"
        self._inbound.add(link)
        link.admit(sender.id, self._driver)
        if hello.lane == "records":
            link.answering = self._answering
        self.on_found(sender.identity, hello.address)
        if event := self._reconnect_now.get((sender.id, hello.lane)):
            event.set()
        return None

    def on_found(self, identity: str, address: str) -> None:
        """Connect to the node with this identity at this address, whatever the metadata says."""
        split_address(address)
        for node, member in self._peers().items():
            if member.identity == identity:
                self._heard_addresses[node] = address

    async def run(self) -> None:
        core = self._driver.core
        lanes: dict[Lane, dict[NodeId, _Link]] = {"control": self._control, "records": self._asking}
        connecting: dict[NodeId, list[asyncio.Task[None]]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                last, newcomers = core.state.last_node_id, self._newcomers.items()
                self._newcomers = {node: member for node, member in newcomers if node > last}
                peers = self._peers()
                for node in peers.keys() - connecting:
                    connecting[node] = [
                        tasks.create_task(self._keep_connected(node, *lane))
                        for lane in lanes.items()
                    ]
                for node in connecting.keys() - peers:
                    for task in connecting.pop(node):
                        task.cancel()
                    self._disconnect(node)
                await asyncio.sleep(TICK_S)

    def _disconnect(self, node: NodeId) -> None:
        """Close a removed node's links. It then connects again, and is told that it was removed."""
        for link in list(self._inbound):
            if link.node == node and link.is_open:
                link.close()
        for links in self._control, self._asking, self._answering:
            links.pop(node, None)

    async def _keep_connected(self, node: NodeId, lane: Lane, links: dict[NodeId, _Link]) -> None:
        driver = self._driver
        reconnect_now = self._reconnect_now[node, lane] = asyncio.Event()
        while not driver.has_ended and (member := self._peers().get(node)):
            reconnect_now.clear()
            link = _Outbound(node, driver, self._hello(member, lane))
            try:
                await self._connect(link, member)
                links[node] = link
                if lane == "records":
                    driver.step(driver.core.on_connected, node)
                await link.closed.wait()
                continue  # Reconnect at once: a refusal is the quickest sign that it died.
            except ConnectionError:
                # If the node has connected to this one meanwhile, the refusal is out of date.
                if lane == "control" and not reconnect_now.is_set():
                    driver.step(driver.core.on_refused, node)
            except (OSError, UnicodeError) as error:  # A bad host name raises UnicodeError.
                logger.debug("cannot reach node %d: %r", node, error)
            finally:
                if link.is_open:
                    link.close()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECONNECT_S):  # `wait_for` can swallow a cancellation.
                    await reconnect_now.wait()

    def _hello(self, member: NodeInfo, lane: Lane) -> Hello:
        core = self._driver.core
        me = core.metadata_log.member
        return Hello(
            PROTOCOL,
            lane,
            me.id,
            self._address,
            core.state.cluster_id,
            me.identity,
            member.identity,
        )

    async def _connect(self, link: _Outbound, member: NodeInfo) -> None:
        node = member.id
        address = self._heard_addresses.get(node, member.address)
        async with asyncio.timeout(HANDSHAKE_S):
            await connect_to_peer(address, self._security, link)
            await link.answered.wait()
        is_expected = member.leaving or self._driver.has_ended
        if link.refusal and self._refusals.get(node) != link.refusal and not is_expected:
            self._refusals[node] = link.refusal
            logger.warning("the node at %s is not node %d: %r", address, node, link.refusal)
        if link.driver is None:
            raise ConnectionRefusedError
        self._refusals.pop(node, None)
