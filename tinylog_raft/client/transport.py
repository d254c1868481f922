"""Chooses a node for each request, and tries again while a retry is safe."""

import asyncio
import contextlib
import time
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from tinylog_raft import errors
from tinylog_raft.client import routes
from tinylog_raft.client.admin import AdminClient

_CONNECT_WAIT_S = 2.0
# This doubles after each timeout, so that a request on a slow link still gets through.
_FIRST_ATTEMPT_S = 5.0
_PAUSE_S_MIN = 0.02
_PAUSE_S_MAX = 0.5
_SHUN_S = 10.0
_MEMBERS_S = 5.0


class Reply(NamedTuple):
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class Transport:
    """Sends requests with aiohttp, and retries them on other nodes until the timeout.

    It remembers which node leads each partition and group, and sends later requests straight there.
    It also learns the cluster's members, so it can use nodes that the caller did not name.
    """

    def __init__(self, admin: AdminClient) -> None:
        self._admin = admin
        self._scheme = "https" if admin.credentials.tls else "http"
        self._nodes = list(admin.brokers)  # The node that failed last comes last.
        self._leaders: dict[Hashable, str] = {}
        self._shunned_until: dict[str, float] = {}
        self._session: aiohttp.ClientSession | None = None
        self._opening = asyncio.Lock()
        self._is_closed = False
        self._members_due_at = 0.0

    def check_open(self) -> None:
        if self._is_closed:
            raise RuntimeError("the client is closed")

    async def close(self) -> None:
        self._is_closed = True
        if self._session:
            await self._session.close()

    async def request(
        self,
        route: routes.Route,
        about: Hashable = None,
        *,
        body: bytes | bytearray | None = None,
        headers: Mapping[str, str] | None = None,
        wait_s: float = 0.0,
        doubts: list[errors.TinylogError] | None = None,
    ) -> Reply:
        """Send a request that is safe to repeat.

        `about` names the partition or the group, so that its leader can be remembered. A request
        that changes something passes `doubts`. That list collects the errors of the attempts that
        may have taken effect.
        """
        self.check_open()
        session = self._session or await self._open()
        deadline = time.monotonic() + wait_s + self._admin.timeout_s
        attempt_s, pause_s = _FIRST_ATTEMPT_S, _PAUSE_S_MIN
        while True:
            address = self._leaders.get(about) or self._nodes[0]
            limit_s = max(min(attempt_s, deadline - time.monotonic()), _PAUSE_S_MAX)
            timeout = aiohttp.ClientTimeout(total=limit_s + wait_s, sock_connect=_CONNECT_WAIT_S)
            url = URL(f"{self._scheme}://{address}{route.target}", encoded=True)
            try:
                async with session.request(
                    route.method, url, data=body, headers=headers, timeout=timeout
                ) as answer:
                    reply = Reply(answer.headers, await answer.read())
            except (aiohttp.ClientError, TimeoutError) as failure:
                error = _silence(address, failure)
                attempt_s *= 2 if isinstance(failure, TimeoutError) else 1
                self._shunned_until[address] = time.monotonic() + _SHUN_S
            else:
                if answer.status == 200:
                    self._note_leader(about, reply.headers.get("Tinylog-Leader", address))
                    if time.monotonic() > self._members_due_at:
                        await self._learn_members(session, address)
                    return reply
                error = _refusal(address, answer.status, reply)
            if isinstance(error, errors.UnknownOutcomeError):
                if doubts is not None:
                    doubts.append(error)
            elif doubts and isinstance(error, errors.AccessDeniedError):
                raise errors.UnknownOutcomeError(f"it may yet take effect; since then, {error}")
            elif not isinstance(error, errors.UnavailableError):
                raise error
            self._leaders.pop(about, None)
            self._nodes.sort(key=address.__eq__)
            if time.monotonic() + pause_s > deadline:
                if doubts:
                    raise errors.UnknownOutcomeError(f"it may yet take effect: {doubts[-1]}")
                is_typed = isinstance(error, errors.UnavailableError)
                raise error if is_typed else errors.UnavailableError(str(error))
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _PAUSE_S_MAX)
            self.check_open()

    async def _learn_members(self, session: aiohttp.ClientSession, address: str) -> None:
        """Refresh the list of nodes. In time, every node that the caller named may be replaced."""
        self._members_due_at = time.monotonic() + _MEMBERS_S
        url = f"{self._scheme}://{address}{routes.LIST_NODES.target}"
        timeout = aiohttp.ClientTimeout(_PAUSE_S_MAX)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError, ValueError, KeyError):
            async with session.get(url, timeout=timeout) as answer:
                self._add_nodes((await answer.json())["nodes"])

    def _add_nodes(self, members: list[dict[str, Any]]) -> None:
        self._nodes = list(dict.fromkeys([*self._nodes, *(node["address"] for node in members)]))
        self._admin.brokers = list(self._nodes)
        self._members_due_at = time.monotonic() + _MEMBERS_S

    def _note_leader(self, about: Hashable, address: str) -> None:
        # Do not remember a leader that recently failed to answer. If the client can reach only some
        # nodes, those then go on forwarding for it.
        if time.monotonic() > self._shunned_until.get(address, 0):
            self._leaders[about] = address
        if address not in self._nodes:
            self._members_due_at = 0.0
            self._nodes.append(address)

    async def _open(self) -> aiohttp.ClientSession:
        async with self._opening:
            if self._session is None:
                status = await asyncio.to_thread(self._admin.status)
                self.check_open()
                # Learn the other nodes now, because the one that the caller named may be the first
                # to fail.
                self._add_nodes(status["nodes"])
                credentials = self._admin.credentials
                self._session = aiohttp.ClientSession(
                    connector=aiohttp.TCPConnector(limit=0, ssl=credentials.tls or True),
                    headers=credentials.headers,
                    read_bufsize=1 << 20,
                )
            return self._session


def _silence(address: str, failure: Exception) -> errors.TinylogError:
    if isinstance(failure, aiohttp.ClientConnectorCertificateError):
        return errors.UnavailableError(f"the certificate of {address} is not trusted; check tls_ca")
    if isinstance(failure, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return errors.UnavailableError(f"cannot connect to {address}; see `tinylog status`")
    return errors.UnknownOutcomeError(f"{address} did not answer; see `tinylog status`")


def _refusal(address: str, status: int, reply: Reply) -> errors.TinylogError:
    try:
        fields = msgspec.json.decode(reply.body, type=dict)
    except msgspec.DecodeError:
        fields = {}
    kind = errors.InvalidRequestError if 400 <= status < 500 else errors.UnknownOutcomeError
    return errors.from_json(fields) or kind(
        fields.get("message", f"{address} gave an unexpected answer (HTTP {status})")
    )
