"""The rights that each request needs, and how it is refused without them. Both are as in Kafka."""

from functools import partial
from typing import Any

from tinylog_raft.kafka import guards
from tinylog_raft.kafka.apis import Api, Fields, Handler, RequestContext, Response
from tinylog_raft.kafka.guards import (
    Guard,
    Refusal,
    code_only,
    each,
    on,
    on_topic,
    showing,
    whole,
    with_message,
)
from tinylog_raft.kafka.schemas import few
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.acls import Operation, Resource

_TOPIC_CONFIG, _GROUP_CONFIG = 2, 32
_COORDINATED: dict[int, Resource] = {0: "group", 1: "transactional_id"}
_NO_COORDINATOR = {"node_id": -1, "host": "", "port": -1}

# Needs.

_READ_GROUP = on("read", "group", "group_id")
_WRITE_TRANSACTION = on("write", "transactional_id", "transactional_id")
_DESCRIBE_CLUSTER, _ALTER_CLUSTER = on("describe", "cluster"), on("alter", "cluster")


def _to_create(client: RequestContext, topic: Any) -> None:
    client.rights.require_creating(topic.name or "")


def _to_find_epoch(client: RequestContext, topic: Any) -> None:
    if not client.rights.allows("cluster_action", "cluster"):
        client.rights.require("describe", "topic", topic.topic or "")


def _to_configure(operation: Operation, client: RequestContext, config: Any) -> None:
    if config.resource_type == _TOPIC_CONFIG:
        client.rights.require(operation, "topic", config.resource_name or "")
    elif config.resource_type == _GROUP_CONFIG:
        client.rights.require(operation, "group", config.resource_name or "")
    else:
        client.rights.require(operation, "cluster")


def _to_init_producer(client: RequestContext, request: Any) -> None:
    if request.transactional_id is None:
        client.rights.require_idempotence()
    else:
        client.rights.require("write", "transactional_id", request.transactional_id)


def _to_subscribe(client: RequestContext, request: Any) -> None:
    for name in few(request.subscribed_topic_names):
        client.rights.require("describe", "topic", name or "")


# Refusals.


def _named(topic: Any, told: Fields) -> Fields:
    return told | {"name": topic.name}


def _of_group(name: str | None, told: Fields) -> Fields:
    return code_only(name, told) | {"group_id": name or ""}


def _of_transaction(name: str | None, told: Fields) -> Fields:
    return code_only(name, told) | {"transactional_id": name or ""}


def _of_config(config: Any, told: Fields) -> Fields:
    return told | {"resource_type": config.resource_type, "resource_name": config.resource_name}


def _by_partition(name: str = "name", index: str = "partition_index", **unknown: object) -> Refusal:
    """Refuse each partition of a topic. `unknown` has the other fields of a partition's answer."""

    def refuse(topic: Any, told: Fields) -> Fields:
        refusal = code_only(topic, told) | unknown
        if hasattr(topic, "partition_indexes"):
            indexes = few(topic.partition_indexes)
        else:
            indexes = [getattr(partition, index) for partition in few(topic.partitions)]
        key = "topic_id" if getattr(topic, "topic_id", None) else name
        return {key: getattr(topic, key), "partitions": [refusal | {index: i} for i in indexes]}

    return refuse


_PARTITIONS = _by_partition()
_NO_OFFSETS = _by_partition(committed_offset=-1, metadata="")


def _all_partitions(request: Any, told: Fields) -> Fields:
    return {"topics": [_PARTITIONS(topic, told) for topic in few(request.topics)]}


def _no_elections(request: Any, told: Fields) -> Fields:
    """Version 0 has a code only for each partition."""
    results = [
        {
            "topic": topic.topic,
            "partition_result": [told | {"partition_id": p} for p in few(topic.partitions)],
        }
        for topic in few(request.topic_partitions)
    ]
    return code_only(request, told) | {"replica_election_results": results}


def _for_all(asked: str, answered: str) -> Refusal:
    return lambda request, told: {answered: [dict(told) for _ in few(getattr(request, asked))]}


def _no_credentials(request: Any, told: Fields) -> Fields:
    names = dict.fromkeys(one.name for one in few(request.deletions) + few(request.upsertions))
    return {"results": [told | {"user": name} for name in names]}


def _no_users(request: Any, told: Fields) -> Fields:
    return told | {"results": [told | {"user": user.name} for user in few(request.users)]}


def _no_producer(request: Any, told: Fields) -> Fields:
    return code_only(request, told) | {"producer_id": -1, "producer_epoch": -1}


# Lists.


