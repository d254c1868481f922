"""The state machine's groups of the consumer protocol."""

import struct
import weakref

import msgspec
import pytest

from tests.groups.stage import PLACE, Stage, refusal, subscription
from tinylog_raft.coordinators.groups import consumer_group, patterns, targets
from tinylog_raft.coordinators.groups.coordinator import WORK_PER_TICK
from tinylog_raft.coordinators.groups.stored import ConsumerGroupKey, ConsumerMemberKey, encode
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.fields import array, blob
from tinylog_raft.protocol.groups import (
    TOPIC,
    Caller,
    ConsumerHeartbeat,
    RefusedError,
    TopicPartition,
)
from tinylog_raft.protocol.subscriptions import (
    encode_assignment,
    read_assignment,
    read_subscription,
)


@pytest.fixture
def stage():
    return Stage()


class Member:
    """It confirms each assignment in its next heartbeat."""

    def __init__(self, stage, name, group="g", **fields):
        self._stage, self._group, self.caller, self.owned = stage, group, Caller(name, None, 0), {}
        self.beat(**{"rebalance_ms": 60_000, "topics": ("orders",)} | fields)

    def beat(self, **fields):
        beat = ConsumerHeartbeat(self.caller, **{"owned": self.owned} | fields)
        answer = self._stage.rules.consumer_heartbeat(self._group, beat, self._stage.now)
        self._stage.settle()
        self.caller = self.caller._replace(generation=answer.epoch)
        self.owned = self.owned if answer.partitions is None else answer.partitions
        return self.owned


@pytest.fixture
def work(monkeypatch):
    """The sizes of the steps that assignments have taken."""
    steps, retarget = [], targets.retarget

    def counted(*args):
        run = retarget(*args)
        while True:
            try:
                steps.append(next(run))
            except StopIteration as end:
                return end.value
            yield steps[-1]

    monkeypatch.setattr(targets, "retarget", counted)
    return steps


def tick_until_assigned(stage, work):
    """Returns the number of ticks. None may do much more than its share of the work."""
    ticks = 0
    while stage.group.needs_assigning:
        work.clear()
        stage.rules.tick(stage.now)
        assert sum(work) <= WORK_PER_TICK + 11_000
        ticks += 1
    return ticks


