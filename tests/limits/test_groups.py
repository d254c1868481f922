"""The limits of consumer groups, at their real values."""

import itertools

import pytest

from tests.groups import clients
from tests.groups.stage import Stage, refusal
from tests.http.calls import call
from tests.kafka.wire import Connection
from tests.limits.capped import cap
from tinylog_raft.coordinators.groups import coordinator
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller
from tinylog_raft.records.partitioning import partition_for_key


def offers(count):
    return {"protocols": [{"name": str(n), "metadata": b""} for n in range(count)]}


JOINS = {
    "name": (1000, lambda n: clients.join("g" * n), Code.INVALID_GROUP_ID),
    "instance": (
        1000,
        lambda n: clients.join("static", version=5, group_instance_id="i" * n),
        Code.INVALID_REQUEST,
    ),
    "assignors": (32, lambda n: clients.join("offers", **offers(n)), Code.INVALID_REQUEST),
    "session": (
        1_800_000,
        lambda n: clients.join("slow", session_timeout_ms=n),
        Code.INVALID_SESSION_TIMEOUT,
    ),
}


@pytest.mark.parametrize(("limit", "join_of", "code"), JOINS.values(), ids=JOINS)
def test_a_join(single, limit, join_of, code):
    assert clients.ask(single, "any", join_of(limit + 1)).error_code == code
    assert clients.ask(single, "any", join_of(limit)).error_code == 0


def test_the_metadata_of_an_offset(single):
    def commit(size):
        request = clients.commit("noting", "log", {0: 0})
        request.topics[0].partitions[0].committed_metadata = "m" * size
        return clients.commit_error(clients.ask(single, "noting", request, clients.commit_error))

    assert (commit(4096), commit(4097)) == (0, Code.OFFSET_METADATA_TOO_LARGE)


def test_the_subscriptions_of_a_group():
    stage, room = Stage(), (16 << 20) - len("range")
    assert refusal(stage.join, protocols={"range": bytes(room + 1)}) == Code.GROUP_MAX_SIZE_REACHED
    stage.join(protocols={"range": bytes(room)})
    assert len(stage.group.members) == 1


@pytest.mark.long
def test_the_members_of_a_group():
    stage = Stage()
    for number in range(2000):
        stage.join(instance_id=str(number))
    assert len(stage.group.members) == 2000
    assert refusal(stage.join, instance_id="more") == Code.GROUP_MAX_SIZE_REACHED


def test_only_a_new_group_needs_a_place(monkeypatch):
    stage = Stage()
    monkeypatch.setattr(coordinator, "GROUPS_MAX", 1)
    stage.commit(Caller(), 1)
    stage.commit(Caller(), 2)
    stage.join()
    assert refusal(stage.rules.commit, "other", Caller(), {}, 0) == Code.POLICY_VIOLATION
    monkeypatch.setattr(coordinator, "GROUPS_MAX", 2)
    assert stage.rules.commit("other", Caller(), {}, 0) == {}


@pytest.mark.long
def test_the_groups_of_a_partition(make_cluster):
    cluster = cap(make_cluster(size=1))
    names = (n for n in map(str, itertools.count()) if partition_for_key(n.encode(), 6) == 0)
    clients.committed(cluster, first := next(names))
    names = itertools.chain([first], names)
    with Connection(cluster.brokers) as kafka:
        for _ in range(40):
            commits = [clients.commit(name, "log", {0: 0}) for name in itertools.islice(names, 500)]
            kafka.send(*commits)
            assert not any(clients.commit_error(kafka.receive(commit)) for commit in commits)
        more = next(names)
        assert kafka.ask(clients.join(more)).error_code == Code.POLICY_VIOLATION
    offsets = {"offsets": [{"topic": "log", "partition": 0, "offset": 0}]}
    status, answer = call(cluster.brokers, "POST", f"/v1/groups/{more}/offsets", offsets)
    assert (status, "too many groups" in answer["message"]) == (409, True)
    assert len(call(cluster.brokers, "GET", "/v1/groups")[1]["groups"]) == 20_000
    assert call(cluster.brokers, "DELETE", f"/v1/groups/{first}")[0] == 200
    assert call(cluster.brokers, "POST", f"/v1/groups/{more}/offsets", offsets)[0] == 200
