"""ACLs as people write them, in `tinylog acl` and in the file of `tinylog apply`."""

from collections.abc import Sequence

from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.security.acls import (
    ANY,
    CLUSTER,
    OPERATIONS,
    Acl,
    Operation,
    Pattern,
    Permission,
    Resource,
)

_OPERATIONS = {operation.replace("_", ""): operation for operation in OPERATIONS}


def parse_operation(text: str) -> Operation:
    """It also takes Kafka's spellings, such as DescribeConfigs."""
    if operation := _OPERATIONS.get(text.strip().lower().replace("_", "").replace("-", "")):
        return operation
    raise InvalidRequestError(f"{text!r} is not an operation; use {', '.join(OPERATIONS)}")


def acls_of(
    user: str,
    permission: Permission,
    operations: Sequence[str],
    topic: Sequence[str] = (),
    group: Sequence[str] = (),
    transactional_id: Sequence[str] = (),
    cluster: bool = False,
    host: str = ANY,
) -> list[Acl]:
    """Return an ACL for each operation on each resource. A name that ends in * is a prefix."""
    names: dict[Resource, Sequence[str]] = {
        "topic": topic,
        "group": group,
        "transactional_id": transactional_id,
        "cluster": [CLUSTER] * cluster,
    }
    if not any(names.values()):
        raise InvalidRequestError("name a topic, a group, a transactional id or the cluster")
    acls = [
        Acl(user, resource, name, parse_operation(operation), pattern, permission, host)
        for resource, texts in names.items()
        for name, pattern in map(_parse_name, texts)
        for operation in operations
    ]
    for acl in acls:
        acl.check()
    return list(dict.fromkeys(acls))


def _parse_name(text: str) -> tuple[str, Pattern]:
    if text != ANY and text.endswith(ANY):
        return text[:-1], "prefixed"
    return text, "literal"
