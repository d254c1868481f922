"""The OpenAPI document. Tests check it against the routes and against a running cluster."""

import re
from typing import Any

from tinylog_raft.http.copying import CHECKSUM_MAX, EPOCH_MAX
from tinylog_raft.http.exchange import INT32_MAX, INT64_MAX
from tinylog_raft.http.groups import OFFSETS_MAX
from tinylog_raft.http.intake import NDJSON
from tinylog_raft.http.reading import RECORDS_DEFAULT, WAIT_S_MAX
from tinylog_raft.http.search import MATCHES_DEFAULT, MATCHES_MAX, PREVIEW_BYTES_MAX, RANGE
from tinylog_raft.records.runs import MEDIA_TYPE
from tinylog_raft.security.acls import ACLS_MAX, OPERATIONS, RESOURCES
from tinylog_raft.security.roles import USER_ROLES

Json = dict[str, Any]


def _object(*optional: str, **fields: Json) -> Json:
    required = [name for name in fields if name not in optional]
    return {"type": "object", "properties": fields, "required": required}


def _closed(*optional: str, **fields: Json) -> Json:
    return _object(*optional, **fields) | {"additionalProperties": False}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _either(*schemas: Json) -> Json:
    return {"anyOf": list(schemas)}


def _range(low: int, high: int) -> Json:
    return {"type": "integer", "minimum": low, "maximum": high}


