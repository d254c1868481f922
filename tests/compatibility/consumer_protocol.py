"""A conversation in the consumer protocol, and what Apache Kafka answers at each point."""

from kafka.protocol.admin import DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest
from kafka.protocol.consumer import (
    HeartbeatRequest,
    LeaveGroupRequest,
    OffsetFetchRequest,
    SyncGroupRequest,
)
from kafka.protocol.metadata import FindCoordinatorRequest

from tests.groups import clients
from tests.groups.clients import describe_consumer_group, first_heartbeat, heartbeat
from tests.groups.stage import subscription
from tests.kafka import wire
from tests.kafka.wire import build
from tinylog_raft.protocol.groups import TopicPartition
from tinylog_raft.protocol.subscriptions import encode_assignment, read_assignment
from tinylog_raft.testing.waiting import wait_for

TOPIC = "shared"
ALL = [0, 1, 2, 3]
READ_DELETE_DESCRIBE = {3, 6, 8}


class Member:
    def __init__(self, kafka, group, member_id, topics=(TOPIC,), **fields):
        self._kafka, self._group, self.id = kafka, group, member_id
        self._instance = {"instance_id": fields.get("instance_id")}
        self.topics = []
        self._take(kafka.ask(first_heartbeat(group, member_id, topics, **fields)))

    @property
    def partitions(self):
        return sorted(index for topic in self.topics for index in topic["partitions"])

    def beat(self, epoch=None, **fields):
        epoch = self.epoch if epoch is None else epoch
        return self._kafka.ask(heartbeat(self._group, self.id, epoch, **self._instance | fields))

    def reach(self, count):
        """Send heartbeats until it is assigned this many partitions. It confirms nothing."""
        wait_for(lambda: self._take(self.beat()) == count, f"{count} partitions for {self.id}")
        return self

    def confirm(self):
        self._take(self.beat(topic_partitions=self.topics))

    def commit(self, epoch, partition):
        fields = {"member_id": self.id, "generation_id_or_member_epoch": epoch}
        request = clients.commit(self._group, TOPIC, {partition: 1}, version=9, **fields)
        return clients.commit_error(self._kafka.ask(request))

    def fetch(self, epoch, **fields):
        asked = {"group_id": self._group, "member_id": self.id, "member_epoch": epoch} | fields
        request = build(OffsetFetchRequest, 9, groups=[asked | {"topics": None}])
        return self._kafka.ask(request).groups[0].error_code

    def _take(self, response):
        assert response.error_code == 0, response
        self.epoch = response.member_epoch
        if response.assignment:
            self.topics = [
                {"topic_id": topic.topic_id, "partitions": topic.partitions}
                for topic in response.assignment.topic_partitions
            ]
        return len(self.partitions)


def check(kafka):
    """Hold the conversation with a broker that has one node."""
    assert kafka.ask(wire.create_topic(TOPIC, len(ALL), 1)).topics[0].error_code == 0

    def is_ready():
        kafka.ask(build(FindCoordinatorRequest, 2, key="g"))
        return kafka.ask(clients.fetch_offsets("g")).error_code == 0

    wait_for(is_ready, "a coordinator")
    for part in (_bad_requests, _two_members, _static_members, _patterns, _moving, _static_leader):
        part(kafka)


def _listed(kafka, group, **filters):
    groups = kafka.ask(build(ListGroupsRequest, 5, **filters)).groups
    return [(g.group_type, g.protocol_type, g.group_state) for g in groups if g.group_id == group]


