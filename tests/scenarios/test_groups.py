"""The coordinator runtime, and the rules of consumer groups that must outlive a coordinator."""

import weakref
from collections import Counter
from unittest.mock import patch

import pytest

from tests.scenarios.group_stage import OUTSIDER, PLACE, GroupStage
from tests.scenarios.stage import one_batch_per_reply
from tests.scenarios.test_upgrades import releases, upgrade
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tests.simulation.group_clients import Member, is_stable
from tests.simulation.group_history import GROUP
from tests.simulation.group_requests import (
    SESSION_S,
    CommitRequest,
    FetchRequest,
    GroupRequest,
    JoinRequest,
    SyncRequest,
)
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.stored import GroupMetadataKey, OffsetKey, ProbeKey, encode
from tinylog_raft.coordinators.runtime import PATIENCE_S
from tinylog_raft.core.api.internal_log import InternalLog
from tinylog_raft.core.versions import PROTOCOL
from tinylog_raft.metadata import commands
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import AbandonedError, Caller, Commit
from tinylog_raft.records.batch import read_header

impatient_writes = patch("tinylog_raft.core.api.internal_log.COMMIT_WAIT_S", 0.2)


def unsettled_successor(seed):
    """B leads, but cannot commit until C is fed. It has not heard that A's last write committed."""
    sim = GroupStage(seed)
    _, b, c = sim.replicas()
    member = sim.first_member()
    offset = sim.commit_offset(member)
    sim.starve(c)
    assert sim.kill_coordinator() is b
    return sim, c, member, offset


def commit_for(group):
    """A commit for another group than the one that the checker follows."""
    return GroupRequest("commit_offsets", group, OUTSIDER, {PLACE: Commit(1)})


# Loading.


def test_a_new_coordinator_loads_only_once_its_whole_log_is_committed(seed):
    sim, c, _, offset = unsettled_successor(seed)
    fetch = sim.begin(FetchRequest())
    sim.run(0.1)
    sim.feed(c)
    require(not sim.finish(fetch).refusal, "a request waits for a load", fetch)
    assert fetch.result == {PLACE: offset}


@impatient_writes
def test_a_reload_waits_for_the_write_that_timed_out(seed):
    """That write is committed in the end, so a state without it would differ from the log."""
    sim = GroupStage(seed)
    _, *followers = sim.replicas()
    sim.commit_offset()
    sim.starve(*followers)
    late = sim.ask(CommitRequest(OUTSIDER))
    assert isinstance(late.refusal, AbandonedError)
    sim.run(0.6)
    sim.feed(*followers)
    require(sim.fetch_offset() == late.offset, "the state is what the log holds")


def test_loading_takes_short_steps(seed):
    sim = GroupStage(seed)
    for number in range(40):
        sim.succeed(commit_for(f"other {number}"))
    reads, replays = Counter(), Counter()

    def counted(function, counts):
        def count(*args):
            counts[sim.clock.steps] += 1
            return function(*args)

        return count

    with (
        patch("tinylog_raft.coordinators.loader.STEP_BYTES", 200),
        patch.object(InternalLog, "read", counted(InternalLog.read, reads)),
        patch.object(Coordinator, "replay", counted(Coordinator.replay, replays)),
    ):
        sim.kill_coordinator()
        sim.fetch_offset()
    assert replays.total() == 40
    require(max(reads.values()) == 1, "a step reads little", reads)
    require(max(replays.values()) < 15, "a step replays little", replays)


def test_requests_that_wait_for_a_load_run_in_order(seed):
    sim, c, member, _ = unsettled_successor(seed)
    commits = [sim.begin(CommitRequest(member)) for _ in range(3)]
    sim.feed(c)
    assert [sim.finish(commit).code for commit in commits] == [Code.NONE] * 3
    assert sim.fetch_offset() == commits[-1].offset


def test_requests_that_waited_do_not_all_run_in_one_step(seed):
    """Each listing reads every group, so together they would hold up the node's heartbeats."""
    sim, c, _, _ = unsettled_successor(seed)
    node, listed, steps, listings = sim.leader(), [], Counter(), Coordinator.listings

    def count(coordinator):
        steps[sim.clock.steps] += 1
        return listings(coordinator)

    with patch.object(Coordinator, "listings", count):
        for _ in range(20):
            node.step(node.core.groups.list_here, listed.append)
        sim.run(0.01)
        sim.feed(c)
        sim.run_until(lambda: len(listed) == 20, "the listings")
    assert steps.total() == 20
    require(max(steps.values()) == 1, "a step runs few of the requests that waited", steps)


