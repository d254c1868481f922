"""The rules of the consumer protocol (KIP-848), which must outlive a coordinator."""

from unittest.mock import patch

import pytest

from tests.scenarios.group_stage import LONG_SESSION_S, OUTSIDER, PLACE, GroupStage
from tests.scenarios.test_upgrades import releases, upgrade
from tests.simulation.cluster import TOPIC
from tests.simulation.consumer_clients import ConsumerJoinRequest, HeartbeatRequest, assign
from tests.simulation.group_requests import REBALANCE_S, CommitRequest
from tests.simulation.history import require
from tinylog_raft.coordinators.groups import consumer_group, consumer_member, coordinator
from tinylog_raft.metadata import commands
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import LEAVE_EPOCH, STATIC_LEAVE_EPOCH, Caller
from tinylog_raft.protocol.subscriptions import read_assignment
from tinylog_raft.security.acls import Acl
from tinylog_raft.security.authorizer import Principal

READER = Principal("shop", "read", "10.0.0.1")
HIDING = commands.ChangeAcls((Acl("shop", "topic", TOPIC, "all", permission="deny"),), ())


class Member:
    """It reads what it is assigned at once, and gives a partition up only when it is told to."""

    def __init__(self, sim, name, instance_id=None, user=None):
        self.user = user
        self.sim, self.caller, self.reading = sim, Caller(name, instance_id, 0), set()
        self.answer = self.beat(owned=())

    def beat(self, owned=None, node=None, **fields):
        request = HeartbeatRequest(self.sim, self.caller, owned, user=self.user, **fields)
        self.sim.ask(request, node)
        if not request.refusal:
            self.caller = self.caller._replace(generation=request.result.epoch)
            self._read(self.reading | (request.places or set()))
        return request

    def give_up(self):
        self._read(set())
        return self.beat(owned=(), topics=None)

    def leave(self, epoch=LEAVE_EPOCH):
        self._read(set())
        self.sim.succeed(HeartbeatRequest(self.sim, self.caller._replace(generation=epoch), None))

    def _read(self, places):
        self.reading = places
        self.sim.group.consumers.on_reading(self.caller, places)


def revoking(sim):
    """The first member has been told to give up the partition, for which the second waits."""
    old, new = Member(sim, "old"), Member(sim, "new")
    assert (old.reading, old.beat(topics=()).places) == ({PLACE}, set())
    return old, new


def classic_leader(sim):
    """It is alone in a stable classic group, and reads the partition."""
    join = sim.begin(ConsumerJoinRequest(OUTSIDER, session_s=LONG_SESSION_S))
    caller = sim.joined(join)
    assert not sim.call("sync", caller, assign(sim, join.result.members)).refusal
    sim.group.consumers.on_reading(caller, {PLACE})
    return caller


@pytest.mark.parametrize("coordinator", ["same", "next"])
def test_a_partition_moves_only_after_its_owner_has_given_it_up(seed, coordinator):
    sim = GroupStage(seed)
    old, new = revoking(sim)
    if coordinator == "next":
        sim.kill_coordinator()
    for owned in (None, {PLACE}):
        old.beat(owned, topics=None)
        new.beat()
    assert new.reading == set()
    old.give_up()
    new.beat()
    require(new.reading == {PLACE}, "a partition that is given up moves on")


def test_members_keep_their_epochs_and_partitions_through_a_failover(seed):
    sim = GroupStage(seed)
    member = Member(sim, "a")
    before = member.caller
    sim.kill_coordinator()
    answer = member.beat()
    is_same = not answer.refusal and (member.caller, answer.places) == (before, {PLACE})
    require(is_same, "a failover changes no member", answer)
    sim.commit_offset(member.caller)


def test_a_member_that_keeps_a_revoked_partition_is_removed(seed):
    sim = GroupStage(seed)
    old, new = revoking(sim)
    sim.run(REBALANCE_S + 0.3)
    new.beat()
    require(new.reading == {PLACE}, "a stuck member holds no partition back")
    assert sim.ask(CommitRequest(old.caller)).code is Code.UNKNOWN_MEMBER_ID


@patch.object(consumer_member, "SESSION_S", 1.0)
def test_a_silent_member_is_removed_and_stays_so_after_a_failover(seed):
    sim = GroupStage(seed)
    silent = Member(sim, "silent")
    sim.run(1.3)
    sim.kill_coordinator()
    commit = sim.ask(CommitRequest(silent.caller))
    require(commit.code is Code.UNKNOWN_MEMBER_ID, "a silent member is removed", commit)