def _is_listed_group(client: RequestContext, group: Fields) -> bool:
    if client.rights.allows("describe", "cluster"):
        return not client.rights.hides("group", group["group_id"])
    return client.rights.allows("describe", "group", group["group_id"])


def _is_listed_topic(client: RequestContext, topic: Fields) -> bool:
    return not client.rights.hides("topic", topic["name"])


def _is_described(client: RequestContext, topic: Fields) -> bool:
    if "topic_id" in topic:
        return not topic["topic_id"] or client.shows_topic_id(topic["topic_id"].bytes)
    return client.rights.shows_topic(topic["name"] if "name" in topic else topic["topic"])


def _is_listed_transaction(client: RequestContext, transaction: Fields) -> bool:
    return client.rights.shows("transactional_id", transaction["transactional_id"])


def _is_listed_config(client: RequestContext, config: Fields) -> bool:
    is_topic = config["resource_type"] == _TOPIC_CONFIG
    return not (is_topic and client.rights.hides("topic", config["resource_name"]))


# Requests that need more than the common guards.


async def _find_coordinator(
    serve: Handler, request: Any, version: int, client: RequestContext
) -> Response:
    if (resource := _COORDINATED.get(request.key_type)) is None:
        return await serve(request, version, client)
    if version < 4:
        # Look even for a name that is denied. Our clients ask for an arbitrary one, only to have
        # the internal topic created.
        found = await serve(request, version, client)
        told = guards.denial_of(on("describe", resource, "key"), client, request)
        return told | _NO_COORDINATOR if told else found
    guard = each(
        "coordinator_keys",
        on("describe", resource),
        "coordinators",
        lambda key, told: told | _NO_COORDINATOR | {"key": key or ""},
    )
    return await guard(serve, request, version, client)


async def _fetch_offsets(
    serve: Handler, request: Any, version: int, client: RequestContext
) -> Response:
    def refuse(group: Any, told: Fields) -> Fields:
        if version >= 8:
            return _of_group(group.group_id, told)
        topics = [_NO_OFFSETS(topic, told) for topic in few(group.topics) if version < 2]
        return code_only(group, told) | {"topics": topics}

    async def serve_allowed_topics(request: Any, version: int, client: RequestContext) -> Response:
        need, refusals = on_topic("describe"), {}
        for group in request.groups if version >= 8 else [request]:
            denied = await guards.take_denied(group, "topics", need, _NO_OFFSETS, client)
            refusals[(group.group_id or "") if version >= 8 else None] = denied
        response = await serve(request, version, client)
        assert isinstance(response, dict)
        for answer in response["groups"] if version >= 8 else [response]:
            await guards.keep_shown(answer, "topics", _is_described, client)
            if not answer["error_code"] or version < 2:
                answer["topics"] += refusals[answer.get("group_id")]
        return response

    need = on("describe", "group", "group_id")
    guard = each("groups", need, "groups", refuse) if version >= 8 else whole(need, refuse)
    return await guard(serve_allowed_topics, request, version, client)


async def _add_partitions(
    serve: Handler, request: Any, version: int, client: RequestContext
) -> Response:
    """If any topic is denied, no partition is added."""
    topics = few(request.v3_and_below_topics)
    need = on("write", "transactional_id", "v3_and_below_transactional_id")
    of_all, denials = guards.denial_of(need, client, request), []
    for topic in topics:
        await client.budget.yield_if_spent()
        denials.append(of_all or guards.denial_of(on_topic("write"), client, topic))
    if not (of_all or any(denials)):
        return await serve(request, version, client)
    codes = (told["error_code"] if told else Code.OPERATION_NOT_ATTEMPTED for told in denials)
    results = [
        {
            "name": topic.name,
            "results_by_partition": [
                {"partition_index": index, "partition_error_code": code}
                for index in few(topic.partitions)
            ],
        }
        for topic, code in zip(topics, codes, strict=True)
    ]
    return {"results_by_topic_v3_and_below": results}


async def _hide_topics_of_transactions(
    serve: Handler, request: Any, version: int, client: RequestContext
) -> Response:
    response = await serve(request, version, client)
    assert isinstance(response, dict)
    for transaction in response["transaction_states"]:
        await guards.keep_shown(transaction, "topics", _is_described, client)
    return response


_TO_ALTER_CONFIGS = each(
    "resources", partial(_to_configure, "alter_configs"), "responses", _of_config
)