def test_a_sync_that_waits_does_not_keep_what_its_client_sent(seed):
    """Only the leader's assignments count, and the client may leave long before the answer."""

    class Assignments(dict):
        pass

    sim = GroupStage(seed)
    node = sim.leader()
    joins = [sim.begin(JoinRequest(OUTSIDER)) for _ in range(2)]
    first = sim.finish(joins[0]).result
    if not joins[1].is_answered:
        joins[0] = sim.begin(JoinRequest(Caller(first.member_id)))
    joined = [sim.finish(join).result for join in joins]
    follower = next(each for each in joined if each.member_id != each.leader)
    sent, answers = Assignments(any=bytes(100)), []
    kept = weakref.ref(sent)
    caller = Caller(follower.member_id, None, follower.generation)
    node.step(node.core.groups.sync, GROUP, caller, sent, answers.append)
    del sent
    assert (answers, kept()) == ([], None)


def test_a_request_does_not_wait_long_for_a_load(seed):
    sim, _, member, _ = unsettled_successor(seed)
    fetch, sync = sim.begin(FetchRequest()), sim.begin(SyncRequest(sim, member))
    heartbeat = sim.begin(GroupRequest("heartbeat", GROUP, member))
    sim.run(PATIENCE_S + 0.2)
    require(fetch.code is Code.COORDINATOR_LOAD_IN_PROGRESS, "the wait for a load is short", fetch)
    is_expected = sync.code is heartbeat.code is Code.COORDINATOR_NOT_AVAILABLE
    require(is_expected, "a member gets a code that it expects", sync, heartbeat)


def test_an_unreadable_record_leaves_the_groups_unavailable(seed):
    """To go on without it would be to forget an offset."""
    sim = GroupStage(seed)
    node, key = sim.leader(), encode(OffsetKey("other", *PLACE))
    batch = memoryview(bytearray(make_batch([(key, encode([2, "a newer version"]))]).data))
    write = node.core.partitions.write
    node.step(write, sim.leadership(node), batch, read_header(batch), True, 3.0, lambda _: None)
    sim.commit_offset()
    sim.kill_coordinator()
    fetch = sim.ask(FetchRequest())
    require(fetch.code is Code.COORDINATOR_LOAD_IN_PROGRESS, "no record is skipped", fetch)


# Writing.


def test_requests_that_arrive_together_share_a_write(seed):
    sim = GroupStage(seed)
    start = sim.history().end.offset
    for commit in [sim.begin(commit_for(str(number))) for number in range(5)]:
        sim.finish(commit)
    require(sim.batches_since(start) == 1, "requests share a write")


def test_one_write_is_in_flight_and_the_next_has_all_that_came_meanwhile(seed):
    sim = GroupStage(seed)
    start, (_, *followers) = sim.history().end.offset, sim.replicas()
    sim.starve(*followers)
    commits = []
    for number in range(5):
        commits.append(sim.begin(commit_for(str(number))))
        sim.run(0.02)
    require(sim.batches_since(start) == 1, "one write is in flight")
    sim.feed(*followers)
    assert not any(sim.finish(commit).result.refusal for commit in commits)
    assert sim.batches_since(start) == 2


def test_no_answer_shows_what_is_not_committed(seed):
    sim = GroupStage(seed)
    _, *followers = sim.replicas()
    sim.starve(*followers)
    commit = sim.begin(CommitRequest(OUTSIDER))
    sim.run(0.02)
    describe = sim.begin(GroupRequest("describe", GROUP))
    sim.run(0.3)
    require(not describe.is_answered, "an answer waits for the write in flight", describe)
    sim.feed(*followers)
    assert (sim.finish(commit).code, sim.finish(describe).result.state) == (Code.NONE, "Empty")


