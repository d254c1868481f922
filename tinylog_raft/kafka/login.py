"""One connection's SASL login: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.passwords import HASHES
from tinylog_raft.security.roles import UserRole
from tinylog_raft.security.scram import ScramError, ScramServer
from tinylog_raft.security.users import Users
from tinylog_raft.security.users_file import User
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

MECHANISMS = ["PLAIN", *HASHES]

_HANDSHAKE, _AUTHENTICATE = 17, 36
# The name and versions of each request that a `Login` serves, by its key. librdkafka does not log
# in unless version 0 of the handshake is advertised.
REQUESTS = {_HANDSHAKE: ("SaslHandshake", (0, 1)), _AUTHENTICATE: ("SaslAuthenticate", (0, 2))}


class Login:
    """Tracks one connection's login, and serves its SaslHandshake and SaslAuthenticate requests."""

    def __init__(self, users: Users) -> None:
        self._users = users
        self._user: User | None = None
        self._has_begun = False
        self._next_step: Callable[[bytes], Awaitable[bytes | None]] | None = None
        self._is_bare = False
        self.has_failed = False  # If set, the connection closes after the response is sent.

    @property
    def role(self) -> UserRole | None:
        return self._users.role_now(self._user) if self._user else None

    @property
    def name(self) -> str:
        return self._user.name if self._user else ""

    @property
    def expects_bare_token(self) -> bool:
        """Whether the next frame is a token with no request header, as after handshake v0."""
        return self._is_bare and self._next_step is not None

    def api(self, key: int) -> Api:
        """Return one of `REQUESTS`, with a handler that acts on this login."""
        name, (lowest, highest) = REQUESTS[key]
        handle = self._handshake if key == _HANDSHAKE else self._authenticate
        return Api(key, name, lowest, highest, handle)

    async def _handshake(self, request: Any, version: int, client: RequestContext) -> Fields:
        return {"error_code": self._begin(request.mechanism, version), "mechanisms": MECHANISMS}

    async def _authenticate(self, request: Any, version: int, client: RequestContext) -> Fields:
        answer = await self.step(bytes(request.auth_bytes or b""), client.host)
        if answer is None:
            code, message = Code.SASL_AUTHENTICATION_FAILED, "wrong user name or password"
            return {"error_code": code, "error_message": message, "auth_bytes": b""}
        return outcomes.outcome(None) | {"auth_bytes": answer}

    def _begin(self, mechanism: str | None, version: int) -> int:
        if self._has_begun or mechanism not in MECHANISMS:
            self.has_failed = True
            return Code.ILLEGAL_SASL_STATE if self._has_begun else Code.UNSUPPORTED_SASL_MECHANISM
        self._has_begun, self._is_bare = True, version == 0
        self._next_step = self._plain if mechanism == "PLAIN" else partial(self._scram, mechanism)
        return Code.NONE

    async def step(self, token: bytes, host: str) -> bytes | None:
        """Return the reply to a token, or None if the login is refused."""
        step, self._next_step = self._next_step, None
        try:
            answer = await step(token) if step else None
        except ScramError:
            answer = None
        if answer is None:
            self.has_failed = True
            # The user name is not logged, because people paste passwords there by mistake.
            warn_rate_limited(logger, "refused a Kafka login from %s", host)
        return answer

    async def _plain(self, token: bytes) -> bytes | None:
        parts = token.split(b"\0")
        if len(parts) == 3 and parts[0] in (b"", parts[1]):  # A user may not act as another.
            self._user = await self._users.log_in(parts[1].decode(errors="replace"), parts[2])
        return b"" if self._user else None

    async def _scram(self, mechanism: str, client_first: bytes) -> bytes:
        scram = ScramServer(client_first)
        user = self._users.find(scram.name)

        async def finish(client_final: bytes) -> bytes:
            server_final = scram.finish(client_final)
            self._user = user
            return server_final

        self._next_step = finish
        verifier = user.verifiers.get(mechanism) if user else None
        return scram.challenge(verifier or self._users.decoy(scram.name, mechanism))
