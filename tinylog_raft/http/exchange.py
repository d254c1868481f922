"""What every route needs: its node, the request's query and body, and a JSON answer."""

import re
from collections.abc import Callable
from typing import Protocol, TypeVar
from urllib.parse import parse_qsl

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.groups import Groups
from tinylog_raft.errors import InvalidRequestError, UnknownTopicError
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.http.json_limits import check_json
from tinylog_raft.metadata.state import Partition
from tinylog_raft.net.memory_pool import SMALL_BYTES

T = TypeVar("T")

BODY_BYTES_MAX = 16 << 20
BODY_GROWTH = 3  # The body, its records, and the batch that they make.
INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1
USER_CHECK = "user_check"  # The key under which a request with a login keeps its check.


class Node(Protocol):
    def status(self, is_external: bool, is_shown: Callable[[str], bool]) -> dict[str, object]: ...
    def admin(self) -> ClusterAdmin:
        """Raises UnavailableError until the node has a cluster, as do the next two."""

    def broker(self) -> Broker: ...
    def groups(self) -> Groups: ...


class Query:
    """Refuses any other parameter: a misspelt `expect_offset` must not append regardless."""

    def __init__(self, request: web.Request, *names: str) -> None:
        self._given: dict[str, str] = {}
        text = request.rel_url.raw_query_string
        for name, value in parse_qsl(text, keep_blank_values=True, errors="surrogateescape"):
            if name not in names:
                known = ", ".join(names) or "none"
                raise InvalidRequestError(f"unknown parameter {name!r}; this route takes {known}")
            if name in self._given:
                raise InvalidRequestError(f"{name} is given twice")
            self._given[name] = value

    def integer(self, name: str, low: int = 0, high: int = INT64_MAX) -> int | None:
        text = self._given.get(name)
        return None if text is None else parse_integer(name, text, low, high)

    def seconds(self, name: str, most: float) -> float:
        text = self._given.get(name, "0")
        try:
            if 0 <= float(text) <= most:
                return float(text)
        except ValueError:
            pass
        raise InvalidRequestError(f"{name} is 0 to {most:g} seconds, not {text!r}")

    def flag(self, name: str) -> bool:
        text = self._given.get(name, "false")
        if text not in ("true", "false"):
            raise InvalidRequestError(f"{name} is true or false, not {text!r}")
        return text == "true"

    def binary(self, name: str) -> bytes | None:
        text = self._given.get(name)
        return None if text is None else text.encode(errors="surrogateescape")


def find_partition(node: Node, topic: str, index: int) -> Partition:
    ids = node.broker().cluster.topic(topic).partition_ids
    if index >= len(ids):
        raise UnknownTopicError(f"{topic!r} has partitions 0 to {len(ids) - 1}, not {index}")
    return node.broker().cluster.state.partitions[ids[index]]


def parse_integer(name: str, text: str, low: int, high: int) -> int:
    if re.fullmatch("[0-9]{1,19}", text) and low <= int(text) <= high:
        return int(text)
    raise InvalidRequestError(f"{name} is a whole number from {low} to {high}, not {text!r}")


def check_user_again(request: web.Request) -> None:
    """Call this after a wait, during which the user or its rights may have changed."""
    if check := request.get(USER_CHECK):
        check(request)


async def read_body(request: web.Request, most: int = BODY_BYTES_MAX) -> bytes:
    if "body" not in request:
        connection = HttpConnection.of(request)
        connection.is_reading_body = True
        try:
            request["body"] = await _receive(request, connection, most)
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise InvalidRequestError("the body is cut short or wrongly encoded") from None
        finally:
            connection.is_reading_body = False
        check_user_again(request)  # The client chooses how long its body takes.
    body: bytes = request["body"]
    return body


async def _receive(request: web.Request, connection: HttpConnection, most: int) -> bytes:
    stated = None if "Content-Encoding" in request.headers else request.content_length
    chunks: list[bytes] = []
    size = 0
    while max(size, stated or 0) <= most:
        chunk = await request.content.readany()
        if not chunk:
            if size > SMALL_BYTES:
                connection.hold(BODY_GROWTH * size)
            return b"".join(chunks)
        if size <= SMALL_BYTES < size + len(chunk):
            await connection.reserve(BODY_GROWTH * (stated or most))
        chunks.append(chunk)
        size += len(chunk)
    raise web.HTTPRequestEntityTooLarge(most, size, text=f"a body has at most {most} bytes")


async def read_json(request: web.Request, kind: type[T]) -> T:
    body = await read_body(request)
    await HttpConnection.of(request).pool.budget.yield_if_spent()
    check_json(body)
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, ValueError) as error:
        raise InvalidRequestError(f"bad request body: {error}") from None


def json_reply(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value) + b"\n"
    return web.Response(body=body, status=status, content_type="application/json")
