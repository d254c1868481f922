"""The transaction coordinator: its decisions, its epochs and its timeouts, through failovers."""

from unittest.mock import patch

import pytest

from tests.scenarios.stage import in_both_modes
from tests.scenarios.test_upgrades import releases, upgrade
from tests.scenarios.transaction_stage import (
    GROUPS,
    TRANSACTIONS,
    TransactionStage,
    in_both_protocols,
)
from tests.simulation.cluster import TOPIC, Simulation, make_batch
from tests.simulation.group_requests import TransactionRequest
from tests.simulation.history import require
from tinylog_raft.coordinators.transactions import coordinator
from tinylog_raft.core.api import marker_sender
from tinylog_raft.core.calls import CALL_WAIT_S
from tinylog_raft.errors import StaleProducerError
from tinylog_raft.metadata import commands
from tinylog_raft.protocol import transactions
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import TopicPartition

DAY_S = 86_400
NO_EARLY_MARKER = "no marker comes before its decision is committed"
FENCED = "an older epoch is fenced"
DELAYED = "a delayed request is refused"
RETRIED = "a repeated request gets the first one's answer"


def require_code(sim, request, code, rule, node=None):
    require(sim.ask(request, node).code is code, rule, request)


# Decisions.


@in_both_modes
@in_both_protocols
def test_a_transaction_ends_alike_in_all_its_partitions(seed, commit, is_v2):
    sim = TransactionStage(seed, commit=commit, partitions=2)
    producer = sim.producer(is_v2=is_v2)
    for value, is_commit in (b"first", True), (b"aborted", False), (b"last", True):
        for index in 0, 1:
            producer.write(value, index=index)
        offset = producer.send_offset()
        producer.end(is_commit)
    for index in 0, 1:  # The answer has waited for the markers.
        sim.shows(b"first", b"last", index=index)
    assert (sim.stable_offset(), sim.state(), sim.losses()) == (offset, "CompleteCommit", 0)
    sim.settle()


def test_the_topic_that_a_cluster_creates_keeps_a_decision_through_a_power_cut(seed):
    sim = Simulation(seed, nodes=3)

    def ask(method, *args, node=None):
        request = TransactionRequest(method, *args).send(sim, node or coordinator_of_id())
        sim.run_until(lambda: request.is_answered, "an answer")
        return request.result

    def coordinator_of_id():
        while not (found := ask("find_coordinator", "id", node=sim.nodes[0])):
            require(sim.clock.now < 30, "a coordinator is found")
        return sim.nodes[found.id - 1]

    coordinator_of_id()
    sim.run_until(sim.is_healthy)
    assert sim.checker.state.topic(transactions.TOPIC).settings.compacts
    sender = transactions.Sender("id", ask("init", "id", 60_000, None))
    ask("add_partitions", sender, [TopicPartition(TOPIC, 0)])
    batch = make_batch([b"value"], sender.producer.id, 0, is_transactional=True)
    write = sim.send(sim.leader(), batch, sender=sender)
    sim.run_until(lambda: write.is_answered, "an answer")
    require(write.offset == 0, "a leader finds a producer's coordinator", write)
    assert ask("end", sender, True)
    for node in sim.nodes:
        node.lose_power(survival=0)
    sim.settle()
    assert ask("describe", "id").state.endswith("Commit")


@pytest.mark.parametrize("decider", ["producer", "timeout"])
def test_no_marker_is_written_before_its_decision_is_committed(seed, decider):
    """The next coordinator never hears of this abort, and commits."""
    sim = TransactionStage(seed)
    old, *followers = sim.replicas(TRANSACTIONS)
    producer = sim.producer(timeout_s=2)
    producer.write(b"value")
    sim.cut_records(old)
    for node in followers:
        node.date_error_s = -DAY_S  # So the timeout begins again.
    if decider == "producer":
        sim.begin(producer.ending(False))
    sim.wait_for_state("PrepareAbort")
    sim.run(0.3)
    require(not sim.markers_written(), NO_EARLY_MARKER)
    assert sim.kill_leader(TRANSACTIONS) in followers
    producer.commit()
    sim.comes_to_show(b"value")


