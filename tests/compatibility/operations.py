"""An operator's requests, and their part of the script for any one-node Kafka cluster."""

import uuid

from kafka.protocol import admin

from tests.compatibility.broker import SOON_MS, said
from tests.kafka import wire
from tests.kafka.test_versions import SERVED, ranges
from tests.kafka.wire import batch, build
from tinylog_raft.testing.waiting import wait_for

PREFERRED, UNCLEAN = range(2)


def placed(*replicas):
    return [{"partition_index": index, "broker_ids": nodes} for index, nodes in enumerate(replicas)]


def reassignment(topic, targets, **fields):
    partitions = [{"partition_index": index, "replicas": to} for index, to in targets.items()]
    topics = [{"name": topic, "partitions": partitions}]
    return build(admin.AlterPartitionReassignmentsRequest, 1, topics=topics, **fields)


def reassign(b, topic, nodes, partition=0, **fields):
    response = b.ask(reassignment(topic, {partition: nodes}, **fields))
    return said(response.error_code or response.responses[0].partitions[0].error_code)


def reassignments(b):
    response = b.ask(build(admin.ListPartitionReassignmentsRequest, 0, topics=None))
    return [
        (t.name, p.partition_index, p.replicas, p.adding_replicas, p.removing_replicas)
        for t in response.topics
        for p in t.partitions
    ]


def elect(b, kind, topic=None, partition=0):
    named = topic and [{"topic": topic, "partitions": [partition]}]
    fields = {"election_type": kind, "topic_partitions": named, "timeout_ms": SOON_MS}
    response = b.ask(build(admin.ElectLeadersRequest, 2, **fields))
    found = [p for t in response.replica_election_results for p in t.partition_result]
    return said(response.error_code, *(said(p.error_code) for p in found))


def describe_partitions(b, *names, limit=2000, cursor=None):
    kind = admin.DescribeTopicPartitionsRequest
    topics = [{"name": name} for name in names]
    cursor = cursor and kind.fields["cursor"](topic_name=cursor[0], partition_index=cursor[1])
    return b.ask(build(kind, 0, topics=topics, response_partition_limit=limit, cursor=cursor))


def page(b, *names, **options):
    response = describe_partitions(b, *names, **options)
    topics = [
        (t.name, said(t.error_code), [(p.partition_index, p.leader_id) for p in t.partitions])
        for t in response.topics
    ]
    cursor = response.next_cursor
    return said(0, topics, cursor and (cursor.topic_name, cursor.partition_index))


def operations_in_metadata(b, topic):
    request = wire.metadata(topic, version=10)
    request.include_topic_authorized_operations = True
    request.include_cluster_authorized_operations = True
    response = b.ask(request)
    return [response.topics[0].authorized_operations, response.authorized_operations]


def delete_by_id(b, topic_id, name=None):
    topics = [{"name": name, "topic_id": topic_id}]
    [found] = b.ask(
        build(admin.DeleteTopicsRequest, 6, topics=topics, timeout_ms=SOON_MS)
    ).responses
    return said(found.error_code, found.name)


def log_directory(b, topics=None):
    [found] = b.ask(build(admin.DescribeLogDirsRequest, 4, topics=topics)).results
    return found


def quorum(b, name="__cluster_metadata"):
    topics = [{"topic_name": name, "partitions": [{"partition_index": 0}]}]
    return b.ask(build(admin.DescribeQuorumRequest, 2, topics=topics))


def chosen_replicas(b):
    for what, replicas in {
        "an unknown node": placed([9]),
        "one node twice": placed([1, 1]),
        "no node": placed([]),
        "a gap in the partitions": placed([1], [1])[1:],
    }.items():
        yield f"create on {what}", b.try_create("bad", -1, -1, assignments=replicas)
    yield "create with replicas and counts", b.try_create("bad", assignments=placed([1]))
    topic = b.create("moved")
    yield "add a partition on an unknown node", b.grow(topic, 2, [{"broker_ids": [9]}])
    yield "add more partitions than were placed", b.grow(topic, 3, [{"broker_ids": [1]}])
    yield "add a partition with no list of replicas", b.grow(topic, 2, [])
    yield "reassign to the same replicas", reassign(b, topic, [1])
    for what, nodes in {"an unknown node": [9], "one node twice": [1, 1], "no node": []}.items():
        yield f"reassign to {what}", reassign(b, topic, nodes)
    yield "reassign a missing topic", reassign(b, "missing", [1])
    yield "reassign a missing partition", reassign(b, topic, [1], partition=1)
    yield "cancel no reassignment", reassign(b, topic, None)
    yield "list no reassignments", said(0, reassignments(b))
    for kind, name in enumerate(["preferred", "unclean"]):
        yield f"a needless {name} election", elect(b, kind, topic)
        yield f"every needless {name} election", elect(b, kind)
    yield "elect in a missing topic", elect(b, PREFERRED, "missing")
    yield "elect in a missing partition", elect(b, PREFERRED, topic, 1)


