"""Handles a new node's request to join: commits a `Join`, then sends the node a Raft store."""

import asyncio

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.core.core import Core
from tinylog_raft.errors import TinylogError
from tinylog_raft.metadata import membership
from tinylog_raft.metadata.commands import Join
from tinylog_raft.peers.handshake import Hello, Welcome
from tinylog_raft.peers.peering import probe
from tinylog_raft.security.policy import Security

_ATTEMPTS_MAX = 32
_TEXT_MAX = 300
_RETRY_AFTER_REFUSAL_S = 0.3
_NOT_COMMITTED = "its cluster has not committed the join yet, which needs a controller"


class JoinHandler:
    def __init__(self, core: Core, admin: ClusterAdmin, security: Security) -> None:
        self._core = core
        self._admin = admin
        self._security = security
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._refusals: dict[str, str] = {}

    def welcome(self, hello: Hello) -> Welcome:
        """Answer one join request at once. The joining node repeats it until it has joined."""
        core, identity = self._core, hello.identity
        if not (identity and hello.roles) or len(identity + hello.address + hello.rack) > _TEXT_MAX:
            return Welcome(f"an address and a rack have at most {_TEXT_MAX} characters together")
        member = membership.with_identity(core.state, identity)
        if member and not member.incarnation and (rows := core.metadata_log.rows_for_joiner()):
            return Welcome("", member, rows)
        if member and member.incarnation:  # With a new store, it could vote twice in one term.
            return Welcome(f"it knows this directory as node {member.id}; empty it to join again")
        if identity not in self._attempts and len(self._attempts) < _ATTEMPTS_MAX:
            join = Join(identity, hello.address, hello.roles, hello.rack)
            self._attempts[identity] = asyncio.create_task(self._attempt(join))
        return Welcome(self._refusals.get(identity, _NOT_COMMITTED))

    async def _attempt(self, join: Join) -> None:
        try:
            # A member that nobody can reach would never catch up.
            answer = await probe(join.address, self._security)
            if answer is None or answer.identity != join.identity:
                raise TinylogError(f"it cannot reach this node at {join.address}; see --advertise")
            await self._admin.change(join)
        except TinylogError as refusal:
            if len(self._refusals) >= _ATTEMPTS_MAX:
                self._refusals.clear()
            self._refusals[join.identity] = str(refusal)
            await asyncio.sleep(_RETRY_AFTER_REFUSAL_S)
        finally:
            del self._attempts[join.identity]