def test_an_old_epoch_commits_only_partitions_that_were_kept(seed):
    sim = GroupStage(seed)
    old = Member(sim, "old")
    first, new = old.caller, Member(sim, "new")
    old.beat()
    assert old.caller.generation > first.generation
    sim.commit_offset(first)
    old.beat(topics=())
    old.give_up()
    new.beat()
    assert sim.ask(CommitRequest(first)).code is Code.STALE_MEMBER_EPOCH


def test_a_member_that_missed_an_answer_is_not_fenced(seed):
    sim = GroupStage(seed)
    member, _ = Member(sim, "a"), Member(sim, "b")
    first = member.caller
    member.beat()
    member.caller = first
    require(not member.beat({PLACE}).refusal, "a lost answer costs no partition")
    member.caller = first._replace(generation=first.generation - 1)
    require(member.beat({PLACE}).code is Code.FENCED_MEMBER_EPOCH, "an older epoch is fenced")


@patch.object(consumer_group, "WORK_PER_REQUEST", 1)
def test_a_removed_member_gets_a_new_epoch_when_it_returns(seed):
    """Its assignment is not ready, so nothing else raises the group's epoch."""
    sim = GroupStage(seed)
    member = Member(sim, "a")
    sim.run(0.3)
    member.beat()
    with patch.object(coordinator, "WORK_PER_TICK", 0):
        member.leave()
        Member(sim, "a")
        late = sim.ask(CommitRequest(member.caller))
    require(late.code is Code.STALE_MEMBER_EPOCH, "a commit from before a removal is stale", late)


def test_a_static_member_returns_to_its_partitions_and_is_never_there_twice(seed):
    sim = GroupStage(seed)
    old, other = Member(sim, "old", "static"), Member(sim, "other")
    twin = Member(sim, "twin", "static").answer
    require(twin.code is Code.UNRELEASED_INSTANCE_ID, "an instance runs once", twin)
    old.leave(STATIC_LEAVE_EPOCH)
    sim.kill_coordinator()
    other.beat()
    assert (Member(sim, "new", "static").reading, other.reading) == ({PLACE}, set())
    assert sim.ask(CommitRequest(old.caller)).code is Code.FENCED_INSTANCE_ID


def test_a_replaced_coordinator_gives_out_no_assignment(seed):
    sim = GroupStage(seed, replica_lag=200)
    a, b, _ = sim.replicas()
    old, new = Member(sim, "old"), Member(sim, "new")
    old.beat()
    before = old.caller
    sim.isolate(a)
    a.pause()
    sim.wait_for_leader(b)
    old.beat(topics=())
    old.give_up()
    new.beat()
    a.resume()
    assert sim.leadership(a)
    old.caller = before  # As if the last answer had been lost.
    assert old.beat(owned=(), node=a).refusal


@patch("tinylog_raft.coordinators.writer.BATCH_BYTES", 1)
def test_the_records_of_a_group_are_committed_together(seed):
    """The taker's record is the first to change in the write that also has the giver's."""
    sim = GroupStage(seed)
    old, new = revoking(sim)
    sim.group.consumers.on_reading(old.caller, set())
    for caller, fields in [(new.caller, {"rack": "r"}), (old.caller, {"topics": None})]:
        sim.begin(HeartbeatRequest(sim, caller, (), **fields))
    assert new.beat(owned=()).places == {PLACE}


def test_the_targets_follow_the_topics(seed):
    sim = GroupStage(seed)
    member = Member(sim, "a")
    member.beat(topics=(), pattern=f"{TOPIC}.*")
    sim.command(
        commands.CreateTopic(f"{TOPIC}2", b"2" * 16, sim.checker.state.topics[TOPIC].settings)
    )
    sim.run(0.3)
    answer = member.beat().result
    require(len(answer.partitions or ()) == 2, "a new topic is assigned", answer)


@pytest.mark.parametrize("had_it", [True, False])
def test_a_member_is_not_removed_for_keeping_a_topic_that_it_never_hears_of_again(seed, had_it):
    """The answers leave the deleted topic out before the targets do, as in a large group.

    A client names its partitions only when an answer changes them, so it would confirm nothing.
    """
    sim = GroupStage(seed)
    member, name, topic_id = Member(sim, "a"), f"{TOPIC}2", b"2" * 16
    member.beat(topics=(TOPIC, name))
    sim.command(commands.CreateTopic(name, topic_id, sim.checker.state.topics[TOPIC].settings))
    sim.run(0.3)
    if had_it:
        assert topic_id in member.beat().result.partitions
    with (
        patch.object(consumer_group, "WORK_PER_REQUEST", 0),
        patch.object(coordinator, "WORK_PER_TICK", 0),
    ):
        sim.command(commands.DeleteTopic(name, topic_id))
        sim.run(0.3)
        assert topic_id not in member.beat().result.partitions
        if had_it:
            member.beat({PLACE}, topics=None)
    assert member.beat().places in (None, {PLACE})
    sim.run(REBALANCE_S + 0.3)
    require(not member.beat().refusal, "a deleted topic costs no membership")


