"""The rights that each Kafka request needs, and a script that tries it with and without each.

It speaks only Kafka's protocol, so it runs on Apache Kafka too.
"""

import re
from typing import NamedTuple

from kafka.protocol.admin import CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest

from tests.kafka import wire
from tinylog_raft.kafka.schemas import message_class
from tinylog_raft.testing.waiting import wait_for

USER = "restricted"
TOPIC, NEW_TOPIC, GROUP, TRANSACTION = "its-topic", "its-new-topic", "its-group", "its-transaction"
# Kafka's number for each kind of resource, its name here, and the error code that denies it.
RESOURCES = {
    "topic": (2, TOPIC, 29),
    "new-topic": (2, NEW_TOPIC, 29),
    "group": (3, GROUP, 30),
    "cluster": (4, "kafka-cluster", 31),
    "transaction": (5, TRANSACTION, 53),
}
OPERATIONS = {"all": 2, "read": 3, "write": 4, "create": 5, "delete": 6, "alter": 7, "describe": 8}
OPERATIONS |= {"describe_configs": 10, "alter_configs": 11, "idempotent_write": 12}
DENY, ALLOW = 2, 3
DENIALS = {29, 30, 31, 53}
BEFORE_LOGIN = {17, 18, 36}


class Row(NamedTuple):
    api: str
    needs: str  # Such as "read group, read topic".
    fields: dict = {}  # Values for the request's fields, at any depth.  # noqa: RUF012
    lists: str = ""  # Without the rights it is served, but the answer lacks this name.
    since: int = 0
    until: int = 99


_ANY_ACL = {"resource_type_filter": 1, "pattern_type_filter": 1, "permission_type": 1}
_ANY_ACL |= {"operation": 1, "host_filter": None, "resource_name_filter": "none"}
_NEW_ACL = {"resource_type": 2, "resource_pattern_type": 3, "operation": 3, "permission_type": 3}
_NEW_ACL |= {"principal": "User:nobody", "host": "*"}
_TOPIC_CONFIG = {"resource_type": 2, "validate_only": True, "configs": []}
_BROKER_CONFIG = _TOPIC_CONFIG | {"resource_type": 4, "resource_name": ""}
_TXN = {"transactional_id": TRANSACTION}
_BATCH = wire.batch(b"value")
_TRANSACTIONAL = wire.DefaultRecordBatchBuilder(2, 0, True, 1 << 50, 0, 0, 1 << 20)
_TRANSACTIONAL.append(0, 1000, None, b"value", [])
_NEW = {"name": NEW_TOPIC, "num_partitions": 1, "replication_factor": 1}
_NEW |= {"assignments": [], "configs": [], "validate_only": True}
_QUORUM = {"topic_name": "__cluster_metadata"}

ROWS = [
    Row(
        "Produce", "write topic", {"acks": 1, "records": _BATCH, "transactional_id": None}, since=3
    ),
    Row(
        "Produce",
        "write transaction, write topic",
        {"acks": -1, "records": bytes(_TRANSACTIONAL.build())} | _TXN,
        since=3,
    ),
    Row("Fetch", "read topic", {"forgotten_topics_data": [], "replica_id": -1}),
    Row("ListOffsets", "describe topic", {"replica_id": -1}),
    Row("OffsetForLeaderEpoch", "describe topic"),
    Row("Metadata", "describe topic", {"allow_auto_topic_creation": False}),
    Row("Metadata", "describe topic", {"topics": None}, lists=TOPIC, since=1),
    Row("Metadata", "describe topic", {"name": None}, since=12),
    Row("DescribeTopicPartitions", "describe topic"),
    Row("DescribeTopicPartitions", "describe topic", {"topics": []}, lists=TOPIC),
    Row("DescribeCluster", ""),
    Row("CreateTopics", "create new-topic", _NEW),
    Row(
        "CreatePartitions", "alter topic", {"count": 2, "assignments": None, "validate_only": True}
    ),
    Row("DeleteRecords", "delete topic"),
    Row("DescribeConfigs", "describe_configs topic", _TOPIC_CONFIG),
    Row("DescribeConfigs", "describe_configs cluster", _BROKER_CONFIG),
    Row("AlterConfigs", "alter_configs topic", _TOPIC_CONFIG),
    Row("AlterConfigs", "alter_configs cluster", _BROKER_CONFIG),
    Row("IncrementalAlterConfigs", "alter_configs topic", _TOPIC_CONFIG),
    Row("IncrementalAlterConfigs", "alter_configs cluster", _BROKER_CONFIG),
    Row("ListConfigResources", "describe_configs cluster"),
    Row("DescribeLogDirs", "describe cluster", lists=TOPIC, until=2),
    Row("DescribeLogDirs", "describe cluster", since=3),
    Row("DescribeQuorum", "describe cluster", _QUORUM),
    Row("ListPartitionReassignments", "describe cluster"),
    Row("AlterPartitionReassignments", "alter cluster", {"replicas": None}),
    Row("ElectLeaders", "alter cluster"),
    Row("DescribeClientQuotas", "describe_configs cluster", {"components": []}),
    Row("DescribeAcls", "describe cluster", _ANY_ACL),
    Row("CreateAcls", "alter cluster", _NEW_ACL),
    Row("DeleteAcls", "alter cluster", _ANY_ACL),
    Row("DescribeUserScramCredentials", "describe cluster"),
    Row("AlterUserScramCredentials", "alter cluster", {"upsertions": [], "mechanism": 1}),
    Row("FindCoordinator", "describe group", {"key": GROUP, "coordinator_keys": [GROUP]}),
    Row(
        "FindCoordinator",
        "describe transaction",
        {"key_type": 1, "key": TRANSACTION, "coordinator_keys": [TRANSACTION]},
        since=1,
    ),
    Row("JoinGroup", "read group"),
    Row("SyncGroup", "read group"),
    Row("Heartbeat", "read group"),
    Row("LeaveGroup", "read group"),
    Row("ConsumerGroupHeartbeat", "read group, describe topic", {"member_epoch": 5}),
    Row("DescribeGroups", "describe group", {"groups": [GROUP]}),
    Row("ConsumerGroupDescribe", "describe group"),
    Row("ListGroups", "describe group", {"states_filter": [], "types_filter": []}, lists=GROUP),
    Row("OffsetCommit", "read group, read topic"),
    Row("OffsetFetch", "describe group, describe topic", {"member_id": None}),
    Row("InitProducerId", "write topic", {"transactional_id": None}),
    Row("InitProducerId", "idempotent_write cluster", {"transactional_id": None}),
    Row("InitProducerId", "write transaction", _TXN),
    Row("AddPartitionsToTxn", "write transaction, write topic"),
    Row("AddOffsetsToTxn", "write transaction, read group"),
    Row("TxnOffsetCommit", "write transaction, read group, read topic"),
    Row("EndTxn", "write transaction"),
    Row("DescribeTransactions", "describe transaction"),
    Row(
        "ListTransactions",
        "describe transaction",
        {"state_filters": [], "transactional_id_pattern": None},
        lists=TRANSACTION,
    ),
    Row("DescribeProducers", "read topic"),
    # These come last, since they delete what the others use.
    Row("OffsetDelete", "delete group, read topic"),
    Row("DeleteGroups", "delete group"),
    Row("DeleteTopics", "delete topic"),
]