def topic_ids(b):
    configs = [{"name": "retention.ms", "value": "60000"}]
    for what, dry_run in {"a dry run": True, "a creation": False}.items():
        request = wire.create_topic("with-id", 2, version=7, configs=configs, dry_run=dry_run)
        [made] = b.ask(request).topics
        own = [(c.name, c.value) for c in made.configs if c.config_source == 1]
        shape = (made.num_partitions, made.replication_factor)
        yield f"what {what} reports", said(made.error_code, shape, own)
    yield "delete by both name and id", delete_by_id(b, made.topic_id, "with-id")
    yield "delete by neither name nor id", delete_by_id(b, None)
    yield "delete by an unknown id", delete_by_id(b, uuid.uuid4())
    yield "delete by id", delete_by_id(b, made.topic_id)


def descriptions(b):
    names = b.create("page-a", 3), b.create("page-b", 2)
    yield "describe partitions", page(b, *reversed(names))
    yield "a page that ends in a topic", page(b, *names, limit=2)
    yield "a page that ends with a topic", page(b, *names, limit=3)
    yield "the next page", page(b, *names, limit=2, cursor=("page-a", 2))
    yield "a cursor in another topic", page(b, "page-b", cursor=("page-a", 0))
    yield "describe the partitions of a missing topic", page(b, "missing")
    yield "describe the partitions of a bad name", page(b, "a/b")
    allowed = describe_partitions(b, "page-a").topics[0].topic_authorized_operations
    yield "the operations on a topic", said(0, allowed)
    yield "the operations in a look-up", said(0, *map(sorted, operations_in_metadata(b, "page-a")))
    request = build(admin.DescribeClusterRequest, 2, include_cluster_authorized_operations=True)
    yield "the operations on the cluster", said(0, sorted(b.ask(request).authorized_operations))
    request = build(admin.DescribeGroupsRequest, 5, groups=["allowed"])
    request.include_authorized_operations = True
    b.coordinator("allowed")
    group = wait_for(lambda: (g := b.ask(request).groups[0]) and not g.error_code and g, "a group")
    yield "the operations on a group", said(0, sorted(group.authorized_operations))
    b.produce("page-a", batch(bytes(1000)))
    found = log_directory(b, [{"topic": "page-a", "partitions": [0, 1, 7]}])
    sizes = [(p.partition_index, p.partition_size > 1000) for p in found.topics[0].partitions]
    has_space = 0 < found.usable_bytes <= found.total_bytes
    yield "describe a log directory", said(found.error_code, sorted(sizes), has_space)
    [raft] = quorum(b).topics[0].partitions
    voters = [voter.replica_id for voter in raft.current_voters]
    yield "describe the quorum", said(raft.error_code, raft.leader_id, voters)
    for what, kinds in {"topics": [2], "brokers": [4], "an unknown kind": [3]}.items():
        response = b.ask(build(admin.ListConfigResourcesRequest, 1, resource_types=kinds))
        listed = {each.resource_name for each in response.config_resources} & {"1", *names}
        yield f"list the configs of {what}", said(response.error_code, sorted(listed))
    finalized = b.ask(wire.api_versions(5)).finalized_features
    features = {feature.name: feature.max_version_level for feature in finalized}
    for name in ("group.version", "eligible.leader.replicas.version", "transaction.version"):
        yield f"the feature {name}", said(0, features.get(name))


def versions(b):
    served = ranges(b.ask(wire.api_versions(5)))
    for key in SERVED:
        yield (
            f"the versions of API {key}",
            said(0, served[key]),
        )
    cluster_id = b.ask(wire.metadata()).cluster_id
    for what, (cluster, node) in {
        "this node": (cluster_id, 1),
        "another node": (cluster_id, 2),
        "another cluster": ("other", 1),
        "a cluster but no node": (cluster_id, -1),
        "a node but no cluster": (None, 1),
    }.items():
        response = b.ask(wire.api_versions(5, cluster_id=cluster, node_id=node))
        yield f"connect expecting {what}", said(response.error_code)


PARTS = [chosen_replicas, topic_ids, descriptions, versions]
