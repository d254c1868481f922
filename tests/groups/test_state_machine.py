import msgspec
import pytest

from tests.groups.stage import PLACE, REBALANCE_S, SESSION_S, Stage, refusal, subscription
from tinylog_raft.coordinators.groups import group
from tinylog_raft.coordinators.groups.group import Phase
from tinylog_raft.coordinators.groups.stored import OffsetKey, encode
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Caller, TopicPartition
from tinylog_raft.protocol.subscriptions import topics_in

OUTSIDER = Caller()


@pytest.fixture
def stage():
    return Stage()


def test_a_lone_first_member_starts_at_once(stage):
    joined = stage.join().answer
    assert (joined.generation, joined.leader, joined.protocol) == (1, joined.member_id, "range")
    assert joined.members == [(joined.member_id, None, subscription("orders"))]


def test_an_id_that_is_never_used_holds_nobody_up_and_leaves_nothing(stage):
    unused = stage.join(can_ask_twice=True).answer
    stage.wait(SESSION_S + 1)
    assert stage.rules.names() == []
    assert refusal(stage.join, Caller(unused.member_id)) == Code.UNKNOWN_MEMBER_ID

    stage.join(can_ask_twice=True)
    used = stage.join(can_ask_twice=True).answer
    assert stage.join(Caller(used.member_id)).answer.generation == 1


def test_a_newcomer_waits_until_the_others_have_committed_and_joined(stage):
    [first] = stage.form(None)
    newcomer = stage.join()
    assert newcomer.answer is None
    assert stage.heartbeat(first) == Code.REBALANCE_IN_PROGRESS
    assert stage.commit(first, 7) == {}

    leader = stage.join(first)
    assert (len(leader.answer.members), newcomer.answer.members) == (2, [])
    synced = stage.sync(newcomer.caller())
    assert synced.answer is None
    assert refusal(stage.commit, leader.caller(), 8) == Code.REBALANCE_IN_PROGRESS
    assert stage.sync(leader.caller(), {newcomer.answer.member_id: b"all"}).answer == b""
    assert synced.answer == b"all"
    assert refusal(stage.commit, first, 1) == Code.ILLEGAL_GENERATION
    assert stage.offsets() == {PLACE: 7}


def test_a_silent_member_is_dropped_and_stays_fenced_after_a_failover(stage):
    alive, silent = stage.form(None, None)
    stage.wait(SESSION_S, beating=[alive])
    assert stage.heartbeat(alive) == Code.NONE
    stage.wait(1)
    for _ in range(2):
        assert refusal(stage.commit, silent, 1) == Code.UNKNOWN_MEMBER_ID
        assert stage.heartbeat(alive) == Code.REBALANCE_IN_PROGRESS
        stage.fail_over()
    assert len(stage.join(alive).answer.members) == 1


def test_a_member_that_beats_but_never_joins_is_dropped(stage):
    [stuck] = stage.form(None)
    newcomer = stage.join()
    stage.wait(REBALANCE_S, beating=[stuck])
    assert newcomer.answer is None
    stage.wait(1, beating=[stuck])
    assert newcomer.answer.leader == newcomer.answer.member_id
    assert stage.heartbeat(stuck) == Code.UNKNOWN_MEMBER_ID


def test_a_leader_that_never_assigns_is_dropped(stage):
    [first] = stage.form(None)
    follower, leader = stage.join(), stage.join(first)
    synced = stage.sync(follower.caller())
    stage.wait(REBALANCE_S + 1, beating=[leader.caller()])
    assert synced.answer == Code.REBALANCE_IN_PROGRESS
    assert list(stage.group.members) == [follower.answer.member_id]


def test_only_news_or_the_leader_start_a_rebalance(stage):
    leader, follower = stage.form(None, None)
    assert stage.join(follower).answer.generation == follower.generation
    assert stage.group.phase is Phase.STABLE
    assert stage.join(leader).answer is None

    stage = Stage()
    leader, follower = stage.form(None, None)
    # A cooperative member asks for the second round by naming what it still owns.
    assert stage.join(follower, protocols={"range": subscription("orders") + b"1"}).answer is None
    assert stage.heartbeat(leader) == Code.REBALANCE_IN_PROGRESS


