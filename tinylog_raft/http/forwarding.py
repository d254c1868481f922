"""Forwards a request to the node that can answer it, in at most one hop."""

import asyncio
import contextlib
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from tinylog_raft import errors
from tinylog_raft.core.api.partitions import COMMIT_WAIT_S
from tinylog_raft.http import access
from tinylog_raft.http.exchange import Node, check_user_again, find_partition, json_reply
from tinylog_raft.metadata.state import NodeId, NodeInfo, NodeState
from tinylog_raft.net import descriptors
from tinylog_raft.security.policy import Security

FORWARDED = "Tinylog-Forwarded"  # This request header forbids forwarding the request again.
LEADER = "Tinylog-Leader"  # This response header names the node to ask directly next time.

_FAILOVER_WAIT_S = 3.0
_RETRY_PAUSE_S = 0.02
_CONNECT_WAIT_S = 1.0
_ANSWER_WAIT_S = COMMIT_WAIT_S + 5
_SWEEP_S = 0.25

Answer = Callable[[], Awaitable[web.Response]]


def _socket(address: tuple[Any, ...]) -> socket.socket:
    endpoint = socket.socket(*address[:3])
    if not descriptors.is_within(endpoint, descriptors.FORWARDING_SHARE):
        endpoint.close()
        raise errors.UnavailableError(
            "this node has too many connections to pass the request on; ask the leader itself"
        )
    return endpoint


class Forwarder:
    """Answers a request here if this node leads its partition, and else passes it to the leader."""

    _session: aiohttp.ClientSession

    def __init__(self, node: Node, security: Security, is_external: bool) -> None:
        self._node = node
        self._security = security
        self._is_external = is_external
        self._awaited: defaultdict[NodeId, set[asyncio.Timeout]] = defaultdict(set)

    async def lifetime(self, app: web.Application) -> AsyncIterator[None]:
        # The number of connections is not limited, or long polls would keep appends waiting. Each
        # client request uses at most one.
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_WAIT_S),
        ) as self._session:
            sweeping = asyncio.create_task(self._expire_requests_to_down_nodes())
            yield
            sweeping.cancel()

    async def route(
        self,
        request: web.Request,
        locate: Callable[[], Awaitable[NodeInfo]],
        here: Answer,
        there: Callable[[NodeInfo], Awaitable[web.Response]],
    ) -> web.Response:
        """Call `here` if `locate` finds this node, and otherwise `there`.

        It retries during a failover, but only after errors that mean that nothing was changed.
        """
        is_forwarded = FORWARDED in request.headers
        deadline = None
        while True:
            try:
                member = await locate()
                check_user_again(request)  # Both a retry and `locate` may have waited.
                if member.id == self._node.broker().cluster.me:
                    return await here()
                if is_forwarded:
                    raise errors.NotLeaderError(f"node {member.id} has taken over; try again")
                return await there(member)
            except errors.UnknownTopicError as error:
                if is_forwarded:  # The topic may be so new that only the sender knows it.
                    raise errors.NotLeaderError(str(error)) from None
                raise
            except (errors.NotLeaderError, errors.EndNotKnownError):
                deadline = deadline or time.monotonic() + _FAILOVER_WAIT_S
                if is_forwarded or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def leader(self, topic: str, index: int) -> NodeInfo:
        cluster = self._node.broker().cluster
        leader, _ = cluster.leader_of(find_partition(self._node, topic, index))
        if leader is None:
            raise errors.NotLeaderError(f"{topic}-{index} has no leader; see `tinylog status`")
        return cluster.state.members[leader]

    async def join_lists(
        self,
        request: web.Request,
        topic: str,
        name: str,
        key: str,
        list_here: Callable[[], Awaitable[list[dict[str, Any]]]],
    ) -> web.Response:
        """Answer with the lists of all the coordinators of an internal topic, sorted by `key`.

        Each says which partitions its list covers, since one may go to a node that has answered.
        """
        cluster, leaders = self._node.broker().cluster, self._leaders(topic)
        items = await list_here()
        before = {index: at for index, at in leaders.items() if at[0] == cluster.me}
        leaders = self._leaders(topic)
        covered = [index for index in before if before[index] == leaders[index]]
        if FORWARDED in request.headers:
            return json_reply({name: items, "partitions": covered})
        others = {node for node, _ in leaders.values() if node and node != cluster.me}
        asked = [self.send(cluster.state.members[node], "GET", request.path) for node in others]
        for answer in await asyncio.gather(*asked):
            assert isinstance(answer.body, bytes)
            part = msgspec.json.decode(answer.body)
            items += part[name]
            covered += part.get("partitions", leaders)  # An earlier release does not say.
        if leaders.keys() - covered:
            raise errors.NotLeaderError("a coordinator has just changed; try again")
        by_key = {item[key]: item for item in items}
        return json_reply({name: [by_key[each] for each in sorted(by_key)]})

    def _leaders(self, topic: str) -> dict[int, tuple[NodeId | None, int]]:
        """Return each partition's leader and epoch. There are none before the topic's first use."""
        state = self._node.broker().cluster.state
        partitions = state.partitions_of(state.topics[topic]) if topic in state.topics else []
        return {each.index: (each.leader, each.epoch) for each in partitions}

    async def send(
        self,
        member: NodeInfo,
        method: str,
        target: str,
        headers: dict[str, str] | None = None,
        body: bytes | bytearray | None = None,
        wait_s: float = 0.0,
    ) -> web.Response:
        """Send a request to another node, and return its response or raise its error."""
        tls = self._security.client_tls() if self._security.client_tls else None
        url = URL(f"{'https' if tls else 'http'}://{member.address}{target}", encoded=True)
        headers = {FORWARDED: "1", **access.forwarded_headers(self._security), **(headers or {})}
        try:
            async with (
                self._while_alive(member.id, wait_s + _ANSWER_WAIT_S),
                self._session.request(
                    method, url, headers=headers, data=body, ssl=tls or True
                ) as answer,
            ):
                content = await answer.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            silence = f"node {member.id} at {member.address} did not answer"
            unsent = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
            if method == "GET" or isinstance(error, unsent):
                raise errors.NotLeaderError(f"{silence}; try again") from None
            raise errors.UnknownOutcomeError(f"{silence}, and may have made the change") from None
        if answer.status != 200:
            refusal = None
            with contextlib.suppress(msgspec.DecodeError):
                refusal = errors.from_json(msgspec.json.decode(content, type=dict))
            raise refusal or errors.UnknownOutcomeError(
                f"node {member.id} answered with HTTP {answer.status}; see its log"
            )
        kept = {
            name: value
            for name, value in answer.headers.items()
            if name.startswith(("Tinylog-", "Content-Type"))
        }
        kept[LEADER] = member.address_for(self._is_external)
        return web.Response(body=content, headers=kept)

    @contextlib.asynccontextmanager
    async def _while_alive(self, node: NodeId, timeout_s: float) -> AsyncIterator[None]:
        async with asyncio.timeout(timeout_s) as timeout:
            self._awaited[node].add(timeout)
            try:
                yield
            finally:
                self._awaited[node].discard(timeout)

    async def _expire_requests_to_down_nodes(self) -> None:
        """Time out requests to nodes that are down. A paused or isolated node closes no socket."""
        while True:
            await asyncio.sleep(_SWEEP_S)
            for node, timeouts in self._awaited.items():
                member = self._node.broker().cluster.state.members.get(node)
                if member is None or member.state is NodeState.DOWN:
                    for timeout in timeouts:
                        if not timeout.expired():
                            timeout.reschedule(0)
