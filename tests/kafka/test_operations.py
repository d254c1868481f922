"""An operator's requests, against real nodes."""

import pytest

from tests.compatibility import operations
from tests.compatibility.broker import Broker
from tests.compatibility.operations import PREFERRED, UNCLEAN, elect, reassign, reassignments
from tests.kafka import wire
from tinylog_raft.kafka import schemas
from tinylog_raft.testing.waiting import wait_for


def test_pages_together_describe_each_partition_once(single, kafka, topic_name):
    names = [f"{topic_name}-{letter}" for letter in "ab"]
    for name in names:
        single.create_topic(name, partitions=3)
    for limit in range(1, 8):
        found, cursor = [], None
        while cursor or not found:
            page = operations.describe_partitions(kafka, *names, limit=limit, cursor=cursor)
            entries = [(t.name, p.partition_index) for t in page.topics for p in t.partitions]
            assert 0 < len(entries) <= limit
            found += entries
            cursor = (after := page.next_cursor) and (after.topic_name, after.partition_index)
        assert found == [(name, index) for name in names for index in range(3)]


def test_a_topic_id_deletes_only_the_topic_that_it_was_given_to(kafka, topic_name):
    [old] = kafka.ask(wire.create_topic(topic_name, version=7)).topics
    assert operations.delete_by_id(kafka, old.topic_id) == f"OK {topic_name}"
    [new] = kafka.ask(wire.create_topic(topic_name, version=7)).topics
    assert operations.delete_by_id(kafka, old.topic_id) == "UNKNOWN_TOPIC_ID"
    assert kafka.ask(wire.metadata(topic_name)).topics[0].topic_id == new.topic_id


def test_a_log_directory_has_the_size_of_each_log(kafka, topic):
    def size():
        found = operations.log_directory(kafka, [{"topic": topic, "partitions": [0]}])
        return found.topics[0].partitions[0].partition_size

    before, batch = size(), wire.batch(bytes(1000))
    assert kafka.write(topic, batch).error_code == 0
    assert size() == before + len(batch)


def test_only_served_features_are_claimed(kafka):
    response = kafka.ask(wire.api_versions(3))
    served = {"eligible.leader.replicas.version": 1, "group.version": 1, "transaction.version": 2}
    assert {f.name: f.max_version for f in response.supported_features} == served
    assert {f.name: f.max_version_level for f in response.finalized_features} == served


@pytest.mark.parametrize("count", [0, 1, 200])
@pytest.mark.parametrize(
    ("name", "field", "versions"),
    [("CreateTopics", "topics", range(2, 8)), ("DescribeConfigs", "results", range(1, 5))],
)
def test_a_list_encoded_in_parts_is_what_the_library_encodes(name, field, versions, count):
    def items():
        return [{"error_code": n, "configs": [{"name": "x" * n}]} for n in range(count)]

    for version in versions:
        response = schemas.ListResponse(name, field, version, 77)
        for item in items():
            response.add(item)
        assert response.frame() == schemas.encode_response(name, version, 77, {field: items()})


def partition_of(kafka, topic):
    return operations.describe_partitions(kafka, topic).topics[0].partitions[0]


@pytest.mark.long
def test_a_reassignment_waits_for_its_node_and_can_be_cancelled(cluster, tinylog):
    first, _, third = cluster.nodes

    def described():
        heading, row = tinylog("topic", "describe", "t", "-b", first.address).stdout.splitlines()[
            -2:
        ]
        return dict(zip(heading.split()[7:], row.split()[7:], strict=True))

    with Broker(first.address) as kafka:
        assert kafka.try_create("t", -1, -1, assignments=operations.placed([1, 2])) == "OK"
        third.stop()
        [raft] = operations.quorum(kafka).topics[0].partitions
        assert [voter.log_end_offset > 0 for voter in raft.current_voters] == [True, True, False]
        fixed = {"allow_replication_factor_change": False}
        assert reassign(kafka, "t", [1, 2, 3], **fixed) == "INVALID_REPLICATION_FACTOR"
        assert reassign(kafka, "t", [1, 3], **fixed) == "OK"
        assert reassignments(kafka) == [("t", 0, [1, 3, 2], [3], [2])]
        assert described() == {"PINNED": "true", "REQUESTED": "1,3"}
        status = tinylog("status", "-b", first.address, check=False).stdout
        assert "t-0: a reassignment waits for node 3" in status
        assert reassign(kafka, "t", None) == "OK"
        assert reassignments(kafka) == []
        assert reassign(kafka, "t", None) == "NO_REASSIGNMENT_IN_PROGRESS"
        assert reassign(kafka, "t", [3, 1]) == "OK"
        third.start()
        wait_for(lambda: not reassignments(kafka), "the reassignment")
        assert partition_of(kafka, "t").replica_nodes == [3, 1]
        assert described() == {"PINNED": "true"}
        assert cluster.wait_settled()["warnings"] == []


@pytest.mark.long
def test_only_an_unclean_election_makes_a_leader_of_a_replica_that_is_behind(make_cluster):
    cluster = make_cluster(size=5)
    leader, follower, other = cluster.nodes[:3]
    with Broker(other.address) as kafka:
        placed, config = operations.placed([1, 2]), {"min.insync.replicas": "1"}
        assert kafka.try_create("t", -1, -1, config, assignments=placed) == "OK"
        follower.stop()
        wait_for(lambda: partition_of(kafka, "t").isr_nodes == [1], "the ISR to shrink")
        leader.kill()
        wait_for(lambda: partition_of(kafka, "t").leader_id == -1, "the leader to be fenced")
        assert elect(kafka, UNCLEAN, "t") == "OK ELIGIBLE_LEADERS_NOT_AVAILABLE"
        follower.start()
        assert elect(kafka, PREFERRED, "t") == "OK PREFERRED_LEADER_NOT_AVAILABLE"
        assert partition_of(kafka, "t").leader_id == -1
        wait_for(lambda: elect(kafka, UNCLEAN, "t") == "OK OK", "the election")
        assert partition_of(kafka, "t").leader_id == 2
    assert other.admin.describe_topic("t")["partitions"][0]["possible_loss"]
