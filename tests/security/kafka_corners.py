"""The corners of Kafka's authorization, as named answers. Call `prepare` first."""

from kafka.protocol import admin as requests

from tests.compatibility.operations import describe_partitions, operations_in_metadata
from tests.kafka import wire
from tests.security.kafka_rights import (
    ALLOW,
    GROUP,
    NEW_TOPIC,
    TOPIC,
    Row,
    codes_in,
    request_for,
    set_acls,
)
from tinylog_raft.testing.waiting import wait_for


def rights(admin, user):
    def given(*needs):
        set_acls(admin, [(ALLOW, need) for need in needs])

    def ask(api, version, **fields):
        return user.ask(request_for(Row(api, "", fields), version, topic_id))

    topic_id = admin.id_of(TOPIC)
    given()
    yield "look up a missing topic unseen", codes_in(user.ask(wire.metadata(NEW_TOPIC)))
    yield "look up by id unseen", TOPIC in repr(ask("Metadata", 12, name=None))
    deletion = ask("DeleteTopics", 6, name=None)
    yield "delete by id unseen", (codes_in(deletion), TOPIC in repr(deletion))
    yield "operations with no right", operations_in_metadata(user, TOPIC)[1]
    given("write topic")
    yield "operations that writing implies", operations_in_metadata(user, TOPIC)
    yield (
        "operations on partitions",
        describe_partitions(user, TOPIC).topics[0].topic_authorized_operations,
    )
    deletion = ask("DeleteTopics", 6, name=None)
    yield "delete by id", (codes_in(deletion), TOPIC in repr(deletion))
    both = user.ask(wire.metadata(TOPIC, NEW_TOPIC)).topics
    yield "look up two topics", sorted((topic.name, topic.error_code) for topic in both)
    given("all topic", "all cluster", "all group")
    yield "all operations", operations_in_metadata(user, TOPIC)
    described = ask("DescribeGroups", 5, groups=[GROUP], include_authorized_operations=True)
    yield "all operations on a group", described.groups[0].authorized_operations
    given("alter_configs topic")
    yield (
        "altering settings implies describing them",
        codes_in(ask("DescribeConfigs", 4, resource_type=2)),
    )
    given("describe group")
    yield "all offsets of a group", TOPIC in repr(ask("OffsetFetch", 7, topics=None))
    given("describe cluster")
    yield "list groups by a right on the cluster", GROUP in repr(ask("ListGroups", 3))
    yield (
        "list logs by a right on the cluster",
        TOPIC in repr(ask("DescribeLogDirs", 4, topics=None)),
    )
    given("describe new-topic")
    yield "look up a missing topic", codes_in(user.ask(wire.metadata(NEW_TOPIC)))
    yield "create by looking up", codes_in(user.ask(wire.metadata(NEW_TOPIC, create=True)))
    yield "delete a missing topic", codes_in(ask("DeleteTopics", 6, name=NEW_TOPIC))
    given("create cluster")
    [created] = user.ask(wire.create_topic(NEW_TOPIC, 1, 1, version=7)).topics
    yield (
        "create by a right on the cluster",
        (created.error_code, created.topic_config_error_code, created.num_partitions),
    )
    given("delete cluster")
    yield "delete by a right on the cluster", codes_in(ask("DeleteTopics", 6, name=NEW_TOPIC))


def acls(admin, _):
    def create(**fields):
        acl = {"resource_type": 2, "resource_name": "ab", "resource_pattern_type": 3}
        acl |= {"principal": "User:x", "host": "*", "operation": 3, "permission_type": 3}
        return codes_in(
            admin.ask(wire.build(requests.CreateAclsRequest, 3, creations=[acl | fields]))
        )

    def wanted(**fields):
        anything = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1}
        anything |= {"permission_type": 1, "resource_name_filter": None, "host_filter": None}
        return anything | {"principal_filter": "User:x"} | fields

    def find(**fields):
        found = admin.ask(wire.build(requests.DescribeAclsRequest, 3, **wanted(**fields)))
        return sorted(
            (r.resource_name, r.pattern_type, a.operation) for r in found.resources for a in r.acls
        )

    yield "create an ACL twice", (create(), create())
    create(resource_name="a", resource_pattern_type=4)
    create(resource_name="*", operation=2)
    create(resource_type=3, permission_type=2, host="10.0.0.1")
    wait_for(lambda: len(find()) == 4, "the ACLs")
    yield "an ACL for any operation", bool(create(operation=1))  # Kafka has no fitting code.
    yield "an ACL with no name", create(resource_name="")
    yield "an ACL with a bare principal", create(principal="x")
    yield "an ACL on another cluster", create(resource_type=4)
    for name, fields in {
        "name": {"resource_name_filter": "ab"},
        "match": {"resource_name_filter": "abc", "pattern_type_filter": 2},
        "pattern": {"pattern_type_filter": 4},
        "operation": {"operation": 3},
        "permission": {"permission_type": 2},
        "host": {"host_filter": "*"},
    }.items():
        yield f"find ACLs by {name}", find(**fields)
    deleted = admin.ask(
        wire.build(requests.DeleteAclsRequest, 3, filters=[wanted(resource_type_filter=2)])
    )
    yield (
        "delete ACLs",
        sorted(acl.resource_name for acl in deleted.filter_results[0].matching_acls),
    )


def credentials(admin, _):
    def alter(*upsertions, deletions=()):
        new = {"name": "kim", "mechanism": 1, "iterations": 4096, "salt": b"salt"}
        upsertions = [new | {"salted_password": bytes(32)} | each for each in upsertions]
        fields = {"upsertions": upsertions, "deletions": list(deletions)}
        return codes_in(
            admin.ask(wire.build(requests.AlterUserScramCredentialsRequest, 0, **fields))
        )

    def describe(*names):
        users = [{"name": name} for name in names]
        found = admin.ask(wire.build(requests.DescribeUserScramCredentialsRequest, 0, users=users))
        infos = [
            (i.mechanism, i.iterations) for each in found.results for i in each.credential_infos
        ]
        return codes_in(found), infos

    yield "describe a missing user", describe("kim")
    yield "too few iterations", alter({"iterations": 100})
    yield "too many iterations", alter({"iterations": 20_000})
    yield "an unknown mechanism", alter({"mechanism": 0})
    yield "a user with no name", alter({"name": ""})
    yield "change a user twice", alter({}, {})
    yield "add a user", alter({})
    yield "describe a user", wait_for(lambda: describe("kim")[1], "the user")
    yield "describe a user twice", describe("kim", "kim")
    yield "delete a missing credential", alter(deletions=[{"name": "kim", "mechanism": 2}])
    yield "delete a credential", alter(deletions=[{"name": "kim", "mechanism": 1}])


def try_corners(admin, user):
    return {
        name: answer for part in (rights, acls, credentials) for name, answer in part(admin, user)
    }
