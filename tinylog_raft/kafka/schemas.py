"""The only user of kafka-python, for the messages that are not on the record path."""

import struct
from typing import Any

from kafka.protocol import admin, consumer, metadata, producer

from tinylog_raft.metadata.settings import PARTITIONS_MAX

PRODUCE = 0
FETCH = 1
LIST_OFFSETS = 2
METADATA = 3
FIND_COORDINATOR = 10
API_VERSIONS = 18
CREATE_TOPICS = 19
DELETE_TOPICS = 20
INIT_PRODUCER_ID = 22
OFFSET_FOR_LEADER_EPOCH = 23

# librdkafka stops compressing unless it sees Produce 0, FindCoordinator and Fetch 10.
VERSIONS = {
    PRODUCE: (0, 8),
    FETCH: (4, 11),
    LIST_OFFSETS: (1, 5),
    METADATA: (0, 12),
    FIND_COORDINATOR: (0, 2),
    API_VERSIONS: (0, 4),
    CREATE_TOPICS: (2, 4),
    DELETE_TOPICS: (1, 3),
    INIT_PRODUCER_ID: (0, 4),
    OFFSET_FOR_LEADER_EPOCH: (2, 3),
}
_CLASSES = {
    key: (getattr(module, name + "Request"), getattr(module, name + "Response"))
    for key, module, name in (
        (LIST_OFFSETS, consumer, "ListOffsets"),
        (METADATA, metadata, "Metadata"),
        (FIND_COORDINATOR, metadata, "FindCoordinator"),
        (API_VERSIONS, metadata, "ApiVersions"),
        (CREATE_TOPICS, admin, "CreateTopics"),
        (DELETE_TOPICS, admin, "DeleteTopics"),
        (INIT_PRODUCER_ID, producer, "InitProducerId"),
        (OFFSET_FOR_LEADER_EPOCH, consumer, "OffsetForLeaderEpoch"),
    )
}

# Each is ample for a request that names every partition of a full cluster. Without them, one
# request could keep the event loop for long enough that the node is taken for dead.
ENTRIES_MAX = 4 * PARTITIONS_MAX  # Topics and partitions in a Produce or a Fetch.
_REQUEST_BYTES_MAX = 4 << 20  # Any other request.

Fields = dict[str, Any]


class MalformedRequestError(Exception):
    """The rest of the connection cannot be trusted either."""


def decode_request(key: int, version: int, frame: memoryview) -> Any:
    kind = _CLASSES[key][0]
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


def encode_response(key: int, version: int, correlation_id: int, fields: Fields) -> bytes:
    kind = _CLASSES[key][1]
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