@in_both_protocols
@pytest.mark.parametrize("phase", ["open", "decided", "one marker", "every marker"])
def test_the_next_coordinator_goes_on_from_each_phase(seed, is_v2, phase):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2)
    producer.write(b"first")
    offset = producer.send_offset()
    unreached = {"decided": [0, GROUPS], "one marker": [0]}.get(phase)
    barrier = unreached and sim.hold_markers(*map(sim.leader, unreached))
    if phase != "open":
        sim.succeed(producer.ending(True))  # The producer does not get this answer.
    sim.leader(TRANSACTIONS).crash()
    if barrier:
        barrier.lift()
    sim.kill_leader(TRANSACTIONS)
    if phase != "open":
        sim.run(1)  # No partition has asked by then.
        is_finished = sim.state() == "CompleteCommit"
        require(is_finished, "a new coordinator finishes each decided transaction")
    retry = sim.ask(producer.ending(True))
    require(not retry.refusal, RETRIED, retry)
    producer.adopt(retry.result)
    producer.abort(b"second")
    sim.comes_to_show(b"first")
    assert (sim.stable_offset(), sim.markers_written(), sim.losses()) == (offset, 2, 0)


@in_both_protocols
@pytest.mark.parametrize("is_commit", [True, False])
def test_a_decision_never_changes(seed, is_v2, is_commit):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2, timeout_s=0.5)
    producer.write(b"value")
    barrier = sim.hold_markers()
    sim.succeed(producer.ending(is_commit))  # This waits past the timeout.
    rule = "a decision never changes"
    require_code(sim, producer.ending(not is_commit), Code.INVALID_TXN_STATE, rule)
    assert sim.ask(producer.initing()).code is Code.CONCURRENT_TRANSACTIONS
    barrier.lift()
    sim.comes_to_show(*[b"value"] * is_commit)


@in_both_protocols
def test_a_transaction_begins_only_when_the_last_has_every_marker(seed, is_v2):
    """The coordinator keeps one decision for each id, so another would replace it."""
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2)
    producer.write(b"value")
    barrier = sim.hold_markers()
    producer.commit()
    rule = "one transaction of an id is under way at a time"
    for request in producer.adding(), *[producer.ending(False)] * is_v2, producer.initing():
        require_code(sim, request, Code.CONCURRENT_TRANSACTIONS, rule)
    barrier.lift()
    sim.comes_to_show(b"value")


def test_a_lost_marker_is_sent_again(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"value")
    barrier = sim.hold_markers()
    request = sim.begin(producer.ending(True))
    sim.caught(barrier)
    sim.run(marker_sender.MARKERS_WAIT_S + 0.2)
    require(request.result, "a commit is answered while a marker is late")
    sim.run(CALL_WAIT_S)
    sim.shows(b"value")


def test_a_marker_goes_to_a_new_leader_without_waiting_for_the_old(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"value")
    barrier = sim.hold_markers(sim.leader())
    sim.begin(producer.ending(True))
    sim.caught(barrier)
    sim.kill_leader()
    sim.run(0.5)
    sim.shows(b"value")


@patch.object(marker_sender, "_CALLS_MAX", 2)
def test_a_large_transaction_sends_its_markers_a_few_at_a_time(seed):
    sim = TransactionStage(seed, partitions=6)
    producer = sim.producer()
    sim.succeed(producer.adding(*range(6)))
    barrier = sim.hold_markers()
    sim.begin(producer.ending(True))
    sim.run(0.5)
    require(len(barrier.caught) == 2, "few markers are in flight", len(barrier.caught))
    sim.deliver(barrier)
    assert [sim.markers_written(index) for index in range(6)] == [1] * 6


def test_a_transaction_ends_although_its_topic_is_deleted_and_created_again(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"deleted")
    topic = sim.checker.state.topic(TOPIC)
    sim.command(commands.DeleteKeepingEpoch(TOPIC, topic.uuid))
    sim.run(0.1)
    unknown = sim.succeed(producer.adding()).result
    assert list(unknown.values()) == [Code.UNKNOWN_TOPIC_OR_PARTITION]
    sim.command(commands.CreateTopic(TOPIC, b"n" * 16, topic.settings))
    sim.partition_ids = sim.checker.state.topic(TOPIC).partition_ids + sim.partition_ids[1:]
    sim.wait_until_quiet()
    producer.sequences.clear()
    require(producer.refusal_of(b"stray"), "a transaction includes only what was added to it")
    producer.commit()
    sim.wait_for_state("CompleteCommit")
    producer.commit(b"new")
    sim.comes_to_show(b"new")


