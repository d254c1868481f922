"""One Kafka client's connection: each request goes to the module that serves it."""

import asyncio
import logging
import struct
from typing import Any

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.rights import Rights, without_login
from tinylog_raft.errors import UnavailableError
from tinylog_raft.kafka import fetch, login, produce, schemas
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.fetch_sessions import FetchSession
from tinylog_raft.kafka.registry import ApiRegistry
from tinylog_raft.kafka.replies import OrderedReplies, Reply, Steps
from tinylog_raft.kafka.schemas import MalformedRequestError
from tinylog_raft.net.memory_pool import MemoryPool, evict
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.authorizer import Principal
from tinylog_raft.util.rate_limited_log import warn_rate_limited

logger = logging.getLogger(__name__)

_HEADER = struct.Struct(">hhih").unpack_from
_LOGIN_BYTES_MAX = 16 << 10
# Requests other than Produce and Fetch are limited, since each response may turn out large.
_TASKS_MAX = 32
_BEFORE_LOGIN = {schemas.API_VERSIONS, *login.REQUESTS}
_NO_RIGHTS = Rights(Principal("", "restricted", ""), None)


class KafkaConnection(OrderedReplies):
    """Checks each request's version and the client's login, and passes the request to its handler.

    Produce and Fetch are handled in the step that read them. Every other request gets a task.
    """

    def __init__(
        self, broker: Broker, registry: ApiRegistry, pool: MemoryPool, is_external: bool
    ) -> None:
        super().__init__(broker, pool, registry.routing, is_external)
        self._tasks = 0
        self._number = next(registry.connection_numbers)
        self._registry = registry
        self._session = FetchSession(registry.session_quota)
        self._login = login.Login(registry.users) if registry.users else None
        self.rights = _NO_RIGHTS
        if self._login:
            self.frame_bytes_max = _LOGIN_BYTES_MAX

    @property
    def _is_stranger(self) -> bool:
        return self._login is not None and self._login.role is None

    def _update_rights(self) -> bool:
        """Follow a change of the user's role. Return False if the client is not logged in."""
        if self._login is None:
            self.rights = without_login(self.broker.cluster.access)
        elif (role := self._login.role) is None:
            return False
        elif self.rights is _NO_RIGHTS or role != self.rights.who.role:
            who = Principal(self._login.name, role, self._host)
            self.rights = Rights(who, self.broker.cluster.access)
            self.rights.check_caught_up()
        return True

    def check_user_again(self) -> None:
        try:
            if not self._update_rights():
                self.on_garbage("a change of its user")
        except UnavailableError as error:
            self.is_open = False
            evict(self, f"cannot be served now: {error}")

    @property
    def _host(self) -> str:
        peer = self.transport.get_extra_info("peername")
        return str(peer[0]) if peer else ""

    @property
    def is_busy(self) -> bool:
        return self._tasks >= _TASKS_MAX or super().is_busy

    @property
    def is_expected_to_send(self) -> bool:
        return self._is_stranger or super().is_expected_to_send

    def progress(self) -> object:
        return None if self._is_stranger else super().progress()

    def on_garbage(self, what: str) -> None:
        if self._is_stranger:  # `what` could quote a password.
            warn_rate_limited(
                logger, "refused a Kafka client at %s that is not logged in", self._host
            )
        else:
            logger.warning("closing the connection from %s after %s", self._host, what)
        self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._session.close()

    def on_frame(self, frame: memoryview) -> None:
        if not self.budget.admits(len(frame)):
            self.defer(self._handle_later(memoryview(bytearray(frame))))
        elif rest := self._handle(frame):
            self.defer(rest)

    def _handle_later(self, frame: memoryview) -> Steps:
        if not self.closed.is_set():
            yield from self._handle(frame) or ()

    def _handle(self, frame: memoryview) -> Steps | None:
        """Handle one request. Return the steps that have to wait, if there are any."""
        try:
            if self._login and self._login.expects_bare_token:
                reply = self.expect_reply(0, len(frame))
                reply.cancel = asyncio.create_task(self._handle_token(reply, bytes(frame))).cancel
                return None
            key, version, correlation_id, name_bytes = _HEADER(frame)
            reply = self.expect_reply(correlation_id, len(frame))
            lowest, highest = self._registry.versions.get(key, (0, -1))
            body_at = 10 + max(name_bytes, 0)
            if not lowest <= version <= highest:
                self._refuse_version(reply, key, version)
            elif key not in _BEFORE_LOGIN and not self._update_rights():
                self.on_garbage(f"request {key} before a login")
            elif key == schemas.PRODUCE:
                return produce.handle(self, reply, version, frame, body_at)
            elif key == schemas.FETCH:
                fetch.handle(self, reply, version, frame, body_at, self._session)
            elif self._login and key in login.REQUESTS:
                self._begin(reply, self._login.api(key), version, frame)
            else:
                self._begin(reply, self._registry.apis[key], version, frame)
        except (MalformedRequestError, struct.error) as error:
            self.on_garbage(f"a malformed request: {error}")
        except UnavailableError as error:
            evict(self, f"cannot be served now: {error}")
        return None

    def _refuse_version(self, reply: Reply, key: int, version: int) -> None:
        if key == schemas.API_VERSIONS:  # Answer in version 0, which every client can read.
            fields = self._registry.advertisement(Code.UNSUPPORTED_VERSION)
            self._send(reply, self._registry.apis[key], 0, fields)
        else:
            self.on_garbage(f"version {version} of Kafka request {key}, which is not served")

    def _begin(self, reply: Reply, api: Api, version: int, frame: memoryview) -> None:
        request = schemas.decode_request(api.name, version, frame)
        reply.cancel = asyncio.create_task(self._serve(reply, api, version, request)).cancel
        self.keep(reply, schemas.DECODED_GROWTH * len(frame))
        self._tasks += 1
        if self._tasks >= _TASKS_MAX:
            self.pause()

    def _send(self, reply: Reply, api: Api, version: int, fields: Fields) -> None:
        response = schemas.encode_response(api.name, version, reply.correlation_id, fields)
        self.answer(reply, [response], len(response))

    async def _serve(self, reply: Reply, api: Api, version: int, request: Any) -> None:
        try:
            await self.budget.turn()
            if not self.broker.has_ended:  # Once the broker has ended, its logs are closed.
                name = request.header.client_id or ""
                client = RequestContext(
                    name,
                    self._host,
                    self.rights,
                    self.is_external,
                    self.budget,
                    self.send_elsewhere,
                    self._number,
                    self.routing.name_of,
                )
                response = await api.handle(request, version, client)
                if api.key not in _BEFORE_LOGIN:  # The node may have caught up meanwhile.
                    self.broker.cluster.access.check_still_admitted()
                if isinstance(response, dict):
                    await schemas.prepare_response(api.name, response, self.budget)
                    self._send(reply, api, version, response)
                else:
                    data = response if isinstance(response, bytes) else response.frame()
                    self.answer(reply, [data], len(data))
        except UnavailableError as error:
            evict(self, f"cannot be served now: {error}")
        except Exception as error:  # One cause is a null where the protocol allows none.
            logger.debug("cannot answer Kafka request %d", api.key, exc_info=True)
            self.on_garbage(f"request {api.key}, which cannot be answered: {error!r}")
        self._tasks -= 1
        self._resume_if_able()
        self._after_login_step()

    async def _handle_token(self, reply: Reply, token: bytes) -> None:
        assert self._login
        try:
            answer = await self._login.step(token, self._host)
        except UnavailableError as error:
            evict(self, f"cannot be served now: {error}")
            return
        if answer is not None:
            self.answer(reply, [len(answer).to_bytes(4) + answer])
        self._after_login_step()

    def _after_login_step(self) -> None:
        if self._login and self.is_open:
            if self._login.has_failed:
                self.close()
            elif not self._is_stranger:
                self.frame_bytes_max = OrderedReplies.frame_bytes_max
