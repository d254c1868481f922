"""The role that each request needs, and the response to a user who lacks it."""

from typing import Any

from tinylog_raft.errors import AccessDeniedError
from tinylog_raft.kafka.apis import Fields, RequestContext
from tinylog_raft.protocol.codes import Code
from tinylog_raft.security.roles import UserRole

_ROLES = {
    **dict.fromkeys(["ApiVersions", "SaslHandshake", "SaslAuthenticate"], UserRole.ANYONE),
    **dict.fromkeys(["Metadata", "DescribeCluster", "DescribeConfigs"], UserRole.READ),
    **dict.fromkeys(["Fetch", "ListOffsets", "OffsetForLeaderEpoch"], UserRole.READ),
    **dict.fromkeys(["FindCoordinator", "JoinGroup", "SyncGroup", "LeaveGroup"], UserRole.READ),
    **dict.fromkeys(
        ["Heartbeat", "ConsumerGroupHeartbeat", "ConsumerGroupDescribe"], UserRole.READ
    ),
    **dict.fromkeys(["OffsetCommit", "OffsetFetch", "DescribeGroups", "ListGroups"], UserRole.READ),
    **dict.fromkeys(["Produce", "InitProducerId"], UserRole.WRITE),
}
# Kafka's numbers for the operations READ, DELETE and DESCRIBE, each with a request that needs it.
_GROUP_OPERATIONS = {3: "OffsetCommit", 6: "DeleteGroups", 8: "DescribeGroups"}


def role_for(api_name: str) -> UserRole:
    return _ROLES.get(api_name, UserRole.ADMIN)


def group_operations(request: Any, role: UserRole) -> Fields:
    """What the client may do to a group, if its request asks for that."""
    if not request.include_authorized_operations:
        return {}
    allowed = {code for code, name in _GROUP_OPERATIONS.items() if role >= role_for(name)}
    return {"authorized_operations": allowed}


def why_denied(api_name: str) -> str:
    return f"{api_name} needs a user with the role {role_for(api_name).label}"


async def deny(api_name: str, request: Any, version: int, client: RequestContext) -> Fields:
    """Return the response that denies a request.

    For a request that has no case here, it raises, which closes the connection.
    """
    code: Fields = {"error_code": Code.TOPIC_AUTHORIZATION_FAILED}
    told = code | {"error_message": why_denied(api_name)}
    of_group: Fields = {"error_code": Code.GROUP_AUTHORIZATION_FAILED}
    match api_name:
        case "InitProducerId":
            return {"error_code": Code.CLUSTER_AUTHORIZATION_FAILED, "producer_epoch": -1}
        case "CreateTopics":
            return {"topics": [told | {"name": topic.name} for topic in request.topics]}
        case "CreatePartitions":
            return {"results": [told | {"name": topic.name} for topic in request.topics]}
        case "DeleteTopics":
            return {"responses": [code | {"name": name} for name in request.topic_names]}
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
