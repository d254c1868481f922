"""The only user of kafka-python, for the messages that are not on the record path."""

import functools
import struct
from typing import Any

from kafka.protocol import admin, consumer, metadata, producer, sasl

from tinylog_raft.kafka.apis import Fields as Fields
from tinylog_raft.metadata.settings import PARTITIONS_MAX

PRODUCE = 0
FETCH = 1
API_VERSIONS = 18

# Each is ample for a request that names every partition of a full cluster. Without them, one
# request could keep the event loop for long enough that the node is taken for dead.
ENTRIES_MAX = 4 * PARTITIONS_MAX  # Topics and partitions in a Produce or a Fetch.
_REQUEST_BYTES_MAX = 4 << 20  # Any other request.


class MalformedRequestError(Exception):
    """The rest of the connection cannot be trusted either."""


@functools.cache
def _class(name: str) -> Any:
    modules = (metadata, consumer, producer, admin, sasl)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def decode_request(name: str, version: int, frame: memoryview) -> Any:
    kind = _class(name + "Request")
    if len(frame) > _REQUEST_BYTES_MAX:
        raise MalformedRequestError(f"it is over {_REQUEST_BYTES_MAX} bytes")
    try:
        # The library reads a string that was cut short as a shorter one: another topic's name.
        # No UTF-8 holds this byte, and any other field that takes it in makes the request longer.
        request = kind.decode(bytes(frame) + b"\xff", version=version, header=True)
        is_whole = len(request.encode(version=version, header=True)) <= len(frame)
        if is_whole:
            return request
    except Exception as error:  # It has no error type of its own.
        raise MalformedRequestError(repr(error)[:200]) from error
    raise MalformedRequestError("it is cut short")


def encode_response(name: str, version: int, correlation_id: int, fields: Fields) -> bytes:
    kind = _class(name + "Response")
    response = kind(version=version, **_nested(kind, fields))
    response.with_header(correlation_id=correlation_id)
    return bytes(response.encode(header=True, framed=True))


def _nested(kind: Any, fields: Fields) -> Fields:
    """Turn lists of dicts into the library's classes."""
    for name, value in fields.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            inner = kind.fields[name].data_class
            fields[name] = [inner(**_nested(inner, item)) for item in value]
    return fields


INT16 = struct.Struct(">h")
INT32 = struct.Struct(">i")
UINT32 = struct.Struct(">I")  # For a count, so that a negative one is simply too large.