@pytest.mark.parametrize("assignor", ["uniform", "range"])
@pytest.mark.parametrize("topics", [1, 10_000])
def test_a_large_assignment_is_made_a_little_at_a_time(stage, work, assignor, topics):
    sizes = {f"t{number}": 10_000 // topics for number in range(topics)}
    stage.set_topics(**sizes)
    for number in range(50):
        work.clear()
        Member(stage, str(number), topics=(), pattern="t.*", assignor=assignor)
        assert sum(work) <= consumer_group.WORK_PER_REQUEST + 11_000
    tick_until_assigned(stage, work)
    shares = [len(member.target) for member in stage.group.members.values()]
    is_split = assignor == "uniform" or topics == 1
    assert shares == ([200] * 50 if is_split else [10_000] + [0] * 49)


def test_a_costly_pattern_is_matched_a_little_at_a_time_and_holds_up_no_other_group(stage, work):
    stage.set_topics(orders=1, **{f"{number:a>249}": 1 for number in range(20)})
    Member(stage, "a", topics=(), pattern="(a*)*(.?){1000}1")
    other = Member(stage, "b", group="other")
    stage.set_topics(orders=2, **{f"{number:a>249}": 1 for number in range(20)})
    for _ in range(2):
        stage.rules.tick(stage.now)
    assert other.beat() == {b"orders": [0, 1]}
    assert tick_until_assigned(stage, work) > 2
    assert len(stage.group.members["a"].target) == 2


@pytest.mark.parametrize(
    ("pattern", "why"),
    [
        ("(", "missing )"),
        (r"(a)\1", "invalid escape"),
        ("a" * 4097, "over 4096 characters"),
        (r"(?i)\PL", "Unicode class"),
        ("a{2}" * 33, "over 32 counted"),
        ("(.?){1000}" * 2, "too complex"),
        ("(.?){1000}" * 32, "too large"),
    ],
    ids=range(7),
)
def test_a_pattern_that_is_invalid_or_could_hold_up_the_node_is_refused(pattern, why):
    with pytest.raises(RefusedError, match="INVALID_REGULAR_EXPRESSION") as caught:
        patterns.check(pattern)
    assert why in caught.value.reason


def test_a_group_has_few_different_patterns_since_each_may_match_every_topic(stage):
    members = [Member(stage, str(n), topics=(), pattern=f".*|{n}") for n in range(32)]
    for wishes in {"topics": (), "pattern": ".*"}, {"topics": ("other",), "pattern": ".*|0"}:
        assert refusal(Member, stage, "more", **wishes) == Code.GROUP_MAX_SIZE_REACHED
    Member(stage, "alike", topics=(), pattern=".*|0")
    Member(stage, "by name")
    members[1].beat(pattern=".*")
    assert len(stage.group.members) == 34


def test_a_pattern_follows_the_topics_and_leaves_out_the_internal_one(stage):
    stage.set_topics(orders=1, **{TOPIC: 1})
    member = Member(stage, "a", topics=(), pattern=".*s")
    assert member.owned == {b"orders": [0]}
    assert stage.rules.delete_offsets("g", [PLACE]) == {PLACE: Code.GROUP_SUBSCRIBED_TO_TOPIC}
    stage.set_topics(bills=2, stock=1)
    member.beat()
    assert member.beat() == {b"bills": [0, 1]}
    member.beat(pattern="")
    assert member.beat() == {}


def test_a_member_that_still_names_a_deleted_topic_has_not_given_up_its_successor(stage):
    old = Member(stage, "old")
    stale, new = old.owned, Member(stage, "new")
    stage.set_topics(b"2", orders=4)
    for _ in range(2):
        assert len(old.beat(owned=stale)[b"orders2"]) == 2
        assert new.beat() == {}
    old.beat()
    assert len(new.beat()[b"orders2"]) == 2


@pytest.mark.parametrize("partitions", [1, 10_000])
def test_an_empty_group_keeps_no_old_list_of_the_topics_in_memory(stage, partitions):
    stage.set_topics(orders=partitions)
    old_topics = weakref.ref(stage.cluster.topics)
    stage.leave(Member(stage, "a", pattern="o.*").caller)
    stage.set_topics(orders=partitions, bills=1)
    assert old_topics() is None
    member = Member(stage, "b", topics=(), pattern="b.*")
    assert member.owned == {b"bills": [0]}


def test_a_refused_first_heartbeat_leaves_a_classic_group_as_it_was(stage, monkeypatch):
    [member] = stage.form(None)  # Its assignment is not in the consumers' layout.
    assert refusal(Member, stage, "a") == Code.GROUP_ID_NOT_FOUND
    member = stage.join(member).caller()
    stage.sync(member, {member.member_id: encode_assignment([PLACE])[:-4] + b"\0\0\0\1x"})
    assert refusal(Member, stage, "a") == Code.GROUP_ID_NOT_FOUND
    member = stage.join(member).caller()
    stage.sync(member, {member.member_id: encode_assignment([PLACE])})
    monkeypatch.setattr(consumer_group, "MEMBERS_MAX", 1)
    assert refusal(Member, stage, "a") == Code.GROUP_MAX_SIZE_REACHED
    assert (stage.group.type, stage.heartbeat(member)) == ("classic", Code.NONE)


@pytest.mark.parametrize("place", ["assignment", "subscription"])
def test_a_group_is_not_converted_with_a_name_that_could_not_be_encoded_again(stage, place):
    # Each of these bytes is read as a character of three bytes.
    partitions = array([struct.pack(">h", 20_000) + b"\xff" * 20_000 + array([bytes(4)])])
    offer = b"\0\1" + subscription("orders")[2:] + blob(b"")
    offer += partitions if place == "subscription" else array([])
    member = stage.join(protocols={"range": offer}).caller()
    assignment = b"\0\0" + partitions + blob(b"") if place == "assignment" else b""
    stage.sync(member, {member.member_id: assignment})
    assert refusal(Member, stage, "a") == Code.GROUP_ID_NOT_FOUND


def test_a_conversion_sends_waiting_members_back_to_join(stage):
    stage.join()
    waiting = stage.join()
    Member(stage, "a")
    assert waiting.answer == Code.REBALANCE_IN_PROGRESS
    assert refusal(stage.join, protocols={"other": subscription()}) == 23
    assert refusal(stage.join, protocol_type="connect") == 23
    assert stage.join().answer.leader == ""


def test_an_empty_group_takes_either_protocol_and_keeps_its_offsets(stage):
    member = Member(stage, "a")
    stage.commit(member.caller, 5)
    epoch, _ = member.caller.generation, stage.leave(member.caller)
    classic = stage.join(protocol_type="connect").caller()
    assert classic.generation > epoch
    stage.fail_over()
    stage.leave(classic)
    assert Member(stage, "a").caller.generation > classic.generation
    stage.fail_over()
    assert (stage.group.type, stage.offsets()) == ("consumer", {PLACE: 5})
    stage.leave(Caller("a"))
    stage.rules.delete("g")
    stage.settle()
    assert not any(stage.log.values())


@pytest.mark.parametrize("order", [list, reversed])
def test_a_group_loads_although_damage_took_some_of_its_records(stage, order):
    stage.leave(stage.join().caller())
    lost_tombstones = dict(stage.log)
    Member(stage, "gone")
    lost_tombstones[key] = stage.log[key := encode(ConsumerMemberKey("g", "gone"))]
    stage.leave(Caller("gone"))
    member = Member(stage, "a")
    del stage.log[encode(ConsumerGroupKey("g"))]
    stage.log = dict(order((stage.log | lost_tombstones).items()))
    stage.fail_over()
    assert sum(len(each.assigned) for each in stage.group.members.values()) == 4
    for _ in range(2):
        stage.wait(30)
        member.beat()
    assert member.beat() == {b"orders": [0, 1, 2, 3]}


def test_the_stored_format_is_the_documented_one(stage):
    stage.set_topics(orders=1)
    Member(stage, "a", client_id="client", host="host", rack="r", assignor="range")
    settings = [None, "client", "host", "r", 60_000, ["orders"], "", "range", 0, [], None]
    assert {key: msgspec.msgpack.decode(value) for key, value in stage.log.items() if value} == {
        b"\x92\x03\xa1g": [1, 2],
        b"\x93\x04\xa1g\xa1a": [1, settings, 2, 0, False, {"orders": [[0, 2]]}, {}],
    }


def test_a_subscription_or_an_assignment_that_is_cut_anywhere_is_not_read():
    places = [TopicPartition("a", 0), TopicPartition("a", 2), TopicPartition("bc", 1)]
    assignment = encode_assignment(places)
    offer = b"\0\1" + subscription("a")[2:] + b"\xff" * 4 + assignment[2:-4]
    assert read_assignment(assignment) == (places, False)
    assert read_subscription(offer) == ({"a"}, set(places))
    assert not any(read_assignment(assignment[:cut]) for cut in range(1, len(assignment)))
    assert not any(read_subscription(offer[:cut]) for cut in range(len(offer)))
