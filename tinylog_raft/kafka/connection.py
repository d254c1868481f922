"""One Kafka client's connection: each request goes to the module that serves it."""

import asyncio
import logging
import struct
from typing import Any

from tinylog_raft.kafka import codes, fetch, groups, produce, schemas
from tinylog_raft.kafka.apis import Api, Client, Fields
from tinylog_raft.kafka.replies import OrderedReplies, Reply
from tinylog_raft.kafka.schemas import MalformedRequestError
from tinylog_raft.kafka.served import Served
from tinylog_raft.service.service import Service

logger = logging.getLogger(__name__)

_HEADER = struct.Struct(">hhih").unpack_from


class KafkaConnection(OrderedReplies):
    def __init__(self, service: Service, served: Served) -> None:
        super().__init__(service)
        self._served = served

    def on_garbage(self, what: str) -> None:
        peer = self.transport.get_extra_info("peername")
        logger.warning("closing the connection from %s after %s", peer and peer[0], what)
        self.close()

    def on_frame(self, frame: memoryview) -> None:
        if self.service.has_ended:
            return
        try:
            key, version, correlation_id, name_bytes = _HEADER(frame)
            reply = self.expect_reply(correlation_id, len(frame))
            lowest, highest = self._served.versions.get(key, (0, -1))
            body_at = 10 + max(name_bytes, 0)
            if not lowest <= version <= highest:
                self._refuse_version(reply, key, version)
            elif key == schemas.PRODUCE:
                produce.handle(self, reply, version, frame, body_at)
            elif key == schemas.FETCH:
                fetch.handle(self, reply, version, frame, body_at)
            elif key == groups.CONSUMER_GROUP_HEARTBEAT:
                self.answer(reply, [groups.refuse_newer_protocol(correlation_id)])
            else:
                api = self._served.apis[key]
                request = schemas.decode_request(api.name, version, frame)
                task = asyncio.create_task(self._serve(reply, api, version, request))
                reply.cancel = task.cancel
        except (MalformedRequestError, struct.error) as error:
            self.on_garbage(f"a malformed request: {error}")
        except Exception as error:
            self.service.fail(error)

    def _refuse_version(self, reply: Reply, key: int, version: int) -> None:
        if key == schemas.API_VERSIONS:  # In version 0, which every client can read.
            fields = self._served.advertisement(codes.UNSUPPORTED_VERSION)
            self._send(reply, self._served.apis[key], 0, fields)
        else:
            self.on_garbage(f"version {version} of Kafka request {key}, which is not served")

    def _send(self, reply: Reply, api: Api, version: int, fields: Fields) -> None:
        response = schemas.encode_response(api.name, version, reply.correlation_id, fields)
        self.answer(reply, [response], len(response))

    async def _serve(self, reply: Reply, api: Api, version: int, request: Any) -> None:
        try:
            if not self.service.has_ended:  # Its logs are closed by now.
                peer = self.transport.get_extra_info("peername")
                client = Client(request.header.client_id or "", peer[0] if peer else "")
                self._send(reply, api, version, await api.handle(request, version, client))
        except Exception as error:  # Such as a null where the protocol allows none.
            logger.debug("cannot answer Kafka request %d", api.key, exc_info=True)
            self.on_garbage(f"request {api.key}, which cannot be answered: {error!r}")
        self.service.end_turn()