def test_a_deposed_coordinator_leaves_the_markers_to_its_successor(seed):
    sim = TransactionStage(seed)
    old, producer = sim.leader(TRANSACTIONS), sim.producer()
    producer.write(b"value")
    barrier = sim.hold_markers()
    producer.commit()
    partition = sim.partition(TRANSACTIONS)
    sim.command(commands.Resign(partition.id, partition.epoch))
    sim.wait_for_successor(old, TRANSACTIONS)
    sim.run(CALL_WAIT_S)
    senders = [sender for sender, _, _ in barrier.caught]
    require(senders.count(old) == 1, "only the coordinator sends markers again", senders)
    barrier.lift()
    sim.comes_to_show(b"value")


# A coordinator that was replaced without knowing it.


def test_a_replaced_coordinator_refuses_no_producer_for_good(seed):
    sim = TransactionStage(seed)
    sim.producer()
    old = sim.replace_unawares(TRANSACTIONS)
    request = sim.begin(sim.producer().adding(), old)
    sim.run(1)
    require(request.code is not Code.PRODUCER_FENCED, "only the real coordinator fences")


@pytest.mark.parametrize("method", ["end", "init"])
def test_a_replaced_coordinator_repeats_no_answer(seed, method):
    """The producer's next transaction, or its successor, has begun at the real coordinator."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.commit(b"first")
    request = producer.ending(True)
    if method == "init":
        sim.succeed(producer.initing(producer.sender.producer))
        request = producer.initing(producer.sender.producer)
    sim.run(0.3)  # Its last write is committed.
    old = sim.replace_unawares(TRANSACTIONS)
    (producer if method == "end" else sim.producer()).write(b"second")
    sim.begin(request, old)
    sim.run(1)
    require(not request.result, "only the real coordinator reports a success")


# Epochs.


@in_both_protocols
def test_a_new_instance_aborts_and_fences_the_old_one(seed, is_v2):
    sim = TransactionStage(seed, partitions=2)
    old = sim.producer(is_v2=is_v2)
    old.write(b"aborted")
    old.send_offset()
    new = sim.producer(is_v2=is_v2)
    require(new.sender.producer > old.sender.producer, FENCED)
    require(not sim.history().transactions.open, "a new instance finds no open transaction")
    assert sim.stable_offset() is None
    new.write(b"committed", index=1)
    new.add_group()
    for request in old.adding(), old.ending(True), old.initing(old.sender.producer):
        require_code(sim, request, Code.PRODUCER_FENCED, FENCED)
    require(sim.finish(old.sending_offset()).code is Code.INVALID_PRODUCER_EPOCH, FENCED)
    old.sequences.clear()
    for index in 0, 1:
        require(isinstance(old.refusal_of(b"late", index), StaleProducerError), FENCED, index)
    new.commit()
    sim.comes_to_show()
    sim.comes_to_show(b"committed", index=1)


def test_a_partition_that_has_no_marker_fences_through_the_coordinator(seed):
    sim = TransactionStage(seed)
    old = sim.producer()
    sim.producer().add()
    require(isinstance(old.refusal_of(b"late"), StaleProducerError), FENCED)


def test_a_partition_that_has_the_marker_fences_without_the_coordinator(seed):
    sim = TransactionStage(seed)
    old = sim.producer()
    old.write(b"aborted")
    sim.producer()
    sim.hold_answers(sim.leader())
    require(isinstance(old.refusal_of(b"late"), StaleProducerError), FENCED)


def test_a_producer_that_raises_its_own_epoch_may_ask_again(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    first = sim.succeed(producer.initing(producer.sender.producer)).result
    sim.kill_leader(TRANSACTIONS)
    require(sim.ask(producer.initing(producer.sender.producer)).result == first, RETRIED)
    sim.producer()
    require_code(sim, producer.initing(producer.sender.producer), Code.PRODUCER_FENCED, FENCED)


@pytest.mark.parametrize("way", ["end", "init", "timeout"])
@patch.object(coordinator, "EPOCH_MAX", 1)
def test_an_id_whose_epochs_have_run_out_gets_a_new_producer_id(seed, way):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=True, timeout_s=2)
    producer.commit(b"first")
    old = producer.sender
    producer.write(b"last")
    if way == "end":
        answer = sim.succeed(producer.ending(True)).result
        sim.kill_leader(TRANSACTIONS)
        require(sim.ask(producer.ending(True)).result == answer, RETRIED)
        producer.adopt(answer)
    else:
        if way == "timeout":
            sim.wait_for_state("CompleteAbort")
        producer = sim.producer(is_v2=True)
    new = producer.sender.producer
    require(new.id != old.producer.id and new.epoch == 0, "no epoch is past the last", new)
    producer.commit(b"next")
    require_code(
        sim, TransactionRequest("end", old, False), Code.INVALID_PRODUCER_ID_MAPPING, FENCED
    )
    sim.comes_to_show(b"first", *[b"last"] * (way == "end"), b"next")


def test_with_v2_each_end_raises_the_epoch_and_a_write_adds_its_partition(seed):
    """So a delayed write or end of one transaction cannot land in the next."""
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=True)
    rule = "with v2, nothing lands in the next transaction"
    empty = sim.ask(producer.ending(False))
    require(empty.result, "with v2, a producer may abort what it may not have begun", empty)
    producer.adopt(empty.result)
    producer.write(b"aborted")
    sender, late_batch = producer.sender, producer.next_batch(b"late")
    late_end = producer.ending(False)
    producer.abort()
    producer.write(b"committed")
    require_code(sim, late_end, Code.PRODUCER_FENCED, rule)
    require(sim.answer(sim.send(sim.leader(), late_batch, sender=sender)).error, rule)
    producer.commit()
    sim.comes_to_show(b"committed")


@pytest.mark.parametrize("late", ["commit", "abort", "add"])
def test_a_request_from_an_older_connection_does_not_land_in_the_next_transaction(seed, late):
    sim = TransactionStage(seed, partitions=2)
    producer = sim.producer()
    producer.write(b"first")
    delayed = producer.adding(1) if late == "add" else producer.ending(late == "commit")
    producer.sender = producer.sender._replace(connection=1)
    producer.end(late != "abort")
    producer.write(b"second")
    require(sim.ask(delayed).refusal, DELAYED)
    producer.end(late == "abort")
    sim.comes_to_show(b"second" if late == "abort" else b"first")


def test_a_delayed_end_is_refused_by_a_coordinator_that_has_not_heard_the_producer(seed):
    """The connection that it came on is the only one that this coordinator has seen."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    producer.write(b"first")
    delayed = producer.ending(True)
    producer.sender = producer.sender._replace(connection=1)
    producer.commit()
    producer.write(b"second")
    sim.kill_leader(TRANSACTIONS)
    require(sim.ask(delayed).refusal, DELAYED)
    assert sim.ask(producer.ending(False)).code is Code.COORDINATOR_LOAD_IN_PROGRESS
    require(sim.ask(producer.ending(False)).result, "a second request on a connection is served")
    sim.comes_to_show(b"first")


