"""The method and the target of every HTTP route that our clients call.

`AdminClient` sends these with the standard library, and `Api` sends them with aiohttp. This module
imports neither, so that commands which only need `AdminClient` start quickly.
"""

from typing import NamedTuple
from urllib.parse import quote, urlencode

from tinylog_raft.errors import InvalidRequestError


class Route(NamedTuple):
    method: str
    target: str  # The path and the query, already percent-encoded.


# Nodes.

HEALTH = Route("GET", "/healthz")
STATUS = Route("GET", "/v1/status")
LIST_NODES = Route("GET", "/v1/nodes")


def remove_node(node_id: int, accept_loss: bool) -> Route:
    query = "?accept_loss=true" if accept_loss else ""
    return Route("DELETE", f"{LIST_NODES.target}/{node_id:d}{query}")


# Topics.

LIST_TOPICS = Route("GET", "/v1/topics")
CREATE_TOPIC = Route("POST", LIST_TOPICS.target)
ALTER_DEFAULTS = Route("PATCH", LIST_TOPICS.target)


def describe_topic(topic: str) -> Route:
    return Route("GET", _topic(topic))


def alter_topic(topic: str) -> Route:
    return Route("PATCH", _topic(topic))


def delete_topic(topic: str) -> Route:
    return Route("DELETE", _topic(topic))


def plan_recovery(topic: str) -> Route:
    return Route("GET", f"{_topic(topic)}/recovery")


def recover(topic: str) -> Route:
    return Route("POST", plan_recovery(topic).target)


# Records.

_UNCOMMITTED = "isolation=read_uncommitted"


def new_producer(topic: str) -> Route:
    return Route("POST", f"{_topic(topic)}/producers")


def append(topic: str, partition: int, expect_offset: int | None) -> Route:
    expectation = "" if expect_offset is None else f"&expect_offset={expect_offset}"
    return Route("POST", f"{_topic(topic)}/records?partition={partition}{expectation}")


def fetch(
    topic: str,
    partition: int,
    offset: int | None,
    most: int,
    wait_s: float,
    uncommitted: bool = False,
) -> Route:
    query = f"max={most}&wait={wait_s:.3f}" + ("" if offset is None else f"&offset={offset}")
    query += f"&{_UNCOMMITTED}" if uncommitted else ""
    return Route("GET", f"{_partition(topic, partition)}/records?{query}")


def latest(topic: str, partition: int, uncommitted: bool = False) -> Route:
    query = f"?{_UNCOMMITTED}" if uncommitted else ""
    return Route("GET", f"{_partition(topic, partition)}/latest{query}")


def search(topic: str, query: dict[str, str | int | None]) -> Route:
    given = {name: value for name, value in query.items() if value is not None}
    return Route("GET", f"{_topic(topic)}/search?{urlencode(given, errors='surrogateescape')}")


def copy(topic: str, partition: int) -> Route:
    return Route("POST", f"{_partition(topic, partition)}/copy")


def restore(topic: str, partition: int, end: int) -> Route:
    return Route("POST", f"{_partition(topic, partition)}/restore?end={end}")


# Groups.

LIST_GROUPS = Route("GET", "/v1/groups")


def describe_group(group: str) -> Route:
    return Route("GET", _group(group))


def delete_group(group: str) -> Route:
    return Route("DELETE", _group(group))


def commit_offsets(group: str) -> Route:
    return Route("POST", f"{_group(group)}/offsets")


# ACLs and users.

LIST_ACLS = Route("GET", "/v1/acls")
CHANGE_ACLS = Route("PATCH", LIST_ACLS.target)
LIST_USERS = Route("GET", "/v1/users")
ADD_USER = Route("POST", LIST_USERS.target)


def alter_user(user: str) -> Route:
    return Route("PATCH", f"{LIST_USERS.target}/{_segment(user)}")


def remove_user(user: str) -> Route:
    return Route("DELETE", alter_user(user).target)


# Transactions.

LIST_TRANSACTIONS = Route("GET", "/v1/transactions")


def describe_transaction(name: str) -> Route:
    return Route("GET", f"{LIST_TRANSACTIONS.target}/{_segment(name)}")


def _topic(topic: str) -> str:
    return f"{LIST_TOPICS.target}/{_segment(topic)}"


def _partition(topic: str, partition: int) -> str:
    return f"{_topic(topic)}/partitions/{partition}"


def _group(group: str) -> str:
    return f"{LIST_GROUPS.target}/{_segment(group)}"


def _segment(name: str) -> str:
    if not name:
        raise InvalidRequestError("a name cannot be empty")
    return quote(name, safe="", errors="surrogateescape")