def test_members_vote_among_the_protocols_that_all_offer(stage):
    old = stage.join(protocols={"range": b"", "sticky": b""})
    assert refusal(stage.join, protocols={"other": b""}) == Code.INCONSISTENT_GROUP_PROTOCOL
    assert refusal(stage.join, protocol_type="connect") == Code.INCONSISTENT_GROUP_PROTOCOL
    for _ in range(2):
        stage.join(protocols={"other": b"", "sticky": b"", "range": b""})
    again = stage.join(old.caller(), protocols={"range": b"", "sticky": b""})
    assert again.answer.protocol == "sticky"


@pytest.mark.parametrize("position", [0, 1])
def test_a_static_member_restarts_with_no_rebalance_and_fences_its_old_self(stage, position):
    callers = stage.form("a", "b")
    old, other = callers[position], callers[1 - position]
    ticket = stage.join(instance_id=old.instance_id)
    new = ticket.caller(old.instance_id)
    assert ticket.answer.leader != new.member_id
    for _ in range(2):
        assert stage.sync(new).answer == bytes([position])
        assert stage.heartbeat(other) == Code.NONE
        assert refusal(stage.commit, old, 1) == Code.FENCED_INSTANCE_ID
        stage.fail_over()


def test_a_restarted_static_leader_hears_of_all_members_and_skips_the_assignment(stage):
    _, other = stage.form("a", "b")
    ticket = stage.join(instance_id="a", can_skip_assignment=True)
    joined, leader = ticket.answer, ticket.caller("a")
    assert (joined.leader, joined.skip_assignment) == (joined.member_id, True)
    assert {member.instance_id for member in joined.members} == {"a", "b"}
    assert stage.sync(leader).answer == b"\0"
    assert stage.heartbeat(other) == Code.NONE
    assert not stage.join(instance_id="b", can_skip_assignment=True).answer.skip_assignment
    assert stage.join(leader).answer is None  # So it can ask for a rebalance.


def test_with_an_initial_delay_members_that_start_together_share_one_generation(stage):
    stage.cluster.initial_rebalance_delay_s = 3.0
    first = stage.join()
    stage.wait(2)
    second = stage.join()
    stage.wait(2)
    assert first.answer is second.answer is None
    stage.wait(1)
    assert (first.answer.generation, len(first.answer.members)) == (1, 2)
    later = [stage.join(), stage.join(first.caller()), stage.join(second.caller())]
    assert [ticket.answer.generation for ticket in later] == [2, 2, 2]