def _named(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _query(name: str, schema: Json, description: str) -> Json:
    return {"name": name, "in": "query", "schema": schema, "description": description}


_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
_NULL, _ANY_OBJECT = {"type": "null"}, {"type": "object"}
_MAYBE_NUMBER = _either(_NUMBER, _NULL)
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_PLAIN = {"text/plain": {"schema": _TEXT}}
_INDEX, _OFFSET = _range(0, INT32_MAX), _range(0, INT64_MAX)
_CONFIG = _ANY_OBJECT | {"additionalProperties": {"type": ["string", "number", "boolean"]}}
_GROUP = {"group": _TEXT, "type": _TEXT, "state": _TEXT, "members": _NUMBER, "lag": _MAYBE_NUMBER}
_TRANSACTION = {
    "id": _TEXT,
    "state": _TEXT,
    "producer_id": _NUMBER,
    "epoch": _NUMBER,
    "timeout_ms": _NUMBER,
    "open_for_ms": _MAYBE_NUMBER,
}
_STEPS = _closed(steps=_list(_ANY_OBJECT))
_PATH_PARAMETERS = {
    "transactional_id": _TEXT | {"minLength": 1},
    "topic": _TEXT | {"pattern": "^[A-Za-z0-9._-]{1,249}$", "examples": ["log"]},
    "partition": _INDEX | {"examples": [0]},
    "node": _range(1, INT32_MAX) | {"examples": [99]},
    "user": _TEXT | {"pattern": "^[A-Za-z0-9._@+-]{1,128}$", "examples": ["alice"]},
    "group": _TEXT | {"minLength": 1, "maxLength": 1000},
}

_SCHEMAS = {
    "Error": _object(
        "log_start",
        "high_watermark",
        error=_TEXT,
        message=_TEXT,
        log_start=_NUMBER,
        high_watermark=_NUMBER,
    ),
    "Acl": _closed(
        "pattern",
        "permission",
        "host",
        user=_TEXT,
        resource={"enum": RESOURCES},
        name=_TEXT,
        operation={"enum": OPERATIONS},
        pattern={"enum": ["literal", "prefixed"]},
        permission={"enum": ["allow", "deny"]},
        host=_TEXT,
    ),
    "Bytes": _either(_TEXT, _closed(base64=_TEXT), _NULL),
    "Record": _object(
        topic=_TEXT,
        partition=_NUMBER,
        offset=_NUMBER,
        timestamp=_NUMBER,
        key=_named("Bytes"),
        value=_named("Bytes"),
        headers=_list(_list(_named("Bytes")) | {"minItems": 2, "maxItems": 2}),
    ),
    "Node": _object(
        id=_NUMBER,
        address=_TEXT,
        state=_TEXT,
        voter=_FLAG,
        roles=_list(_TEXT),
        rack=_either(_TEXT, _NULL),
        leaving=_FLAG,
    ),
    "Move": _object(
        topic=_TEXT,
        partition=_NUMBER,
        source=_list(_NUMBER),
        target=_list(_NUMBER),
        copied=_NUMBER,
        total=_NUMBER,
    ),
    "Topic": _object(
        name=_TEXT,
        config=_ANY_OBJECT,
        warning=_either(_TEXT, _NULL),
        partitions=_list(_named("Partition")),
    ),
    "Partition": _object(
        partition=_NUMBER,
        leader=_MAYBE_NUMBER,
        epoch=_NUMBER,
        replicas=_list(_NUMBER),
        isr=_list(_NUMBER),
        elr=_list(_NUMBER),
        suspects=_list(_NUMBER),
        pinned=_FLAG,
        requested=_list(_NUMBER),
        log_start=_MAYBE_NUMBER,
        high_watermark=_MAYBE_NUMBER,
        last_stable=_MAYBE_NUMBER,
        possible_loss=_either(_ANY_OBJECT, _NULL),
    ),
}


def _operation(
    summary: str,
    answer: Json,
    body: Json | None = None,
    query: list[Json] | None = None,
    status: str = "200",
) -> Json:
    error = _json(_named("Error"))
    responses = {
        status: {"description": "The request succeeded.", "content": answer},
        "4XX": {
            "description": "The request was rejected, and nothing was changed.",
            "content": error,
        },
        "500": {"description": "The records are damaged on disk.", "content": error},
        "503": {
            "description": "Temporarily unavailable. Nothing was changed, so try again.",
            "content": error,
        },
        "504": {
            "description": "The outcome is unknown. The change may still take effect.",
            "content": error,
        },
    }
    operation = {"summary": summary, "parameters": query or [], "responses": responses}
    return operation | ({"requestBody": {"required": True, "content": body}} if body else {})


def _watching(summary: str, answer: Json) -> Json:
    operation = _operation(summary, answer)
    operation["responses"]["503"]["content"] = _json(_named("Error")) | answer
    return {"get": operation}


_APPEND = _operation(
    "Append one value, NDJSON lines or record batches, and wait until they are committed",
    _json(_object(records=_list(_object(partition=_NUMBER, offset=_NUMBER)))),
    {"application/octet-stream": _BINARY, NDJSON: _BINARY, MEDIA_TYPE: _BINARY},
    [
        _query(
            "partition",
            _INDEX,
            "The partition to write to. By default, a record's key selects its "
            "partition, and a record with no key may go to any partition.",
        ),
        _query(
            "key", _TEXT, "The key for a single value, or for the NDJSON lines that have no key."
        ),
        _query(
            "expect_offset",
            _OFFSET,
            "Append only if this is the partition's end offset. Otherwise the response is 409.",
        ),
        _query(
            "producer",
            _OFFSET,
            "A producer id from POST /v1/topics/{topic}/producers. Together with "
            "`sequence`, it prevents a retry from writing duplicates.",
        ),
        _query(
            "sequence",
            _INDEX,
            "The number of records that this producer has already written to the partition.",
        ),
    ],
)
_ISOLATION = _query(
    "isolation",
    {"type": "string", "enum": ["read_committed", "read_uncommitted"], "default": "read_committed"},
    "Whether to show the records of open and aborted transactions too.",
)
_READ = _operation(
    "Read committed records",
    _json(_object(records=_list(_named("Record")), next_offset=_NUMBER, high_watermark=_NUMBER))
    | {MEDIA_TYPE: _BINARY},
    query=[
        _query(
            "offset", _OFFSET, "The offset to start reading at. The default is the oldest offset."
        ),
        _query(
            "max",
            _range(1, INT32_MAX) | {"default": RECORDS_DEFAULT},
            "The maximum number of records to return.",
        ),
        _query(
            "wait",
            {"type": "number", "minimum": 0, "maximum": WAIT_S_MAX, "default": 0},
            "How many seconds to wait for the first record.",
        ),
        _ISOLATION,
    ],
)
_SEARCH = _operation(
    "Search a topic's committed records, the newest first. Repeat it until `cursor` is null",
    _json(
        _object(
            records=_list(_named("Record")),
            cursor=_either(_TEXT, _NULL),
            searched=_NUMBER,
            total=_NUMBER,
            unavailable=_list(_NUMBER),
        )
    ),
    query=[
        _query("key", _TEXT, "Match the records with exactly this key."),
        _query("text", _TEXT, "Match the records whose value contains this text."),
        _query("since", _OFFSET, "Match the records from this time on, in ms since 1970."),
        _query("until", _OFFSET, "Match the records before this time, in ms since 1970."),
        _query("partition", _INDEX, "Search only this partition."),
        _query(
            "ranges",
            _TEXT | {"pattern": f"^{RANGE}(,{RANGE})*$"},
            "Search only these offsets, given as PARTITION:START:END. END is not included.",
        ),
        _query(
            "max",
            _range(1, MATCHES_MAX) | {"default": MATCHES_DEFAULT},
            "The maximum number of records to return.",
        ),
        _query(
            "preview",
            _range(1, PREVIEW_BYTES_MAX),
            "Cut keys, values and headers to this many bytes, and add `key_size`, `value_size` "
            "and `header_count` to each record.",
        ),
        _query("cursor", _TEXT, "Continue after the response that returned this cursor."),
    ],
)
_NEW_TOPIC = _closed(
    "partitions",
    "replicas",
    "config",
    name=_TEXT,
    partitions=_MAYBE_NUMBER,
    replicas=_either(_NUMBER, {"const": "auto"}, _NULL),
    config=_CONFIG,
)
_POSITIONS = _list(_closed(topic=_TEXT, partition=_INDEX, offset=_OFFSET))
_LAGS = _list(_object(topic=_TEXT, partition=_NUMBER, offset=_NUMBER, lag=_MAYBE_NUMBER))
_SUMMARY = _object(name=_TEXT, partitions=_NUMBER, replicas=_NUMBER, commit=_TEXT)
_STATUS = _object(
    healthy=_FLAG,
    settled=_FLAG,
    moves=_list(_named("Move")),
    cluster_id=_either(_TEXT, _NULL),
    controller=_MAYBE_NUMBER,
    nodes=_list(_named("Node")),
    problems=_list(_TEXT),
)
_ACLS, _ROLE = _list(_named("Acl")) | {"maxItems": ACLS_MAX}, {"enum": USER_ROLES}
_TOPIC, _NOTHING = _json(_named("Topic")), _json(_ANY_OBJECT)

_PATHS: dict[str, Json] = {
    "/v1/topics/{topic}/records": {"post": _APPEND},
    "/v1/topics/{topic}/producers": {
        "post": _operation(
            "Get a new producer id. A missing topic is created, as it is for an append",
            _json(
                _object(
                    producer=_NUMBER,
                    partitions=_NUMBER,
                    max_batch_bytes=_NUMBER,
                    has_transactions=_FLAG,
                )
            ),
        )
    },
    "/v1/topics/{topic}/search": {"get": _SEARCH},
    "/v1/topics/{topic}/partitions/{partition}/records": {"get": _READ},
    "/v1/topics/{topic}/partitions/{partition}/latest": {
        "get": _operation(
            "Get the newest committed record, or 404 if there is none",
            _json(_named("Record")),
            None,
            [_ISOLATION],
        )
    },
    "/v1/topics/{topic}/partitions/{partition}/copy": {
        "post": _operation(
            "Append a batch that another partition holds, as part of a transaction",
            _json(_object(offset=_NUMBER)),
            _json(
                _closed(
                    "decompress",
                    "target_id",
                    topic=_TEXT,
                    partition=_INDEX,
                    offset=_OFFSET,
                    checksum=_range(0, CHECKSUM_MAX),
                    transactional_id=_TEXT | {"minLength": 1, "maxLength": 1000},
                    producer=_OFFSET,
                    epoch=_range(0, EPOCH_MAX),
                    sequence=_INDEX,
                    decompress=_FLAG,
                    target_id=_TEXT,
                )
            ),
        )
    },
    "/v1/topics/{topic}/partitions/{partition}/restore": {
        "post": _operation(
            "Append record batches that a read returned, at their original offsets",
            _json(_object(end=_NUMBER)),
            {"application/octet-stream": _BINARY, MEDIA_TYPE: _BINARY},
            [
                _query(
                    "end", _OFFSET, "After the batches, leave a gap in the offsets up to this one."
                )
            ],
        )
    },
    "/v1/topics": {
        "get": _operation(
            "List topics, and the defaults for new ones",
            _json(_object(topics=_list(_SUMMARY), defaults=_ANY_OBJECT)),
        ),
        "patch": _operation(
            "Change the defaults for new topics and groups",
            _json(_object(defaults=_ANY_OBJECT)),
            _json(_closed(defaults=_CONFIG)),
        ),
        "post": _operation("Create a topic", _TOPIC, _json(_NEW_TOPIC), status="201"),
    },
    "/v1/topics/{topic}": {
        "get": _operation("Describe a topic", _TOPIC),
        "patch": _operation("Change a topic's settings", _TOPIC, _json(_closed(config=_CONFIG))),
        "delete": _operation("Delete a topic and its records", _NOTHING),
    },
    "/v1/topics/{topic}/recovery": {
        "get": _operation(
            "List the steps that would make stuck partitions available again", _json(_STEPS)
        ),
        "post": _operation(
            "Carry out the steps that the GET returned, which may lose records",
            _NOTHING,
            _json(_STEPS),
        ),
    },
    "/v1/transactions": {
        "get": _operation(
            "List transactional ids", _json(_object(transactions=_list(_object(**_TRANSACTION))))
        )
    },
    "/v1/transactions/{transactional_id}": {
        "get": _operation(
            "Describe a transactional id and the partitions of its open transaction",
            _json(
                _object(
                    **_TRANSACTION,
                    has_offsets={"type": "boolean"},
                    partitions=_list(_object(topic=_TEXT, partition=_NUMBER)),
                )
            ),
        )
    },
    "/v1/groups": {
        "get": _operation("List consumer groups", _json(_object(groups=_list(_object(**_GROUP)))))
    },
    "/v1/groups/{group}": {
        "get": _operation(
            "Describe a consumer group and its committed offsets",
            _json(_object(**_GROUP, offsets=_LAGS)),
        ),
        "delete": _operation("Delete a group that has no members", _NOTHING),
    },
    "/v1/groups/{group}/offsets": {
        "post": _operation(
            "Commit offsets for a group that has no members",
            _NOTHING,
            _json(_closed(offsets=_POSITIONS | {"maxItems": OFFSETS_MAX})),
        )
    },
    "/v1/acls": {
        "get": _operation("List the ACLs", _json(_object(acls=_ACLS, sees_all=_FLAG))),
        "patch": _operation(
            "Add and remove ACLs",
            _NOTHING,
            _json(_closed("add", "remove", add=_ACLS, remove=_ACLS)),
        ),
    },
    "/v1/users": {
        "get": _operation(
            "List the cluster's users, and those of this node's users file",
            _json(_object(users=_list(_object(name=_TEXT, role=_ROLE, source=_TEXT)))),
        ),
        "post": _operation(
            "Add a user to the cluster",
            _NOTHING,
            _json(_closed("role", name=_TEXT, password=_TEXT, role=_ROLE)),
            status="201",
        ),
    },
    "/v1/users/{user}": {
        "patch": _operation(
            "Change a user's password or role",
            _NOTHING,
            _json(
                _closed(
                    "password", "role", password=_either(_TEXT, _NULL), role=_either(_ROLE, _NULL)
                )
            ),
        ),
        "delete": _operation("Remove a user from the cluster", _NOTHING),
    },
    "/v1/nodes": {
        "get": _operation("List the cluster's nodes", _json(_object(nodes=_list(_named("Node")))))
    },
    "/v1/nodes/{node}": {
        "delete": _operation(
            "Start removing a node. The removal ends once its replicas are on other nodes",
            _NOTHING,
            query=[
                _query(
                    "accept_loss",
                    _FLAG,
                    "Remove a dead node even if it has the only copy of some records.",
                )
            ],
        )
    },
    "/v1/status": {
        "get": _operation(
            "Get the cluster's health. The status is 200 even if it is unhealthy", _json(_STATUS)
        )
    },
    "/v1/openapi.json": {"get": _operation("Get this OpenAPI document", _NOTHING)},
    "/healthz": _watching("Check that the process responds (liveness)", _PLAIN),
    "/readyz": _watching("Check that the node is ready for clients (readiness)", _PLAIN),
    "/metrics": _watching("Get the Prometheus metrics", _PLAIN),
    "/": _watching("Get the dashboard page", {"text/html": {"schema": _TEXT}}),
}


def document() -> Json:
    def parameters(path: str) -> list[Json]:
        return [
            {"name": name, "in": "path", "required": True, "schema": _PATH_PARAMETERS[name]}
            for name in re.findall(r"\{(\w+)\}", path)
        ]

    return {
        "openapi": "3.1.0",
        "info": {"title": "tinylog", "version": "1"},
        "paths": {path: {"parameters": parameters(path), **item} for path, item in _PATHS.items()},
        "security": [{}, {"basic": []}],  # A login is needed only if the node has users.
        "components": {
            "schemas": _SCHEMAS,
            "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}},
        },
    }
