"""The role that each request needs, what each role may do, and the response that denies it."""

from typing import Any

from tinylog_raft.errors import AccessDeniedError
from tinylog_raft.kafka.apis import Fields, RequestContext
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.roles import UserRole

_ROLES = {
    **dict.fromkeys(["ApiVersions", "SaslHandshake", "SaslAuthenticate"], UserRole.ANYONE),
    **dict.fromkeys(["Metadata", "DescribeCluster", "DescribeConfigs"], UserRole.READ),
    **dict.fromkeys(["DescribeTopicPartitions", "ListPartitionReassignments"], UserRole.READ),
    **dict.fromkeys(["DescribeLogDirs", "DescribeQuorum", "ListConfigResources"], UserRole.READ),
    **dict.fromkeys(["Fetch", "ListOffsets", "OffsetForLeaderEpoch"], UserRole.READ),
    **dict.fromkeys(["FindCoordinator", "JoinGroup", "SyncGroup", "LeaveGroup"], UserRole.READ),
    **dict.fromkeys(
        ["Heartbeat", "ConsumerGroupHeartbeat", "ConsumerGroupDescribe"], UserRole.READ
    ),
    **dict.fromkeys(["OffsetCommit", "OffsetFetch", "DescribeGroups", "ListGroups"], UserRole.READ),
    **dict.fromkeys(["Produce", "InitProducerId", "EndTxn"], UserRole.WRITE),
    **dict.fromkeys(["AddPartitionsToTxn", "AddOffsetsToTxn", "TxnOffsetCommit"], UserRole.WRITE),
    **dict.fromkeys(
        ["DescribeProducers", "DescribeTransactions", "ListTransactions"], UserRole.READ
    ),
}

_READ, _WRITE, _CREATE, _DELETE, _ALTER, _DESCRIBE, _CLUSTER_ACTION = range(3, 10)
_DESCRIBE_CONFIGS, _ALTER_CONFIGS, _IDEMPOTENT_WRITE = range(10, 13)
# Kafka's operations on each kind of resource, by the lowest role that may do them.
_OPERATIONS = {
    "topic": {
        UserRole.READ: (_READ, _DESCRIBE, _DESCRIBE_CONFIGS),
        UserRole.WRITE: (_WRITE,),
        UserRole.ADMIN: (_CREATE, _DELETE, _ALTER, _ALTER_CONFIGS),
    },
    "group": {UserRole.READ: (_READ, _DESCRIBE), UserRole.ADMIN: (_DELETE,)},
    "cluster": {
        UserRole.READ: (_DESCRIBE, _DESCRIBE_CONFIGS),
        UserRole.WRITE: (_IDEMPOTENT_WRITE,),
        UserRole.ADMIN: (_CREATE, _ALTER, _ALTER_CONFIGS, _CLUSTER_ACTION),
    },
}


def operations(resource: str, role: UserRole) -> set[int]:
    """Return what the role may do to a "topic", a "group" or the "cluster"."""
    return {op for needed, ops in _OPERATIONS[resource].items() if role >= needed for op in ops}


def operation_bits(resource: str, role: UserRole) -> int:
    return sum(1 << operation for operation in operations(resource, role))


def role_for(api_name: str) -> UserRole:
    return _ROLES.get(api_name, UserRole.ADMIN)


def group_operations(request: Any, role: UserRole) -> Fields:
    """What the client may do to a group, if its request asks for that."""
    if not request.include_authorized_operations:
        return {}
    return {"authorized_operations": operations("group", role)}


def why_denied(api_name: str) -> str:
    return f"{api_name} needs a user with the role {role_for(api_name).label}"


async def deny(api_name: str, request: Any, version: int, client: RequestContext) -> Fields:
    """Return the response that denies a request.

    For a request that has no case here, it raises, which closes the connection.
    """
    code: Fields = {"error_code": Code.TOPIC_AUTHORIZATION_FAILED}
    told = code | {"error_message": why_denied(api_name)}
    of_group: Fields = {"error_code": Code.GROUP_AUTHORIZATION_FAILED}
    of_id: Fields = {"error_code": Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED}
    match api_name:
        case "InitProducerId":
            return {"error_code": Code.CLUSTER_AUTHORIZATION_FAILED, "producer_epoch": -1}
        case "AddOffsetsToTxn" | "EndTxn":
            return of_id
        case "AddPartitionsToTxn":
            refused = {"partition_error_code": of_id["error_code"]}
            results = [
                {
                    "name": t.name,
                    "results_by_partition": [
                        refused | {"partition_index": p} for p in t.partitions
                    ],
                }
                for t in request.v3_and_below_topics
            ]
            return {"results_by_topic_v3_and_below": results}
        case "TxnOffsetCommit":
            results = [
                {
                    "name": t.name,
                    "partitions": [
                        of_id | {"partition_index": p.partition_index} for p in t.partitions
                    ],
                }
                for t in request.topics
            ]
            return {"topics": results}
        case "CreateTopics":
            return {"topics": [told | {"name": topic.name} for topic in request.topics]}
        case "CreatePartitions":
            return {"results": [told | {"name": topic.name} for topic in request.topics]}
        case "DeleteTopics":
            named = [{"name": name} for name in request.topic_names]
            named += [{"name": t.name, "topic_id": t.topic_id} for t in request.topics]
            return {"responses": [told | topic for topic in named]}
        case "AlterPartitionReassignments":
            return told | {"error_code": Code.CLUSTER_AUTHORIZATION_FAILED}
        case "ElectLeaders":  # Version 0 has a code only for each partition.
            code["error_code"] = told["error_code"] = Code.CLUSTER_AUTHORIZATION_FAILED
            results = [
                {
                    "topic": topic.topic,
                    "partition_result": [told | {"partition_id": p} for p in topic.partitions],
                }
                for topic in request.topic_partitions or ()
            ]
            return code | {"replica_election_results": results}
        case "DeleteRecords":
            code["low_watermark"] = -1
            topics = [
                {
                    "name": topic.name,
                    "partitions": [
                        code | {"partition_index": p.partition_index} for p in topic.partitions
                    ],
                }
                for topic in request.topics
            ]
            return {"topics": topics}
        case "AlterConfigs" | "IncrementalAlterConfigs":
            responses = [
                told | {"resource_type": one.resource_type, "resource_name": one.resource_name}
                for one in request.resources
            ]
            return {"responses": responses}
        case "DeleteGroups":
            return {"results": [of_group | {"group_id": name} for name in request.groups_names]}
        case "OffsetDelete":
            return of_group
    raise AccessDeniedError(why_denied(api_name))
