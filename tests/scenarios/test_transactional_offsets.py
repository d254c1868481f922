"""A group's offsets that are sent to a transaction."""

from unittest.mock import patch

import pytest

from tests.scenarios.group_stage import PLACE
from tests.scenarios.test_consumer_groups import Member
from tests.scenarios.transaction_stage import (
    GROUPS,
    SERVED,
    TRANSACTIONS,
    TransactionStage,
    in_both_protocols,
)
from tests.simulation.cluster import TOPIC
from tests.simulation.group_history import GROUP
from tests.simulation.group_requests import GroupRequest
from tests.simulation.history import require
from tinylog_raft.coordinators.groups import pending_offsets
from tinylog_raft.core.api.coordinator_calls import ASK_EVERY_S
from tinylog_raft.core.messages import Resolve
from tinylog_raft.metadata import commands
from tinylog_raft.protocol.codes import Code

PENDING = "an offset is pending until its marker"
ENDED = "a marker ends its pending offsets"
UNCONFIRMED = "an offset is taken only into a confirmed transaction"
LATER_WINS = "the later commit wins"


def require_offset(sim, expected, rule):
    require((found := sim.stable_offset()) == expected, rule, found)


@pytest.mark.parametrize("dying", [GROUPS, TRANSACTIONS], ids=["group", "transaction"])
@pytest.mark.parametrize("is_commit", [True, False])
def test_an_offset_is_pending_until_its_marker_through_a_failover(seed, dying, is_commit):
    sim = TransactionStage(seed)
    before, producer = sim.commit_offset(), sim.producer(is_v2=is_commit)
    sent = producer.send_offset()
    sim.kill_leader(dying)
    require_offset(sim, "unstable", PENDING)
    require(sim.fetch_offset() == before, PENDING)
    producer.end(is_commit)
    require_offset(sim, sent if is_commit else before, ENDED)
    sim.start(*(node for node in sim.nodes if not node.core))
    sim.wait_until_quiet()
    sim.kill_leader(GROUPS)
    require_offset(sim, sent if is_commit else before, ENDED)


def test_an_offset_needs_a_transaction_that_includes_its_group(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"value")
    require(sim.finish(producer.sending_offset()).code is Code.INVALID_TXN_STATE, UNCONFIRMED)


@in_both_protocols
@pytest.mark.parametrize("reloads", [False, True])
def test_a_marker_between_the_confirmation_and_the_offset_voids_it(seed, is_v2, reloads):
    """A coordinator that has loaded its state again no longer knows of that marker."""
    sim = TransactionStage(seed)
    node, producer = sim.leader(GROUPS), sim.producer(is_v2=is_v2)
    producer.add_group()
    barrier = sim.hold_answers(node)
    request = producer.sending_offset()
    sim.caught(barrier)
    producer.abort()
    if reloads:
        node.step(node.core.groups.topic.runtime_for(GROUP)._pause)
        sim.run(0.5)
    sim.deliver(barrier)
    require(request.refusal, UNCONFIRMED, request)
    require_offset(sim, None, ENDED)


def test_a_replaced_transaction_coordinator_confirms_no_offset(seed):
    """The group's coordinator has loaded its state since the marker, and asks the old one."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.add_group()
    node, old = sim.leader(GROUPS), sim.replace_unawares(TRANSACTIONS)
    producer.abort()
    node.step(node.core.groups.topic.runtime_for(GROUP)._pause)
    with patch.object(node.core.transactions.calls, "_leader_of", lambda _: old.id):
        require(sim.finish(producer.sending_offset()).refusal, UNCONFIRMED)


def test_a_replaced_group_coordinator_takes_no_marker(seed):
    """It lacks the offsets, and the transaction's coordinator has not heard of its successor."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    old = sim.replace_unawares(GROUPS)
    sent = producer.send_offset()
    calls = sim.leader(TRANSACTIONS).core.transactions.calls
    with patch.object(calls, "_leader_of", lambda _: old.id):
        producer.commit()
    require(sim.state() == "PrepareCommit", "a transaction is complete when its markers commit")
    sim.wait_for_state("CompleteCommit")
    require_offset(sim, sent, ENDED)


@in_both_protocols
def test_a_late_marker_leaves_the_next_transactions_offsets_pending(seed, is_v2):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2)
    first = producer.send_offset()
    late = sim.hold_markers()
    request = sim.begin(producer.ending(True))
    sim.caught(late)
    producer.adopt(sim.finish(request).result)
    sim.wait_for_state("CompleteCommit")
    producer.send_offset()
    sim.deliver(late)
    require_offset(sim, "unstable", PENDING)
    producer.abort()
    require_offset(sim, first, ENDED)


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_delayed_offset_does_not_land_in_the_next_transaction(seed, fails_over):
    """Its retry was aborted, so committing it would skip records that nobody has handled."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    old_connection = producer.sender
    producer.sender = producer.sender._replace(connection=1)
    producer.send_offset()
    producer.abort()
    producer.add_group()
    if fails_over:
        sim.kill_leader(GROUPS)
    producer.sender, new_connection = old_connection, producer.sender
    require(sim.finish(producer.sending_offset()).refusal, "a delayed request is refused")
    producer.sender = new_connection
    sent = producer.send_offset()
    producer.commit()
    require_offset(sim, sent, ENDED)


def with_a_lost_marker(seed, is_commit):
    """The transaction is complete, as if the group's partition had lost what the marker wrote."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    sent = producer.send_offset()
    with patch.object(pending_offsets.PendingOffsets, "end"):
        producer.end(is_commit)
    assert sim.stable_offset() == "unstable"
    return sim, producer, sent