@pytest.mark.parametrize("coordinator", ["same", "next"])
def test_a_hidden_partition_goes_to_a_member_that_may_see_it(seed, coordinator):
    """The next coordinator assigns before it has heard from the first member."""
    sim = GroupStage(seed)
    sim.command(HIDING)
    sim.run(0.3)
    Member(sim, "a", user=READER)
    if coordinator == "next":
        sim.kill_coordinator()
    require(Member(sim, "b").reading == {PLACE}, "a hidden partition is in no target")


def test_the_targets_follow_a_members_role(seed):
    sim = GroupStage(seed)
    member = Member(sim, "a", user=READER._replace(role="restricted"))
    assert member.reading == set()
    member.user = READER
    require(member.beat().places == {PLACE}, "a new role gets its topics")


def test_a_member_is_not_removed_for_keeping_a_topic_that_was_hidden(seed):
    """As with a deleted topic, the answers leave it out before the targets do."""
    sim = GroupStage(seed)
    member = Member(sim, "a", user=READER)
    with (
        patch.object(consumer_group, "WORK_PER_REQUEST", 0),
        patch.object(coordinator, "WORK_PER_TICK", 0),
    ):
        sim.command(HIDING)
        sim.run(0.3)
        member.give_up()
    member.beat()
    sim.run(REBALANCE_S + 0.3)
    require(not member.beat().refusal, "a hidden topic costs no membership")


def test_a_classic_member_is_not_told_of_a_hidden_topic(seed):
    sim = GroupStage(seed)
    sim.command(HIDING)
    sim.run(0.3)
    Member(sim, "b", user=READER)
    classic = sim.joined(sim.begin(ConsumerJoinRequest(OUTSIDER, user=READER)))
    told = read_assignment(sim.call("sync", classic, {}).result)
    require(told.partitions == [], "a hidden topic is not named", told)


def test_a_classic_member_keeps_its_partitions_until_it_joins_without_them(seed):
    sim = GroupStage(seed)
    classic = classic_leader(sim)
    newer = Member(sim, "a")
    sim.commit_offset(classic)
    told = sim.call("heartbeat", classic)
    require(told.code is Code.REBALANCE_IN_PROGRESS, "a classic member is told to join", told)
    classic = sim.joined(sim.begin(ConsumerJoinRequest(classic, {PLACE}, LONG_SESSION_S)))
    assert read_assignment(sim.call("sync", classic, {}).result).partitions == [PLACE]

    newer.leave()
    sim.kill_coordinator()
    assert sim.call("describe").result.type == "classic"
    sim.commit_offset(classic)
    join = sim.begin(ConsumerJoinRequest(classic))
    assert sim.joined(join).generation > classic.generation
    assert join.result.leader == classic.member_id


def test_a_conversion_during_a_cooperative_rebalance_keeps_what_is_still_owned(seed):
    sim = GroupStage(seed)
    classic = sim.joined(sim.begin(ConsumerJoinRequest(classic_leader(sim), {PLACE})))
    sim.group.consumers.on_reading(classic, {PLACE})
    newer = Member(sim, "a")
    newer.beat()
    assert newer.reading == set()


def test_the_protocol_waits_until_every_node_can_read_its_records(seed):
    protocols = {5: 2}
    with releases(protocols):
        sim = GroupStage(seed)
        classic = classic_leader(sim)
        refusal = Member(sim, "early").answer.refusal
        require(refusal and "finish the upgrade" in refusal.reason, "an older node can load")
        sim.commit_offset(classic)
        upgrade(sim, sim.nodes[4], protocols)
        assert not Member(sim, "late").answer.refusal


def test_a_dead_node_of_this_release_does_not_hold_up_the_first_group(seed):
    """A coordinator that starts after that node died never hears which release it runs."""
    sim = GroupStage(seed)
    dead = sim.replicas()[-1]
    dead.crash()
    for node in sim.replicas()[:-1]:
        sim.stop(node)
        sim.start(node)
        sim.run(3)
    refusal = Member(sim, "first").answer.refusal
    require(not refusal, "the cluster remembers that every node was upgraded", refusal)
