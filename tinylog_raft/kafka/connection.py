"""One Kafka client's connection: each request goes to the module that serves it."""

import asyncio
import logging
import struct
from typing import Any

from tinylog_raft.kafka import codes, fetch, offsets, produce, schemas
from tinylog_raft.kafka.replies import OrderedReplies, Reply
from tinylog_raft.kafka.schemas import VERSIONS, Fields, MalformedRequestError
from tinylog_raft.kafka.topics import Topics
from tinylog_raft.service.service import Service

logger = logging.getLogger(__name__)

_HEADER = struct.Struct(">hhih").unpack_from


class KafkaConnection(OrderedReplies):
    def __init__(self, service: Service, topics: Topics) -> None:
        super().__init__(service)
        self._topics = topics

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
            lowest, highest = VERSIONS.get(key, (0, -1))
            body_at = 10 + max(name_bytes, 0)
            if not lowest <= version <= highest:
                self._refuse_version(reply, key, version)
            elif key == schemas.PRODUCE:
                produce.handle(self, reply, version, frame, body_at)
            elif key == schemas.FETCH:
                fetch.handle(self, reply, version, frame, body_at)
            else:
                request = schemas.decode_request(key, version, frame)
                task = asyncio.create_task(self._serve(reply, key, version, request))
                reply.cancel = task.cancel
        except (MalformedRequestError, struct.error) as error:
            self.on_garbage(f"a malformed request: {error}")
        except Exception as error:
            self.service.fail(error)

    def _refuse_version(self, reply: Reply, key: int, version: int) -> None:
        if key == schemas.API_VERSIONS:  # In version 0, which every client can read.
            self._send(reply, key, 0, _api_versions(codes.UNSUPPORTED_VERSION))
        else:
            self.on_garbage(f"version {version} of Kafka request {key}, which is not served")

    def _send(self, reply: Reply, key: int, version: int, fields: Fields) -> None:
        response = schemas.encode_response(key, version, reply.correlation_id, fields)
        self.answer(reply, [response], len(response))

    async def _serve(self, reply: Reply, key: int, version: int, request: Any) -> None:
        try:
            if not self.service.has_ended:  # Its logs are closed by now.
                self._send(reply, key, version, await self._fields(key, version, request))
        except Exception as error:  # Such as a null where the protocol allows none.
            logger.debug("cannot answer Kafka request %d", key, exc_info=True)
            self.on_garbage(f"request {key}, which cannot be answered: {error!r}")
        self.service.end_turn()

    async def _fields(self, key: int, version: int, request: Any) -> Fields:
        match key:
            case schemas.METADATA:
                return await self._topics.metadata(request, version)
            case schemas.CREATE_TOPICS:
                return await self._topics.create(request, version)
            case schemas.DELETE_TOPICS:
                return await self._topics.delete(request, version)
            case schemas.LIST_OFFSETS:
                return offsets.list_offsets(self.service.core, request, version)
            case schemas.OFFSET_FOR_LEADER_EPOCH:
                return offsets.offset_for_leader_epoch(self.service.core, request, version)
            case schemas.INIT_PRODUCER_ID:
                return self._init_producer_id(request)
            case schemas.FIND_COORDINATOR:
                return _no_coordinator(request)
        return _api_versions(codes.NONE)

    def _init_producer_id(self, request: Any) -> Fields:
        if request.transactional_id is not None:
            code = codes.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        elif self.service.core.replicas is None:
            code = codes.COORDINATOR_LOAD_IN_PROGRESS
        else:
            return {"producer_id": self.service.new_producer_id(), "producer_epoch": 0}
        return {"error_code": code, "producer_id": -1, "producer_epoch": -1}


def _api_versions(code: int) -> Fields:
    served = [
        {"api_key": key, "min_version": lowest, "max_version": highest}
        for key, (lowest, highest) in VERSIONS.items()
    ]
    return {"error_code": code, "api_keys": served}


def _no_coordinator(request: Any) -> Fields:
    if request.key_type == 1:  # The one refusal that clients report instead of retrying.
        code, what = codes.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "transactions"
    else:
        code, what = codes.COORDINATOR_NOT_AVAILABLE, "consumer groups"
    message = f"tinylog has no {what}"
    return {"error_code": code, "error_message": message, "node_id": -1, "host": "", "port": -1}