@pytest.mark.parametrize("is_commit", [True, False])
def test_offsets_whose_marker_is_lost_end_as_the_coordinator_tells(seed, is_commit):
    sim, _, sent = with_a_lost_marker(seed, is_commit)
    sim.run(ASK_EVERY_S + 3)
    require_offset(sim, sent if is_commit else None, "no offset stays pending for ever")
    assert sim.losses() == 0


def test_offsets_whose_outcome_is_forgotten_are_aborted_and_reported(seed):
    sim, producer, _ = with_a_lost_marker(seed, is_commit=False)
    producer.commit(b"elsewhere")
    sim.run(ASK_EVERY_S + 3)
    require_offset(sim, None, "no offset stays pending for ever")
    require(sim.losses() == 1, "a possible loss is reported")


def test_the_next_transaction_neither_joins_nor_commits_offsets_whose_marker_is_lost(seed):
    sim, producer, _ = with_a_lost_marker(seed, is_commit=False)
    producer.add_group()
    refusal = sim.finish(producer.sending_offset()).refusal
    require(refusal, "a producer has offsets in one transaction at a time")
    producer.commit()
    require_offset(sim, None, ENDED)


def test_a_late_answer_about_offsets_that_have_ended_reports_no_loss(seed):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=True)
    sent = producer.send_offset()
    question = sim.caught(sim.hold_calls(Resolve))
    producer.commit()
    producer.abort()
    sim.deliver(question)
    require(sim.losses() == 0, "no loss is reported without a cause")
    require_offset(sim, sent, ENDED)


def test_a_member_of_an_older_generation_cannot_send_offsets(seed):
    sim = TransactionStage(seed)
    leader, _, _ = sim.two_members()
    producer = sim.producer(is_v2=True)
    request = sim.finish(producer.sending_offset(leader._replace(generation=leader.generation - 1)))
    require(request.code is Code.ILLEGAL_GENERATION, "a fenced member sends no offset", request)
    require(not sim.finish(producer.sending_offset(leader)).refusal, SERVED)
    require(not sim.finish(producer.sending_offset()).refusal, SERVED)  # It names no member.


def test_a_member_that_has_given_up_a_partition_cannot_send_its_offset(seed):
    sim = TransactionStage(seed)
    old, new = Member(sim, "old"), Member(sim, "new")
    stale = old.caller
    old.beat(topics=())
    old.give_up()
    new.beat()
    assert old.caller.generation > stale.generation
    producer = sim.producer(is_v2=True)
    request = sim.finish(producer.sending_offset(stale))
    require(request.code is Code.STALE_MEMBER_EPOCH, "a fenced member sends no offset", request)
    sent = producer.send_offset(new.caller)
    producer.commit()
    require_offset(sim, sent, ENDED)


@pytest.mark.parametrize("is_plain_later", [True, False])
def test_of_a_plain_and_a_transactional_commit_the_later_wins(seed, is_plain_later):
    sim = TransactionStage(seed)
    producer = sim.producer()
    for commit in (sim.commit_offset, producer.send_offset)[:: -1 if is_plain_later else 1]:
        later = commit()
    sim.kill_leader(GROUPS)
    producer.commit()
    require_offset(sim, later, LATER_WINS)


def test_of_two_transactions_the_one_that_sent_its_offset_later_wins(seed):
    sim = TransactionStage(seed)
    first, second = sim.producer("first"), sim.producer("second")
    first.send_offset()
    later = second.send_offset()
    sim.kill_leader(GROUPS)
    second.commit()
    first.commit()
    require_offset(sim, later, LATER_WINS)


@pytest.mark.parametrize("deleted", ["topic", "group", "offset"])
def test_a_commit_does_not_bring_back_an_offset_that_was_deleted(seed, deleted):
    sim = TransactionStage(seed)
    producer = sim.producer()
    sim.commit_offset()
    producer.send_offset()
    if deleted == "topic":
        sim.command(commands.DeleteKeepingEpoch(TOPIC, bytes(16)))
        sim.run(0.1)
    elif deleted == "group":
        sim.succeed(GroupRequest("delete", GROUP))
    else:
        sim.succeed(GroupRequest("delete_offsets", GROUP, [PLACE]))
    producer.commit()
    require_offset(sim, None, "a deleted offset stays deleted")


@patch.object(pending_offsets, "PENDING_MAX", 1)
def test_a_coordinator_holds_a_limited_number_of_pending_offsets(seed):
    sim = TransactionStage(seed)
    first, second = sim.producer("first"), sim.producer("second", is_v2=True)
    first.send_offset()
    require(sim.finish(second.sending_offset()).code is Code.POLICY_VIOLATION, "a limit holds")
    first.abort()
    second.send_offset()