# Timeouts.


def test_a_transaction_that_outlives_its_timeout_is_aborted_and_fenced(seed):
    sim = TransactionStage(seed)
    producer = sim.producer(timeout_s=2)
    producer.write(b"aborted")
    sim.run(1.5)
    producer.send_offset()  # This does not restart the timeout.
    assert sim.state() == "Ongoing"
    sim.run(0.9)
    require(sim.state() == "CompleteAbort", "a timeout ends a transaction")
    assert sim.stable_offset() is None
    for request in producer.adding(), producer.ending(True):
        require_code(sim, request, Code.PRODUCER_FENCED, FENCED)
    assert isinstance(producer.refusal_of(b"late"), StaleProducerError)
    again = sim.ask(producer.initing(producer.sender.producer))
    require(again.result, "a producer that nobody has replaced can go on", again)
    producer.adopt(again.result)
    producer.commit(b"next")
    sim.comes_to_show(b"next")


@pytest.mark.parametrize(("date_error_s", "left_s"), [(0, 1), (-DAY_S, 3), (DAY_S, 0)])
def test_a_timeout_holds_across_a_failover(seed, date_error_s, left_s):
    """A successor whose date is behind restarts it, and one whose date is ahead ends it early."""
    sim = TransactionStage(seed)
    for node in sim.replicas(TRANSACTIONS)[1:]:
        node.date_error_s = date_error_s
    sim.producer(timeout_s=3).write(b"aborted")
    sim.run(2)
    sim.kill_leader(TRANSACTIONS)
    if left_s:
        sim.run(left_s - 0.7)
        assert sim.state() == "Ongoing"
    sim.run(1.2)
    require(sim.state() == "CompleteAbort", "a timeout ends a transaction")
    sim.comes_to_show()


