from contextlib import suppress

from kafka.protocol.admin import DeleteGroupsRequest
from kafka.protocol.consumer import HeartbeatRequest, SyncGroupRequest

from tests.groups.clients import (
    LOOK_AGAIN,
    ask,
    commit,
    commit_error,
    committed,
    coordinator,
    fetch_offsets,
    join,
)
from tests.kafka.wire import Connection, build
from tinylog_raft.protocol.groups import TOPIC
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.testing.waiting import wait_for


def test_a_replaced_coordinator_neither_commits_nor_tells_old_offsets(cluster):
    joined = ask(cluster, "g", join("g"))
    me = {"member_id": joined.member_id}
    now = {"group_id": "g", "generation_id": joined.generation_id} | me
    me["generation_id_or_member_epoch"] = joined.generation_id
    assert ask(cluster, "g", build(SyncGroupRequest, 3, **now)).error_code == 0
    assert commit_error(ask(cluster, "g", commit("g", "log", {0: 1}, **me), commit_error)) == 0

    old = coordinator(cluster, "g")
    with Connection(old.address) as reader, Connection(old.address) as writer:
        for connection in (reader, writer):
            connection.ask(fetch_offsets("g"))
        old.pause()
        assert ask(cluster, "g", build(HeartbeatRequest, 3, **now)).error_code == 0
        assert commit_error(ask(cluster, "g", commit("g", "log", {0: 9}, **me), commit_error)) == 0
        reader.send(read := fetch_offsets("g"))
        writer.send(write := commit("g", "log", {0: 2}, **me))
        old.resume()
        assert reader.receive(read).error_code in LOOK_AGAIN
        assert commit_error(writer.receive(write)) in LOOK_AGAIN
    assert committed(cluster, "g") == {0: 9}


def test_a_commit_that_cannot_be_replicated_is_not_acknowledged(cluster):
    assert commit_error(ask(cluster, "g", commit("g", "log", {0: 1}), commit_error)) == 0
    alone = coordinator(cluster, "g")
    cluster.kill([node for node in cluster.nodes if node is not alone])
    with Connection(alone.address) as kafka:
        assert commit_error(kafka.ask(commit("g", "log", {0: 2}))) in LOOK_AGAIN
        # It cannot load, but "loading" in answer to a heartbeat is fatal to the Java client.
        assert kafka.ask(build(HeartbeatRequest, 3, group_id="g")).error_code != 14
    cluster.start()
    cluster.wait_healthy()
    assert committed(cluster, "g")[0] in (1, 2)
    assert commit_error(ask(cluster, "g", commit("g", "log", {0: 3}), commit_error)) == 0


def test_a_new_coordinator_loads_a_compacted_log(cluster):
    # All three share a partition of the internal topic.
    names = (f"g{number}" for number in range(1000))
    quiet, deleted, busy, *_ = (name for name in names if partition_for_key(name.encode(), 6) == 0)
    cluster.create_topic("wide", partitions=20)

    def write(group, topic, offsets, metadata=""):
        request = commit(group, topic, offsets)
        for partition in request.topics[0].partitions:
            partition.committed_metadata = metadata
        assert commit_error(ask(cluster, group, request, commit_error)) == 0

    def is_compacted():
        with suppress(FileNotFoundError):
            sizes = [sum(s.stat().st_size for s in node.segments(TOPIC)) for node in cluster.nodes]
            return max(sizes) < 2 << 20

    write(quiet, "log", {0: 7})
    write(deleted, "log", {0: 8})
    request = build(DeleteGroupsRequest, 1, groups_names=[deleted])
    ask(cluster, deleted, request, lambda response: response.results[0].error_code)
    for offset in range(60):  # Nearly 5 MB.
        write(busy, "wide", dict.fromkeys(range(20), offset), "x" * 4000)
    wait_for(is_compacted, "compaction")
    coordinator(cluster, busy).kill()
    assert committed(cluster, busy) == dict.fromkeys(range(20), 59)
    assert committed(cluster, quiet) == {0: 7}
    assert committed(cluster, deleted) == {}
