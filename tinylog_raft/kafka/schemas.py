"""The only user of kafka-python, for the messages that are not on the record path."""

import functools
from collections.abc import Iterator
from typing import Any

from kafka.protocol import admin, consumer, metadata, producer, sasl

from tinylog_raft.kafka import bounds_check
from tinylog_raft.kafka.apis import Fields as Fields
from tinylog_raft.metadata.settings import PARTITIONS_MAX
from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.protocol.layout import MalformedRequestError as MalformedRequestError

PRODUCE = 0
FETCH = 1
API_VERSIONS = 18

# Each is ample for a request that names every partition of a full cluster. Without them, one
# request could keep the event loop for long enough that the node is taken for dead.
ENTRIES_MAX = 4 * PARTITIONS_MAX  # Topics and partitions in a Produce or a Fetch.
_REQUEST_BYTES_MAX = 4 << 20  # Any other request.
DECODED_GROWTH = 8  # Roughly, from a request's bytes to its objects.


@functools.cache
def _class(name: str) -> Any:
    modules = (metadata, consumer, producer, admin, sasl)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def decode_request(name: str, version: int, frame: memoryview) -> Any:
    kind = _class(name + "Request")
    if len(frame) > _REQUEST_BYTES_MAX:
        raise MalformedRequestError(f"it is over {_REQUEST_BYTES_MAX} bytes")
    data = bytes(frame)
    bounds_check.check(kind, version, data)
    try:
        return kind.decode(data, version=version, header=True)
    except Exception as error:  # It has no error type of its own.
        raise MalformedRequestError(repr(error)[:200]) from error


async def prepare_response(name: str, fields: Fields, budget: LoopBudget) -> None:
    """Does the slow part of `encode_response` beforehand, with pauses."""
    for _ in _nest(_class(name + "Response"), fields):
        await budget.yield_if_spent()


def encode_response(name: str, version: int, correlation_id: int, fields: Fields) -> bytes:
    kind = _class(name + "Response")
    for _ in _nest(kind, fields):
        pass
    response = kind(version=version, **fields)
    response.with_header(correlation_id=correlation_id)
    return bytes(response.encode(header=True, framed=True))


def _nest(kind: Any, fields: Fields) -> Iterator[None]:
    """Turn lists of dicts into the library's classes, an item at a step."""
    for name, value in fields.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            inner, items = kind.fields[name].data_class, []
            for item in value:
                yield from _nest(inner, item)
                items.append(inner(**item))
                yield
            fields[name] = items
