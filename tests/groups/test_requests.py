import pytest
from kafka.protocol.admin import DescribeGroupsRequest, ListGroupsRequest
from kafka.protocol.consumer import (
    HeartbeatRequest,
    LeaveGroupRequest,
    OffsetDeleteRequest,
    OffsetFetchRequest,
    SyncGroupRequest,
)

from tests.groups.clients import (
    ask,
    commit,
    commit_error,
    committed,
    coordinator,
    fetch_offsets,
    join,
)
from tests.kafka.wire import Connection, batch, build, build_own, delete_topic, metadata, named
from tinylog_raft.errors import TinylogError
from tinylog_raft.protocol.groups import TOPIC
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def single(make_cluster):
    return make_cluster(size=1)


def connect(cluster, group):
    committed(cluster, group)  # Waits until it has loaded.
    return Connection(coordinator(cluster, group).address)


def test_the_life_of_a_group_in_every_version(single):
    for step in range(11):
        with connect(single, group := f"g{step}") as kafka:

            def send(kind, lowest, highest, step=step, **fields):
                return kafka.ask(build(kind, max(lowest, min(step, highest)), **fields))

            joined = kafka.ask(join(group, version=min(step, 9)))
            if step >= 4:
                assert joined.error_code == 79
                joined = kafka.ask(join(group, version=min(step, 9), member_id=joined.member_id))
            assert [member.metadata for member in joined.members] == [b"subscription"]
            me = {"member_id": joined.member_id}
            now = {"group_id": group, "generation_id": 1} | me
            shares = [me | {"assignment": b"a"}]
            told = {"protocol_type": "test", "protocol_name": "only"}
            assert send(SyncGroupRequest, 0, 5, assignments=shares, **now | told).assignment == b"a"
            assert send(HeartbeatRequest, 0, 4, **now).error_code == 0
            topic = "log" if step < 10 else kafka.id_of("log")
            request = commit(
                group,
                topic,
                {0: 5, 1: 5},
                version=max(step, 2),
                generation_id_or_member_epoch=1,
                **me,
            )
            assert [p.error_code for p in kafka.ask(request).topics[0].partitions] == [0, 3]
            wanted = [named(topic, "name") | {"partition_indexes": [0, 1]}]
            asked = {"group_id": group, "topics": wanted}
            fetched = send(OffsetFetchRequest, 1, 10, **{"groups": [asked]} if step >= 8 else asked)
            [found] = (fetched.groups[0] if step >= 8 else fetched).topics
            assert [p.committed_offset for p in found.partitions] == [5, -1]
            [described] = send(DescribeGroupsRequest, 0, 6, groups=[group]).groups
            assert (described.group_state, described.members[0].client_id) == ("Stable", "test")
            assert [g.group_id for g in send(ListGroupsRequest, 0, 5).groups] == [group]
            assert send(LeaveGroupRequest, 0, 5, group_id=group, members=[me], **me).error_code == 0
            places = [{"name": "log", "partitions": [{"partition_index": 0}]}]
            assert commit_error(send(OffsetDeleteRequest, 0, 0, group_id=group, topics=places)) == 0
            assert committed(single, group) == {}
            for expected in (0, 69):
                request = build_own("DeleteGroups", min(step, 3), groups_names=[group])
                assert kafka.ask(request).results[0].error_code == expected


def test_a_sync_must_name_the_protocol_that_the_group_chose(shared_cluster, group):
    with connect(shared_cluster, group) as kafka:
        me = {"group_id": group, "member_id": kafka.ask(join(group)).member_id, "generation_id": 1}

        def sync(kind, name):
            request = build(SyncGroupRequest, 5, protocol_type=kind, protocol_name=name, **me)
            synced = kafka.ask(request)
            return synced.error_code, synced.protocol_type, synced.protocol_name

        assert (
            sync("other", "only") == sync("test", "other") == sync(None, None) == (23, None, None)
        )
        assert sync("test", "only") == (0, "test", "only")


def test_only_the_coordinator_answers(shared_cluster, group):
    def codes():
        found = []
        for node in shared_cluster.nodes:
            with Connection(node.address) as kafka:
                found.append(kafka.ask(fetch_offsets(group)).error_code)
        return sorted(found)

    committed(shared_cluster, group)
    assert wait_for(lambda: codes() == [0, 16, 16], "one coordinator")


def test_pipelined_commits_apply_in_order_and_outlive_a_loss_of_power(single):
    requests = [commit("g", "log", {0: offset}) for offset in range(500)]
    with connect(single, "g") as kafka:
        kafka.send(*requests)
        assert {commit_error(kafka.receive(request)) for request in requests} == {0}
    single.nodes[0].lose_power()
    single.start()
    single.wait_healthy()
    assert committed(single, "g") == {0: 499}


def test_a_recreated_topic_starts_with_no_offsets(shared_cluster, group, topic_name):
    shared_cluster.create_topic(topic_name)
    ask(shared_cluster, group, commit(group, topic_name, {0: 5}), commit_error)
    assert committed(shared_cluster, group) == {0: 5}
    with connect(shared_cluster, group) as kafka:
        old_id = kafka.id_of(topic_name)
        shared_cluster.admin.delete_topic(topic_name)
        shared_cluster.create_topic(topic_name)
        assert committed(shared_cluster, group) == {}
        late = commit(group, old_id, {0: 6}, version=10)
        assert commit_error(kafka.ask(late)) == 100
    assert committed(shared_cluster, group) == {}


def test_clients_cannot_change_the_internal_topic(single):
    with connect(single, "g") as kafka:
        assert kafka.ask(metadata(TOPIC)).topics[0].is_internal
        assert kafka.write(TOPIC, batch(b"x")).error_code == 17
        assert kafka.ask(delete_topic(TOPIC)).responses[0].error_code == 17
    with pytest.raises(TinylogError, match="internal"):
        single.admin.alter_topic(TOPIC, {"fsync": "never"})
    assert [topic["name"] for topic in single.admin.topics()] == ["log"]


def test_odd_requests_get_answers(single):
    with connect(single, "g") as kafka:
        assert kafka.ask(join("")).error_code == 24
        assert kafka.ask(join("g" * 32_000)).error_code == 24
        assert commit_error(kafka.ask(commit("g" * 32_000, "log", {0: 1}))) == 24
        assert kafka.ask(join("g", protocols=[])).error_code == 23
        assert kafka.ask(join("g", session_timeout_ms=-1)).error_code == 26
        assert commit_error(kafka.ask(commit("g", "log", {-1: 1}))) == 3
        nothing = [{"name": "only", "metadata": None}]
        assert kafka.ask(join("\x1b[2J\n", protocols=nothing)).generation_id == 1
        kafka.send(build(DescribeGroupsRequest, 0, groups=list(map(str, range(50_000)))))
        assert kafka.read_frame() is None
    single.nodes[0].restart()
    single.wait_healthy()
    assert committed(single, "\x1b[2J\n") == {}


def test_the_cluster_may_have_an_initial_rebalance_delay(single, tinylog):
    tinylog("topic", "defaults", "-c", "initial_rebalance_delay=5m", "-b", single.brokers)
    with connect(single, "g") as first, connect(single, "g") as second:
        first.send(request := join("g", rebalance_timeout_ms=2000))
        second.send(other := join("g", rebalance_timeout_ms=2000))
        joined = first.receive(request), second.receive(other)
    assert [each.generation_id for each in joined] == [1, 1]