def test_heartbeats_and_refusals_do_not_wait_for_a_write(seed):
    sim = GroupStage(seed)
    member = sim.first_member()
    sim.starve(*sim.replicas()[1:])
    sim.begin(CommitRequest(member))
    heartbeat = sim.begin(GroupRequest("heartbeat", GROUP, member))
    refused = sim.begin(CommitRequest(Caller("nobody", None, 1)))
    sim.run(0.02)
    codes = heartbeat.code, refused.code
    require(codes == (Code.NONE, Code.UNKNOWN_MEMBER_ID), "a heartbeat does not wait", codes)


@one_batch_per_reply
@patch("tinylog_raft.coordinators.writer.BATCH_BYTES", 1)
def test_a_write_of_several_batches_is_answered_after_the_last(seed):
    sim = GroupStage(seed)
    start = sim.history().end.offset
    for number in range(5):
        sim.begin(commit_for(str(number)))
    sim.commit_offset()
    assert sim.batches_since(start) == 6


@pytest.mark.parametrize("method", ["fetch_offsets", "fetch_progress"])
def test_a_replaced_coordinator_gives_out_no_offsets(seed, method):
    sim = GroupStage(seed, replica_lag=200)
    a, b, _ = sim.replicas()
    sim.commit_offset()
    sim.isolate(a)
    a.pause()
    sim.wait_for_leader(b)
    sim.commit_offset()
    a.resume()
    assert sim.leadership(a)
    stale = sim.call(method, node=a)
    require(stale.refusal, "a replaced coordinator gives no old offsets", stale)


# Failures.


@impatient_writes
def test_a_write_in_doubt_is_not_acknowledged(seed):
    sim = GroupStage(seed)
    sim.starve(*sim.replicas()[1:])
    assert isinstance(sim.ask(CommitRequest(OUTSIDER)).refusal, AbandonedError)


def test_the_state_is_discarded_after_a_write_is_refused(seed):
    sim = GroupStage(seed)
    kept = sim.commit_offset()
    sim.leader().disk.is_full = True
    commit = GroupRequest("commit_offsets", GROUP, OUTSIDER, {PLACE: Commit(99, -1, "m" * 2000)})
    sim.begin(commit)
    sim.run(0.02)
    sim.leader().disk.is_full = False
    is_abandoned = commit.is_answered and isinstance(commit.result.refusal, AbandonedError)
    require(is_abandoned, "a refused write ends the state", commit)
    assert sim.fetch_offset() == kept


def test_a_bug_in_the_state_machine_reloads_it(seed):
    sim = GroupStage(seed)
    kept, commit = sim.commit_offset(), Coordinator.commit

    def fail_half_way(*args):
        commit(*args)
        raise KeyError

    with patch.object(Coordinator, "commit", fail_half_way):
        try:
            assert sim.ask(CommitRequest(OUTSIDER)).code is Code.NOT_COORDINATOR
        except KeyError:
            require(False, "a bug does not stop the node")
    require(sim.fetch_offset() == kept, "a half-made change is discarded")


def test_a_waiting_join_is_told_when_the_coordinator_changes(seed):
    sim = GroupStage(seed)
    sim.first_member()
    join = sim.begin_join()
    sim.fence()
    sim.run(0.3)
    require(join.code is Code.NOT_COORDINATOR, "a waiting member is sent away", join)


def test_members_that_cache_the_coordinator_follow_it(seed):
    """The old coordinator stays up, so only its error can send them to the new one."""
    sim = GroupStage(seed)
    members = [Member(sim), Member(sim)]
    for member in members:
        member.is_erratic = False
    sim.run_until(lambda: is_stable(sim, members), "a stable group")
    generation = sim.group.stored.generation
    successor = sim.replicas()[1]
    sim.fail_over(to=successor)
    sim.run_until(
        lambda: all(member.connection.node is successor for member in members),
        "members find the new coordinator",
        within=2,
    )
    before = [member.successes for member in members]
    sim.run_until(
        lambda: all(m.successes > count + 1 for m, count in zip(members, before, strict=True)),
        "commits resume",
    )
    assert sim.group.stored.generation == generation


# Finding and listing.