# Each request's guards, outermost first. Produce and Fetch check each partition as they reach it.
_GUARDS: dict[str, list[Guard]] = {
    "ApiVersions": [],
    "DescribeCluster": [],
    # These three take topics by id, or list them all, so their handlers check each.
    "Metadata": [],
    "DescribeTopicPartitions": [],
    "DeleteTopics": [],
    "ListOffsets": [
        each(
            "topics",
            on_topic("describe"),
            "topics",
            _by_partition(timestamp=-1, offset=-1),
        )
    ],
    "OffsetForLeaderEpoch": [
        each("topics", _to_find_epoch, "topics", _by_partition("topic", "partition"))
    ],
    "InitProducerId": [whole(_to_init_producer, _no_producer)],
    "CreateTopics": [each("topics", _to_create, "topics", _named)],
    "CreatePartitions": [each("topics", on_topic("alter"), "results", _named)],
    "DeleteRecords": [
        each("topics", on_topic("delete"), "topics", _by_partition(low_watermark=-1))
    ],
    "DescribeConfigs": [
        each("resources", partial(_to_configure, "describe_configs"), "results", _of_config)
    ],
    "AlterConfigs": [_TO_ALTER_CONFIGS],
    "IncrementalAlterConfigs": [_TO_ALTER_CONFIGS],
    "ListConfigResources": [
        whole(on("describe_configs", "cluster")),
        showing("config_resources", _is_listed_config),
    ],
    "DescribeLogDirs": [whole(_DESCRIBE_CLUSTER)],
    "DescribeQuorum": [whole(_DESCRIBE_CLUSTER, with_message)],
    "ListPartitionReassignments": [
        whole(_DESCRIBE_CLUSTER, with_message),
        showing("topics", _is_listed_topic),
    ],
    "AlterPartitionReassignments": [whole(_ALTER_CLUSTER, with_message)],
    "ElectLeaders": [whole(_ALTER_CLUSTER, _no_elections)],
    "DescribeClientQuotas": [whole(on("describe_configs", "cluster"), with_message)],
    "DescribeAcls": [whole(_DESCRIBE_CLUSTER, with_message)],
    "CreateAcls": [whole(_ALTER_CLUSTER, _for_all("creations", "results"))],
    "DeleteAcls": [whole(_ALTER_CLUSTER, _for_all("filters", "filter_results"))],
    "DescribeUserScramCredentials": [whole(_DESCRIBE_CLUSTER, _no_users)],
    "AlterUserScramCredentials": [whole(_ALTER_CLUSTER, _no_credentials)],
    "FindCoordinator": [_find_coordinator],
    "JoinGroup": [whole(_READ_GROUP)],
    "SyncGroup": [whole(_READ_GROUP)],
    "Heartbeat": [whole(_READ_GROUP)],
    "LeaveGroup": [whole(_READ_GROUP)],
    "ConsumerGroupHeartbeat": [
        whole(_READ_GROUP, with_message),
        whole(_to_subscribe, with_message),
    ],
    "DescribeGroups": [each("groups", on("describe", "group"), "groups", _of_group)],
    "ConsumerGroupDescribe": [each("group_ids", on("describe", "group"), "groups", _of_group)],
    "ListGroups": [showing("groups", _is_listed_group)],
    "DeleteGroups": [each("groups_names", on("delete", "group"), "results", _of_group)],
    "OffsetCommit": [
        whole(_READ_GROUP, _all_partitions),
        each("topics", on_topic("read"), "topics", _PARTITIONS),
    ],
    "AddPartitionsToTxn": [_add_partitions],
    "AddOffsetsToTxn": [whole(_WRITE_TRANSACTION), whole(_READ_GROUP)],
    "EndTxn": [whole(_WRITE_TRANSACTION, _no_producer)],
    "TxnOffsetCommit": [
        whole(_WRITE_TRANSACTION, _all_partitions),
        whole(_READ_GROUP, _all_partitions),
        each("topics", on_topic("read"), "topics", _PARTITIONS),
    ],
    "ListTransactions": [showing("transaction_states", _is_listed_transaction)],
    "DescribeTransactions": [
        each(
            "transactional_ids",
            on("describe", "transactional_id"),
            "transaction_states",
            _of_transaction,
        ),
        _hide_topics_of_transactions,
    ],
    "DescribeProducers": [each("topics", on_topic("read"), "topics", _PARTITIONS)],
    "OffsetFetch": [_fetch_offsets],
    "OffsetDelete": [
        whole(on("delete", "group", "group_id")),
        each("topics", on_topic("read"), "topics", _PARTITIONS),
    ],
}


def guarded(api: Api) -> Api:
    """Put the request's guards in front of its handler. A node cannot start if a row is missing."""
    checked = api.handle
    for guard in reversed(_GUARDS[api.name]):
        checked = partial(guard, checked)

    async def handle(request: Any, version: int, client: RequestContext) -> Response:
        return await (api.handle if client.rights.is_admin else checked)(request, version, client)

    return api._replace(handle=handle)