def _bad_requests(kafka):
    def code(group="bad", member_id="m", topics=(TOPIC,), **fields):
        return kafka.ask(first_heartbeat(group, member_id, topics, **fields)).error_code

    assert [code(group=""), code(member_id=""), code(topics=None), code(rack_id="")] == [42] * 4
    assert [code(rebalance_timeout_ms=-1), code(topic_partitions=None)] == [42, 42]
    assert [kafka.ask(heartbeat("bad", "m", epoch)).error_code for epoch in (-2, -3)] == [42, 42]
    assert code(server_assignor="sticky") == 112
    assert [code(subscribed_topic_regex=text) for text in ("[", "(?=a)b")] == [128, 128]
    assert kafka.ask(describe_consumer_group("none")).groups[0].error_code == 69
    assert kafka.ask(build(DescribeGroupsRequest, 6, groups=["none"])).groups[0].error_code == 69
    for version, expected in ((8, 22), (9, 69)):
        fields = {"member_id": "m", "generation_id_or_member_epoch": 3}
        request = clients.commit("none", TOPIC, {0: 1}, version=version, **fields)
        assert clients.commit_error(kafka.ask(request)) == expected
    assert kafka.ask(first_heartbeat("unnamed", "", [TOPIC], version=0)).member_id


def _two_members(kafka):
    a = Member(kafka, "two", "a", rack_id="r").reach(4)
    first_epoch = a.epoch
    assert (first_epoch, a.beat().heartbeat_interval_ms, a.beat().assignment) == (2, 5000, None)
    b = Member(kafka, "two", "b")
    a.reach(2)
    kept, lost = a.partitions[0], min(set(ALL) - set(a.partitions))
    assert (a.epoch, b.reach(0).epoch > a.epoch, a.commit(a.epoch, lost)) == (2, True, 0)
    assert _listed(kafka, "two") == [("consumer", "consumer", "Reconciling")]
    a.confirm()
    assert sorted(a.partitions + b.reach(2).partitions) == ALL
    assert [a.commit(first_epoch, kept), a.commit(first_epoch, lost)] == [0, 113]
    assert [a.commit(a.epoch, kept), a.commit(a.epoch + 1, kept)] == [0, 113]
    assert [a.fetch(a.epoch), a.fetch(first_epoch), a.fetch(1, member_id="x")] == [0, 113, 25]
    assert a.fetch(-1, member_id=None) == 0
    assert clients.commit_error(kafka.ask(clients.commit("two", TOPIC, {0: 1}))) == 25
    assert a.beat(first_epoch, topic_partitions=a.topics).member_epoch == a.epoch
    assert [a.beat(epoch).error_code for epoch in (first_epoch, a.epoch + 1)] == [110, 110]
    assert kafka.ask(heartbeat("two", "x", a.epoch)).error_code == 25

    [group] = kafka.ask(describe_consumer_group("two")).groups
    assert (group.group_state, group.assignor_name) == ("Stable", "uniform")
    assert group.group_epoch == group.assignment_epoch == a.epoch
    [member] = (member for member in group.members if member.member_id == "a")
    assert (member.rack_id, member.client_host, member.member_type) == ("r", "/127.0.0.1", 1)
    assert (member.subscribed_topic_names, member.subscribed_topic_regex) == ([TOPIC], "")
    for assignment in (member.assignment, member.target_assignment):
        [topic] = assignment.topic_partitions
        assert (topic.topic_name, sorted(topic.partitions)) == (TOPIC, a.partitions)
    assert group.authorized_operations is None
    [group] = kafka.ask(describe_consumer_group("two", include_authorized_operations=True)).groups
    assert group.authorized_operations >= READ_DELETE_DESCRIBE
    assert _listed(kafka, "two", types_filter=["Consumer"])
    assert not _listed(kafka, "two", types_filter=["classic"])
    assert kafka.ask(build(DescribeGroupsRequest, 6, groups=["two"])).groups[0].error_code == 69

    delete = build(DeleteGroupsRequest, 2, groups_names=["two"])
    assert kafka.ask(delete).results[0].error_code == 68
    assert b.beat(-1).member_epoch == -1
    a.reach(4).beat(-1)
    assert _listed(kafka, "two") == [("consumer", "consumer", "Empty")]
    assert kafka.ask(delete).results[0].error_code == 0
    assert _listed(kafka, "two") == []