def test_a_lookup_waits_briefly_for_a_failover(seed):
    sim = GroupStage(seed)
    a, b, _ = sim.replicas()
    asked = sim.bystanders[-1]
    metadata = sim.hide_metadata_from(asked)
    a.crash()
    sim.run(0.01)
    stuck = sim.begin(GroupRequest("find_coordinator", GROUP), asked)
    listing = sim.begin(GroupRequest("list_here"), asked)
    sim.run(PATIENCE_S + 0.1)
    require(stuck.code is Code.COORDINATOR_NOT_AVAILABLE, "no dead coordinator is named", stuck)
    is_refused = listing.code is Code.COORDINATOR_LOAD_IN_PROGRESS
    require(is_refused, "an incomplete list is refused", listing)
    lookup = sim.begin(GroupRequest("find_coordinator", GROUP), asked)
    metadata.release()
    require(not sim.finish(lookup).refusal, "a lookup waits for the election", lookup)
    assert lookup.result.id == b.id


@pytest.mark.parametrize("when", ["serving", "loading"])
def test_a_recreated_topic_has_no_offsets(seed, when):
    sim = GroupStage(seed)
    _, _, c = sim.replicas()
    sim.commit_offset()
    if when == "loading":
        sim.starve(c)
        sim.kill_coordinator()
    sim.partition_ids = sim.partition_ids[:1]
    sim.command(commands.DeleteTopic(TOPIC, bytes(16)))
    sim.command(commands.CreateTopic(TOPIC, bytes(16), Settings()))
    sim.run_until(lambda: sim.leader().core.state.topics == sim.checker.state.topics)
    sim.feed(c)
    require(sim.fetch_offset() is None, "a deleted topic's offsets are gone")


# Upgrades.


def test_a_new_kind_of_record_is_refused_until_every_node_is_upgraded(seed):
    protocols = {5: PROTOCOL}
    with releases(protocols, PROTOCOL + 1), patch.object(OffsetKey, "since", PROTOCOL + 1):
        sim = GroupStage(seed)
        member = sim.first_member()  # Older kinds stay in use.
        for is_down in (False, True):
            if is_down:
                sim.nodes[4].crash()
                sim.run(3)
            commit = sim.begin(CommitRequest(member))
            sim.run(0.001)
            is_refused = commit.refusal and "finish the upgrade" in commit.refusal.reason
            require(is_refused, "a request that has to wait is refused at once", commit)
            assert sim.fetch_offset() is None
        upgrade(sim, sim.nodes[4], protocols)
        assert sim.commit_offset(member) == sim.fetch_offset()


@pytest.mark.parametrize(
    ("kind", "method", "args"),
    [
        (ProbeKey, "fetch_offsets", ()),
        (ProbeKey, "fetch_progress", ()),
        (GroupMetadataKey, "leave", ([],)),
        (GroupMetadataKey, "sync", (OUTSIDER, {})),
        (GroupMetadataKey, "delete", ()),
        (OffsetKey, "delete", ()),
        (OffsetKey, "delete_offsets", ([PLACE],)),
    ],
)
def test_each_request_states_the_kinds_that_it_writes(seed, kind, method, args):
    with patch.object(kind, "since", PROTOCOL + 1):
        assert "finish the upgrade" in GroupStage(seed).call(method, *args).refusal.reason


def test_a_kind_that_a_request_did_not_state_is_still_not_written(seed):
    def describe_and_probe(coordinator, name):
        return coordinator.offsets(name)

    with (
        patch.object(ProbeKey, "since", PROTOCOL + 1),
        patch.object(Coordinator, "describe", describe_and_probe),
    ):
        sim = GroupStage(seed)
        sim.call("describe")
        require(sim.batches_since(0) == 0, "an older node can read every record")


def test_a_kind_that_is_stored_stays_in_use_while_a_node_is_down(seed):
    """The restarted coordinator has never heard which release the dead node runs."""
    with releases({}, PROTOCOL + 1), patch.object(OffsetKey, "since", PROTOCOL + 1):
        sim = GroupStage(seed)
        sim.commit_offset()
        a = sim.leader()
        sim.bystanders[-1].crash()
        sim.kill_coordinator()
        sim.start(a)
        sim.wait_for_leader(a)
        commit = sim.ask(CommitRequest(OUTSIDER))
        require(not commit.refusal, "one dead node stops no commit", commit)


# Generations and fencing.