def test_a_wrong_date_expires_no_id_that_is_in_use(seed):
    sim = TransactionStage(seed)
    producer = sim.producer()
    for node in sim.replicas(TRANSACTIONS)[1:]:
        node.date_error_s = 365 * DAY_S
    sim.kill_leader(TRANSACTIONS)
    sim.run(0.5)
    require_code(sim, producer.adding(), Code.NONE, "an id that is in use is kept")


@patch.multiple(coordinator, IDLE_S_MAX=3.0, _IDLE_GRACE_S=0.5, _EXPIRY_CHECK_S=0.1)
def test_an_idle_id_is_forgotten_across_a_failover_unless_it_has_a_transaction(seed):
    sim = TransactionStage(seed)
    idle, busy = sim.producer("idle"), sim.producer("busy")
    busy.write(b"value")
    sim.run(2)
    sim.kill_leader(TRANSACTIONS)
    sim.run(1.5)
    require_code(sim, idle.adding(), Code.INVALID_PRODUCER_ID_MAPPING, "an idle id is forgotten")
    require_code(sim, busy.ending(True), Code.NONE, "an id that is in use is kept")
    sim.comes_to_show(b"value")


# Limits and upgrades.


@pytest.mark.parametrize("limit", ["IDS_MAX", "OPEN_MAX", "PARTITIONS_MAX"])
def test_a_coordinator_at_a_limit_refuses_more_and_serves_what_it_has(seed, limit):
    sim = TransactionStage(seed, partitions=2)
    first, second = sim.producer("first"), sim.producer("second")
    first.write(b"value")
    excess = {
        "IDS_MAX": TransactionRequest("init", "third", 1000, None),
        "OPEN_MAX": second.adding(),
        "PARTITIONS_MAX": first.adding(1),
    }
    with patch.object(coordinator, limit, 1):
        require_code(sim, excess[limit], Code.POLICY_VIOLATION, "a limit holds")
        first.commit(b"more")
        sim.producer("second").commit(b"next")
    sim.comes_to_show(b"value", b"more", b"next")


def test_no_transaction_starts_until_every_node_is_upgraded(seed):
    """An older node could not load the coordinator's records, and being down makes it no newer."""
    protocols = {3: transactions.TRANSACTIONS_SINCE - 1}
    with releases(protocols):
        sim = Simulation(seed, nodes=3)

        def find():
            request = TransactionRequest("find_coordinator", "id").send(sim, sim.nodes[0])
            sim.run_until(lambda: request.is_answered, "an answer")
            return request

        for _ in range(2):
            sim.run(2)
            refusal = find().refusal
            has_topic = transactions.TOPIC in sim.checker.state.topics
            require(not has_topic, "an older node can read all that is stored")
            require("finish the upgrade" in refusal.reason, "a refusal names the upgrade", refusal)
            sim.nodes[2].crash()
        upgrade(sim, sim.nodes[2], protocols)
        sim.run_until(lambda: find().result, "a coordinator")


@in_both_protocols
def test_one_cut_link_does_not_stop_transactions(seed, is_v2):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2)
    producer.write(b"first")
    sim.network.cut([sim.leader()], [sim.leader(TRANSACTIONS)])
    sim.succeed(producer.ending(True))
    sim.comes_to_show(b"first")