def test_the_initial_delay_ends_with_the_rebalance_timeout(stage):
    stage.cluster.initial_rebalance_delay_s = 3.0
    first = stage.join()
    for _ in range(REBALANCE_S // 2):
        assert first.answer is None
        stage.join()
        stage.wait(2)
    assert first.answer.generation == 1


def test_a_static_member_that_returns_for_other_topics_causes_a_rebalance(stage):
    stage.form("a", "b")
    assert stage.join(instance_id="b", protocols={"range": subscription("other")}).answer is None


def test_a_static_member_keeps_its_place_through_a_rebalance_until_it_is_removed(stage):
    [away] = stage.form("a")
    newcomer = stage.join()
    stage.wait(REBALANCE_S + 1, beating=[away])
    assert newcomer.answer.leader == newcomer.answer.member_id
    assert [member.instance_id for member in newcomer.answer.members] == ["a", None]
    assert stage.leave(Caller("", "nobody")) == Code.UNKNOWN_MEMBER_ID
    assert stage.leave(Caller("", "a")) == Code.NONE
    assert list(stage.group.members) == [newcomer.answer.member_id]


def test_members_survive_a_failover_with_a_whole_session_to_find_the_new_coordinator(stage):
    callers = stage.form(None, None)
    stage.commit(callers[1], 5)
    stage.wait(SESSION_S - 1)
    stage.fail_over()
    stage.wait(SESSION_S - 1)
    assert [stage.heartbeat(caller) for caller in callers] == [Code.NONE, Code.NONE]
    assert stage.offsets() == {PLACE: 5}


def test_an_outsider_commits_only_while_there_are_no_members(stage):
    assert refusal(stage.commit, Caller("ghost", None, 3), 1) == Code.ILLEGAL_GENERATION
    stage.commit(OUTSIDER, 2)
    [member] = stage.form(None)
    assert refusal(stage.commit, OUTSIDER, 3) == Code.UNKNOWN_MEMBER_ID
    stage.leave(member)
    stage.now += 10 * 365 * 86400
    stage.wait(1)
    assert stage.offsets() == {PLACE: 2}
    assert stage.commit(OUTSIDER, 4, metadata="x" * 4097) == {PLACE: Code.OFFSET_METADATA_TOO_LARGE}
    assert stage.offsets() == {PLACE: 2}


def test_only_what_is_not_in_use_can_be_deleted(stage):
    other = TopicPartition("other", 0)
    assert refusal(stage.rules.delete, "g") == Code.GROUP_ID_NOT_FOUND
    [member] = stage.form(None)
    stage.commit(member, 1)
    stage.commit(member, 2, other)
    assert refusal(stage.rules.delete, "g") == Code.NON_EMPTY_GROUP
    assert stage.rules.delete_offsets("g", [PLACE, other]) == {
        PLACE: Code.GROUP_SUBSCRIBED_TO_TOPIC
    }
    assert stage.offsets() == {PLACE: 1}
    stage.leave(member)
    stage.rules.delete("g")
    stage.settle()
    assert not any(stage.log.values())


def test_the_offsets_of_a_deleted_topic_are_deleted(stage):
    other = TopicPartition("other", 0)
    stage.commit(OUTSIDER, 1, partition_id=1)
    stage.commit(OUTSIDER, 2, other, partition_id=2)
    stage.rules.forget_partitions(lambda partition_id: partition_id == 1)
    stage.settle()
    stage.fail_over()
    assert stage.offsets() == {other: 2}


def test_limits(stage, monkeypatch):
    assert refusal(stage.join, session_ms=999) == Code.INVALID_SESSION_TIMEOUT
    assert refusal(stage.rules.heartbeat, "", OUTSIDER, 0) == Code.INVALID_GROUP_ID
    assert refusal(stage.join, protocols={"range": bytes(17 << 20)}) == Code.GROUP_MAX_SIZE_REACHED
    assert stage.rules.names() == []
    monkeypatch.setattr(group, "MEMBERS_MAX", 2)
    stage.form(None, None)
    assert refusal(stage.join) == Code.GROUP_MAX_SIZE_REACHED


def test_a_subscription_cut_anywhere_names_no_topics():
    whole = subscription("a", "bc")
    assert topics_in("consumer", whole) == {"a", "bc"}
    assert all(topics_in("consumer", whole[:cut]) is None for cut in range(len(whole)))


def test_the_stored_format_is_the_documented_one(stage):
    [member] = stage.form("a")
    stage.commit(member, 300, metadata="note")
    offers = [["range", subscription("orders")]]
    stored = [member.member_id, "a", "client", "127.0.0.1", 10_000, 60_000, offers, b"\0"]
    assert {key: msgspec.msgpack.decode(value) for key, value in stage.log.items()} == {
        b"\x92\x01\xa1g": [1, 1, True, "consumer", "range", member.member_id, [stored]],
        b"\x94\x02\xa1g\xa6orders\x00": [1, 1, 300, -1, "note"],
    }


def test_added_fields_are_ignored_and_a_newer_version_is_not_guessed_at(stage):
    key = encode(OffsetKey("g", *PLACE))
    stage.rules.replay(key, encode([1, 1, 9, -1, "", "added"]), 0)
    assert stage.offsets() == {PLACE: 9}
    with pytest.raises(msgspec.DecodeError):
        stage.rules.replay(key, encode([2, 1, 9, -1, ""]), 0)