def test_a_generation_outlives_its_coordinator(seed):
    sim = GroupStage(seed)
    first = sim.joined(sim.begin_join())
    sim.kill_coordinator()
    assert sim.joined(sim.begin_join(first)).generation == first.generation + 1


def test_an_assignment_outlives_its_coordinator(seed):
    sim = GroupStage(seed)
    leader, other, members = sim.two_members()
    before = sim.begin(SyncRequest(sim, other))
    sim.run(0.05)
    sim.succeed(SyncRequest(sim, leader, members))
    sim.finish(before)
    sim.kill_coordinator()
    assert sim.succeed(SyncRequest(sim, other)).result == before.result


def test_a_generation_is_assigned_once_and_by_its_leader(seed):
    sim = GroupStage(seed)
    leader, other, members = sim.two_members()
    early = sim.begin(SyncRequest(sim, other, members))
    sim.run(0.1)
    require(not early.is_answered, "only the leader assigns", early)
    for _ in range(2):
        sim.succeed(SyncRequest(sim, leader, members))


def test_an_unassigned_generation_is_not_taken_for_stable_after_a_failover(seed):
    sim = GroupStage(seed)
    _, other, _ = sim.two_members()
    sim.kill_coordinator()
    sync = sim.ask(SyncRequest(sim, other))
    require(sync.code is Code.REBALANCE_IN_PROGRESS, "no member gets an empty assignment", sync)


def test_only_an_assigned_member_of_the_generation_commits(seed):
    sim = GroupStage(seed)
    leader, _, members = sim.two_members()
    early = sim.ask(CommitRequest(leader))
    require(early.code is Code.REBALANCE_IN_PROGRESS, "nobody commits before assignment", early)
    sim.succeed(SyncRequest(sim, leader, members))
    stale = sim.ask(CommitRequest(leader._replace(generation=leader.generation - 1)))
    assert stale.code is Code.ILLEGAL_GENERATION
    outsider = sim.ask(CommitRequest(OUTSIDER))
    require(outsider.code is Code.UNKNOWN_MEMBER_ID, "no outsider commits for members", outsider)
    sim.commit_offset(leader)


def test_a_member_of_a_deleted_group_cannot_commit(seed):
    sim = GroupStage(seed)
    member = sim.first_member()
    in_use = sim.call("delete")
    require(in_use.code is Code.NON_EMPTY_GROUP, "a group with members is not deleted", in_use)
    sim.call("leave", [member])
    assert sim.call("delete").code is Code.NONE
    assert sim.ask(CommitRequest(member)).code is Code.ILLEGAL_GENERATION


def test_a_member_that_left_stays_fenced_after_a_failover(seed):
    sim = GroupStage(seed)
    leader, other, members = sim.two_members()
    sim.succeed(SyncRequest(sim, leader, members))
    sim.call("leave", [other])
    before = sim.ask(CommitRequest(other))
    sim.kill_coordinator()
    after = sim.ask(CommitRequest(other))
    is_fenced = before.code is after.code is Code.UNKNOWN_MEMBER_ID
    require(is_fenced, "a member that left is fenced", before, after)


def test_a_replaced_static_member_stays_fenced_after_a_failover(seed):
    sim = GroupStage(seed)
    old = sim.first_member("static")
    new = sim.joined(sim.begin_join(Caller("", "static")), "static")
    assert new.generation == old.generation
    before = sim.ask(CommitRequest(old))
    sim.kill_coordinator()
    after = sim.ask(CommitRequest(old))
    is_fenced = before.code is after.code is Code.FENCED_INSTANCE_ID
    require(is_fenced, "a replaced member is fenced", before, after)
    sim.commit_offset(new)


def test_a_member_has_a_whole_session_to_find_the_new_coordinator(seed):
    sim = GroupStage(seed)
    sim.run(SESSION_S)
    member = sim.first_member(session_s=SESSION_S)
    sim.run(SESSION_S * 0.7)
    sim.kill_coordinator()
    sim.run(SESSION_S * 0.7)
    require(not sim.call("heartbeat", member).refusal, "a failover drops no member")
    sim.run(SESSION_S + 0.3)
    silent = sim.call("heartbeat", member)
    require(silent.code is Code.UNKNOWN_MEMBER_ID, "a silent member is dropped", silent)
