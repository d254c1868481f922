"""Decodes requests and encodes responses with kafka-python, except for Produce and Fetch.

No other module of the node uses that library.
"""

import functools
from collections.abc import Iterable, Iterator
from importlib.resources import files
from itertools import islice
from typing import Any, TypeVar

from kafka.protocol import admin, consumer, metadata, producer, sasl
from kafka.protocol.api_message import ApiMessage
from kafka.protocol.schemas.fields.codecs import UnsignedVarInt32

from tinylog_raft.kafka import bounds_check, resources
from tinylog_raft.kafka.apis import Fields as Fields
from tinylog_raft.metadata.settings import PARTITIONS_MAX
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.protocol.layout import MalformedRequestError as MalformedRequestError

T = TypeVar("T")

PRODUCE = 0
FETCH = 1
API_VERSIONS = 18

# Each limit is ample for a request that names every partition of a full cluster. Without them, one
# request could block the event loop until other nodes consider this one dead.
ENTRIES_MAX = 4 * PARTITIONS_MAX  # The most topics and partitions in a Produce or a Fetch.
_REQUEST_BYTES_MAX = 4 << 20  # The largest size of any other request.
DECODED_GROWTH = 8  # A decoded request takes roughly this many times its size on the wire.


@functools.cache
def message_class(name: str) -> Any:
    """The library's class of this name. If `resources` has a schema for it, that one is used."""
    modules = metadata, consumer, producer, admin, sasl
    kind = next((getattr(each, name) for each in modules if hasattr(each, name)), ApiMessage)
    if kind is not ApiMessage and not (files(resources) / f"{name}.json").is_file():
        return kind
    metaclass: Any = ApiMessage.__class__
    return metaclass(name, (kind,), {}, load_json=resources.__name__)


def decode_request(name: str, version: int, frame: memoryview) -> Any:
    kind = message_class(name + "Request")
    if len(frame) > _REQUEST_BYTES_MAX:
        raise MalformedRequestError(f"it is over {_REQUEST_BYTES_MAX} bytes")
    data = bytes(frame)
    bounds_check.check(kind, version, data)
    try:
        return kind.decode(data, version=version, header=True)
    except Exception as error:  # The library has no error type of its own.
        raise MalformedRequestError(repr(error)[:200]) from error


def few(items: Iterable[T] | None, most: int = ENTRIES_MAX) -> list[T]:
    """Answering more could keep the event loop until the node is taken for dead."""
    taken = list(islice(items or (), most + 1))
    if len(taken) > most:
        raise MalformedRequestError(f"it has over {most} entries")
    return taken


async def prepare_response(name: str, fields: Fields, budget: LoopBudget) -> None:
    """Do the slow part of `encode_response` in advance, yielding to the event loop as needed."""
    for _ in _nest(message_class(name + "Response"), fields):
        await budget.yield_if_spent()


def encode_response(name: str, version: int, correlation_id: int, fields: Fields) -> bytes:
    kind = message_class(name + "Response")
    for _ in _nest(kind, fields):
        pass
    response = kind(version=version, **fields)
    response.with_header(correlation_id=correlation_id)
    return bytes(response.encode(header=True, framed=True))


class ListResponse:
    """A response that ends with one list of large items, each of which is encoded as it is added.

    The settings of every topic would hold the event loop for seconds if encoded in one call.
    """

    def __init__(self, name: str, field: str, version: int, correlation_id: int) -> None:
        self._encode = functools.partial(encode_response, name, version, correlation_id)
        self._field = field
        self._is_flexible = message_class(name + "Response").flexible_version_q(version)
        self._tags = b"\0" if self._is_flexible else b""
        empty = self._encode({field: []})
        self._items_at = len(empty) - len(self._tags)
        self._head = empty[4 : self._items_at - len(self._count(0))]
        self._items: list[bytes] = []

    def _count(self, items: int) -> bytes:
        return bytes(UnsignedVarInt32.encode(items + 1)) if self._is_flexible else items.to_bytes(4)

    def add(self, item: Fields) -> None:
        alone = self._encode({self._field: [item]})
        self._items.append(alone[self._items_at : len(alone) - len(self._tags)])

    def frame(self) -> bytes:
        parts = [self._head, self._count(len(self._items)), *self._items, self._tags]
        return b"".join([sum(map(len, parts)).to_bytes(4), *parts])


def _nest(kind: Any, fields: Fields) -> Iterator[None]:
    """Turn dicts and lists of dicts into the library's classes, yielding after each item."""
    for name, value in fields.items():
        if isinstance(value, dict):
            inner = kind.fields[name].data_class
            yield from _nest(inner, value)
            fields[name] = inner(**value)
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            inner, items = kind.fields[name].data_class, []
            for item in value:
                yield from _nest(inner, item)
                items.append(inner(**item))
                yield
            fields[name] = items
