"""Kafka's numbers for operations, and the lists of what a client may do that responses carry."""

from typing import Any

from tinylog_raft.broker.rights import Rights
from tinylog_raft.kafka.apis import Fields
from tinylog_raft.security.acls import CLUSTER, OPERATIONS, Operation, Resource

NUMBERS = {operation: number for number, operation in enumerate(OPERATIONS, 2)}

_CONFIGS: tuple[Operation, ...] = ("describe_configs", "alter_configs")
_APPLICABLE: dict[Resource, tuple[Operation, ...]] = {
    "topic": ("read", "write", "create", "delete", "alter", "describe", *_CONFIGS),
    "group": ("read", "delete", "describe", *_CONFIGS),
    "cluster": ("create", "alter", "describe", "cluster_action", "idempotent_write", *_CONFIGS),
}


def allowed(rights: Rights, resource: Resource, name: str = CLUSTER) -> set[int]:
    if not rights.allows("describe", resource, name):
        return set()
    return {NUMBERS[each] for each in _APPLICABLE[resource] if rights.allows(each, resource, name)}


def allowed_bits(rights: Rights, resource: Resource, name: str = CLUSTER) -> int:
    return sum(1 << number for number in allowed(rights, resource, name))


def on_group(request: Any, rights: Rights, name: str) -> Fields:
    """What the client may do to a group, if its request asks for that."""
    if not request.include_authorized_operations:
        return {}
    return {"authorized_operations": allowed(rights, "group", name)}
