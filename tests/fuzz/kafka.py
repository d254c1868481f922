"""No Kafka request stops a node, and each is answered in order or has its connection closed.

The node runs in this process, alone on a loopback port. An input is requests with NEXT between.
"""

import asyncio
import re
import socket
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

import uvloop

from tests.kafka import wire
from tinylog_raft.kafka import schemas
from tinylog_raft.node import node as wiring
from tinylog_raft.node.config import Config
from tinylog_raft.supervisor.ports import HOST, reserve_ports

NEXT = b"\n--\n"
_PARTITIONS_MAX = 100  # Past either, the node is replaced by a new one.
_INPUTS_MAX = 5000
_PATIENCE_S = 0.02  # A Fetch or a JoinGroup may rightly wait for much longer.
_LAST = wire.encode(wire.api_versions())
_SIMPLE = {"string": "log", "bool": False, "bytes": b"\0\0", "uuid": None, "float64": 0.0}
_OWN_SCHEMAS = {68: "ConsumerGroupHeartbeatRequest", 69: "ConsumerGroupDescribeRequest"}
_NUMBERS = {"resource_type": 2, "session_timeout_ms": 1000, "endpoint_type": 1, "count": 2}


def seeds():
    with checker() as check:
        apis = check.apis()
    for version in (3, 8, 12):
        yield wire.encode(wire.produce("log", wire.batch(b"a"), version=version, timeout_ms=10))
    for version in (4, 7, 11, 12):
        yield wire.encode(wire.fetch("log", version=version))
    yield wire.encode(wire.produce(uuid.UUID(int=1), wire.batch(b"a"), version=13))
    for topic, version in ("log", 12), (uuid.UUID(int=1), 18):
        polls = (wire.fetch(topic, version=version, session_epoch=epoch) for epoch in (0, 1))
        yield NEXT.join(map(wire.encode, polls))
    yield wire.encode(wire.create_topic("new")) + NEXT + wire.encode(wire.delete_topic("new"))
    for key, lowest, highest in apis:
        with suppress(LookupError):
            kind = _request_class(key)
            for version in {lowest, highest}:
                yield (request := wire.encode(kind(version=version, **_example(kind))))
                yield from _with_a_null(request)


def _with_a_null(request):
    """The request with each of its strings null in turn, whether or not the protocol allows it."""
    for string, null in (b"\0\3log", b"\xff\xff"), (b"\4log", b"\0"):
        for found in re.finditer(string, request):
            yield request[: found.start()] + null + request[found.end() :]


def _request_class(key):
    if key in _OWN_SCHEMAS:
        return schemas.message_class(_OWN_SCHEMAS[key])
    for module in (schemas.metadata, schemas.consumer, schemas.producer, schemas.admin):
        for name, kind in vars(module).items():
            if name.endswith("Request") and key > schemas.FETCH and key == kind.API_KEY:
                return schemas.message_class(name)
    raise LookupError(key)


def _example(kind):
    """A value for every field, and one item in every list."""

    def value(name, field):
        if field.is_struct_array():
            return [field.data_class(**_example(field.data_class))]
        if field.is_struct():
            return field.data_class(**_example(field.data_class))
        type_name = field._json["type"]
        item = _SIMPLE.get(type_name.removeprefix("[]"), _NUMBERS.get(name, 0))
        return [item] if field.is_array() else item

    return {name: value(name, field) for name, field in kind.fields.items()}


@contextmanager
def checker():
    with (
        patch.object(wiring, "stop_signals"),
        patch.object(wiring, "gc"),
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        target = _Target(runner.get_loop())
        try:
            yield target
        finally:
            target.stop()


class _Target:
    def __init__(self, loop):
        self._loop = loop
        self._escaped = []
        self._running = None
        loop.set_exception_handler(lambda _, context: self._escaped.append(context))

    def __call__(self, data):
        self._loop.run_until_complete(self._exchange(data.split(NEXT)))
        state = self._node.broker().core.state
        self._inputs += 1
        is_spent = len(state.partitions) > _PARTITIONS_MAX or self._inputs > _INPUTS_MAX
        try:
            assert not self._escaped, self._escaped.pop()
        finally:
            if is_spent or self._node.broker().has_ended:
                self.stop()  # Raises what ended it.

    def apis(self):
        [answer] = self._loop.run_until_complete(self._exchange([], patience_s=60))
        keys = [answer[at : at + 6] for at in range(10, len(answer), 6)]
        return [[int.from_bytes(key[at : at + 2]) for at in (0, 2, 4)] for key in keys]

    async def _start(self):
        self._resources, self._inputs = ExitStack(), 0
        directory = self._resources.enter_context(tempfile.TemporaryDirectory())
        [self._port] = self._resources.enter_context(reserve_ports(1))
        listen = f"{HOST}:{self._port}"
        config = Config(data_dir=f"{directory}/data", runtime_dir=directory, listen=listen)
        self._node = wiring.Node(config)
        self._running = asyncio.create_task(self._node.run())
        async with asyncio.timeout(60):
            while not self._node.status()["healthy"]:
                assert not self._running.done(), self._running.exception()
                await asyncio.sleep(0.01)

    def stop(self):
        running, self._running = self._running, None
        if running:
            with self._resources:
                self._node.broker().stop()
                try:
                    self._loop.run_until_complete(running)
                finally:
                    self._node._raft_store.close()

    async def _exchange(self, requests, patience_s=_PATIENCE_S):
        if not self._running:
            await self._start()
        requests, answers = [*requests, _LAST], []
        reader, writer = await asyncio.open_connection(HOST, self._port)
        # A reset leaves no port waiting, of which there would soon be too many.
        linger = b"\1\0\0\0\0\0\0\0"
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.write(b"".join(map(wire.framed, requests)))
        with suppress(TimeoutError, EOFError, ConnectionError):
            async with asyncio.timeout(patience_s):
                while len(answers) < len(requests):
                    size = int.from_bytes(await reader.readexactly(4))
                    answers.append(await reader.readexactly(size))
        writer.transport.abort()
        asked = (request[4:8] for request in requests)  # With acks=0, one goes unanswered.
        assert all(answer[:4] in asked for answer in answers)
        return answers