def key_of(row):
    return message_class(f"{row.api}Request").API_KEY


def request_for(row, version, topic_id):
    """Fill in one item of every array, with the names of the resources above."""

    def filled(kind):
        fields = {}
        for name, field in kind.fields.items():
            text = GROUP if "group" in name else TRANSACTION if "transaction" in name else TOPIC
            if not field.for_version_q(version):
                continue
            if name in row.fields:
                fields[name] = row.fields[name]
            elif field.is_struct_array():
                fields[name] = [filled(field)]
            elif name.endswith("timeout_ms"):
                fields[name] = 1000 if "session" not in name else 0  # No member can then join.
            elif field.type_str in ("string", "[]string") and "instance" not in name:
                fields[name] = text if field.type_str == "string" else [text]
            elif field.type_str == "[]int32":
                fields[name] = [0]
        if "topic_id" in kind.fields and not (fields.get("name") or fields.get("topic")):
            fields["topic_id"] = topic_id
        return fields

    message_class(f"{row.api}Response")  # The library may have to build it, to read the answer.
    kind = message_class(f"{row.api}Request")
    return wire.build(kind, version, **filled(kind))


def set_acls(admin, entries):
    """Make these the user's only ACLs. Each is a permission, and a need such as "read topic"."""
    own = _ANY_ACL | {"resource_name_filter": None, "principal_filter": f"User:{USER}"}
    creations = []
    for permission, need in entries:
        operation, resource = need.split()
        kind, name, _ = RESOURCES[resource]
        acl = {"resource_type": kind, "resource_name": name, "principal": f"User:{USER}"}
        acl |= {"operation": OPERATIONS[operation], "permission_type": permission}
        creations.append(_NEW_ACL | acl)

    def wait_for_count(count):  # Kafka answers before its broker applies a change.
        def has_them():
            found = admin.ask(wire.build(DescribeAclsRequest, 3, **own)).resources
            return sum(len(each.acls) for each in found) == count

        wait_for(has_them, "the ACLs")

    admin.ask(wire.build(DeleteAclsRequest, 3, filters=[own]))
    wait_for_count(0)
    if creations:
        results = admin.ask(wire.build(CreateAclsRequest, 3, creations=creations)).results
        assert not any(result.error_code for result in results)
        wait_for_count(len(creations))


def prepare(admin):
    """Create the topic, the group and the transactional id."""
    assert admin.ask(wire.create_topic(TOPIC, 1, 1)).topics[0].error_code == 0
    wait_for(lambda: admin.find(TOPIC, -1).error_code == 0, "a leader")
    commit = Row("OffsetCommit", "", {"member_id": ""})
    find = Row("FindCoordinator", "", {"key_type": 1})
    init = Row("InitProducerId", "", _TXN)
    for row in (find._replace(fields={}), find, commit, init):
        wait_for(lambda row=row: not codes_in(admin.ask(request_for(row, 3, None))), row.api)


def codes_in(response):
    return sorted(
        {int(code) for code in re.findall(r"(?<!config_)error_code=(-?\d+)", repr(response))} - {0}
    )


def cases_of(row):
    """Yield each case's name, its ACLs, and the need that they do not meet."""
    needs = list(filter(None, row.needs.split(", ")))
    allowed = [(ALLOW, need) for need in needs]
    for need in needs:
        yield f"without {need}", [each for each in allowed if each[1] != need], need
        yield f"with {need} denied", [*allowed, (DENY, need)], need
    yield "with its rights", allowed, None


def try_all(admin, user, versions):
    """Yield each row, case, version and unmet need, with the answer's codes and its listing."""
    topic_id = admin.id_of(TOPIC)
    for row in ROWS:
        for case, acls, unmet in cases_of(row):
            set_acls(admin, acls)
            for version in versions[key_of(row)]:
                if row.since <= version <= row.until:
                    response = user.ask(request_for(row, version, topic_id))
                    is_listed = bool(row.lists) and row.lists in repr(response)
                    yield row, case, version, unmet, codes_in(response), is_listed
    set_acls(admin, [])