def _static_members(kafka):
    old = Member(kafka, "static", "old", instance_id="i", server_assignor="range").reach(4)
    assert kafka.ask(first_heartbeat("static", "new", [TOPIC], instance_id="i")).error_code == 111
    assert old.beat(-2).member_epoch == -2
    [group] = kafka.ask(describe_consumer_group("static")).groups
    assert (group.assignor_name, group.members[0].member_epoch) == ("range", -2)
    new = Member(kafka, "static", "new", instance_id="i", server_assignor="range")
    assert (new.epoch, new.partitions, old.beat().error_code) == (old.epoch, ALL, 82)
    removal = build(LeaveGroupRequest, 5, group_id="static", members=[{"group_instance_id": "i"}])
    assert kafka.ask(removal).members[0].error_code == 0
    assert new.beat().error_code == 25


def _patterns(kafka):
    for name in ("shard", "shard-not"):  # The whole name has to match.
        assert kafka.ask(wire.create_topic(name, 1, 1)).topics[0].error_code == 0
    member = Member(kafka, "pattern", "m", topics=None, subscribed_topic_regex="sha.*d").reach(5)
    assert len(member.topics) == 2


def _join(kafka, group, **fields):
    offers = [{"name": "range", "metadata": subscription(TOPIC) + bytes(4)}]
    return kafka.ask(
        clients.join(group, version=9, protocol_type="consumer", protocols=offers, **fields)
    )


def _as(kind, group, joined, version=4, **fields):
    me = {"member_id": joined.member_id, "generation_id": joined.generation_id}
    return build(kind, version, group_id=group, **me | fields)


def _moving(kafka):
    def lead(joined):
        everything = encode_assignment(TopicPartition(TOPIC, index) for index in ALL)
        shares = [{"member_id": joined.member_id, "assignment": everything}]
        assert not kafka.ask(_as(SyncGroupRequest, "moving", joined, assignments=shares)).error_code

    def is_told_to_join():
        return kafka.ask(_as(HeartbeatRequest, "moving", joined)).error_code == 27

    joined = _join(kafka, "moving", member_id=_join(kafka, "moving").member_id)
    lead(joined)
    assert kafka.ask(describe_consumer_group("moving")).groups[0].error_code == 69
    newer = Member(kafka, "moving", "newer")
    assert newer.partitions == []
    wait_for(is_told_to_join, "a rebalance")
    joined = _join(kafka, "moving", member_id=joined.member_id)
    assert (joined.error_code, joined.leader, joined.protocol_name) == (0, "", "range")
    for protocol, code in (("other", 23), ("range", 0)):
        told = {"protocol_type": "consumer", "protocol_name": protocol}
        assert kafka.ask(_as(SyncGroupRequest, "moving", joined, 5, **told)).error_code == code
    share = read_assignment(kafka.ask(_as(SyncGroupRequest, "moving", joined)).assignment)
    assert sorted([p.partition for p in share.partitions] + newer.reach(2).partitions) == ALL
    members = kafka.ask(describe_consumer_group("moving")).groups[0].members
    assert sorted(member.member_type for member in members) == [0, 1]
    newer.beat(-1)
    assert _listed(kafka, "moving") == [("classic", "consumer", "PreparingRebalance")]
    assert is_told_to_join()
    joined = _join(kafka, "moving", member_id=joined.member_id)
    assert joined.leader == joined.member_id

    kafka.ask(clients.join("workers"))
    assert kafka.ask(first_heartbeat("workers", "m", [TOPIC])).error_code == 69


def _static_leader(kafka):
    old = _join(kafka, "led", group_instance_id="i")
    kafka.ask(_as(SyncGroupRequest, "led", old))
    new = _join(kafka, "led", group_instance_id="i")
    assert (old.skip_assignment, new.skip_assignment) == (False, True)
    assert (new.generation_id, new.leader) == (old.generation_id, new.member_id)
    assert [member.member_id for member in new.members] == [new.member_id]
    request = build(DescribeGroupsRequest, 6, groups=["led"], include_authorized_operations=True)
    assert kafka.ask(request).groups[0].authorized_operations >= READ_DELETE_DESCRIBE
