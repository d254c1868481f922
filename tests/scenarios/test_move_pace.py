"""How fast a move goes, and how little producers notice of it."""

from collections import Counter

import pytest

from tests.scenarios.stage import Stage, in_both_modes, one_batch_per_reply
from tests.scenarios.test_moves import begin, learn_without_admission, wait_for_replicas
from tinylog_raft.core.messages import Propose
from tinylog_raft.metadata.commands import Admit, FinishMove, Resign
from tinylog_raft.replication.context import NodeSettings
from tinylog_raft.replication.messages import ReplicaFetchResponse
from tinylog_raft.replication.throttle import PIECE_BYTES


def overhear(sim, sender, receiver, kind):
    """A list that gains each such message, and when it was sent."""
    heard = []
    sim.network.block([sender], [receiver], kind, lambda sent: heard.append((sim.clock.now, sent)))
    return heard


def requests_with(proposals, step):
    """When each was sent, and its commands of that kind."""
    found = (
        (at, [command for command in sent.entry.commands if isinstance(command, step)])
        for at, sent in proposals
    )
    return [(at, commands) for at, commands in found if commands]


def swap_last_replica(sim, index):
    holders = sim.replicas(index)
    sim.move(*holders[:2], next(node for node in sim.nodes if node not in holders), index=index)


def may_admit(sim, leader):
    return sim.leadership(leader).reassignment.may_admit


def another_led_by(sim, leader):
    return next(index for index in range(1, 6) if sim.leader(index) is leader)


def test_a_backlog_of_tiny_batches_is_paced_by_their_number():
    sim, a, b, _, d = begin(0)
    for _ in range(6000):
        sim.write(b"tiny")
    sim.commit(b"last")
    began = sim.clock.now
    sim.move(a, b, d)
    wait_for_replicas(sim, a, b, d)
    assert 0.7 < sim.clock.now - began < 2


def test_a_burst_of_tiny_writes_does_not_buy_a_huge_read():
    sim, a, b, _, d = begin(0)
    for _ in range(2500):
        sim.send(a, b"x", acks_all=False)
    sim.commit(b"last")
    sizes, read = [], a.disk.read
    a.disk.read = lambda path, at, size: sizes.append(size) or read(path, at, size)
    sim.move(a, b, d)
    sim.run_until(lambda: sim.leadership(a).state.learners, "the move to begin")
    for _ in range(200):
        sim.send(a, b"x", acks_all=False)
    wait_for_replicas(sim, a, b, d)
    assert max(sizes) <= PIECE_BYTES


def test_a_backlog_is_read_only_once_it_is_in_memory(seed):
    sim, a, b, _, d = begin(seed)
    for _ in range(30):
        sim.commit(bytes(100_000))
    a.disk.evict_pages(written_s=2.5, loaded_s=0)
    sim.run(3.0)
    sim.move(a, b, d)
    wait_for_replicas(sim, a, b, d)  # The disk fails the run if the event loop waits for it.
    assert a.disk.load_count


@in_both_modes
def test_an_outgoing_leader_transfers_leadership_once(seed, commit):
    """To the node that is to lead, though another is in sync sooner."""
    sim, a, b, c, d = begin(seed, commit)
    sim.delay_messages(d, 0.05)
    leaders = set()

    def has_moved():
        leaders.add(sim.leader())
        return not sim.partition().target

    sim.move(d, b, c)
    sim.run_until(has_moved, "the move")
    assert leaders - {None} == {a, d}


def test_a_move_copies_its_backlog_at_the_rate_and_still_overtakes_a_producer(seed):
    rate, backlog = 200_000, 1_000_000
    sim, a, b, _, d = begin(seed, profile=NodeSettings(move_rate=rate))
    for _ in range(backlog // 10_000):
        sim.commit(bytes(10_000))
    began = sim.clock.now
    sim.move(a, b, d)
    while sim.partition().target and sim.clock.now < began + 30:
        sim.write(bytes(10_000))  # Twice the rate.
        sim.run(5_000 / rate)
    assert 0.7 < (sim.clock.now - began) / (backlog / rate) < 1.2


def test_a_learner_that_is_behind_is_not_sent_each_new_write_alone(seed):
    sim, a, b, _, d = begin(seed, profile=NodeSettings(move_rate=1000))
    for _ in range(100):
        sim.commit(bytes(10_000))
    sim.move(a, b, d)
    sim.run(1)
    ends = set()
    for _ in range(20):
        sim.commit(bytes(10_000))
        ends.add(sim.log(d).end)
    assert sim.partition().learners
    assert 2 <= len(ends) <= 4


@pytest.mark.parametrize("order", [1, -1])
def test_moves_to_two_nodes_share_the_rate(seed, order):
    sim = Stage(seed, replicas=1, partitions=6, profile=NodeSettings(move_rate=500_000))
    small, large = 0, another_led_by(sim, sim.leader())
    for index, count in [(small, 4), (large, 30)]:
        for _ in range(count):
            sim.write(bytes(100_000), index)
    leader = sim.leader()
    gets_small, gets_large = sim.bystanders[-2:][::order]
    sim.move(leader, gets_large, index=large)
    sim.run(0.5)
    sim.move(leader, gets_small)
    sim.run_until(lambda: not sim.partition().learners, "the small move")
    assert sim.log(gets_large, large).end.offset < 20


@pytest.mark.parametrize("last_bytes", [10, 2 * PIECE_BYTES])
def test_a_small_move_does_not_wait_for_a_large_one(seed, last_bytes):
    sim, a, b, _, d = begin(
        seed, replica_lag=2000, partitions=6, profile=NodeSettings(move_rate=100_000)
    )
    large = another_led_by(sim, a)
    for _ in range(30):
        sim.write(bytes(50_000), large)
    sim.commit(bytes(last_bytes))
    swap_last_replica(sim, large)
    sim.run(1)
    sim.move(a, b, d)
    while sim.partition().target and sim.partition(large).learners:
        sim.send(a, bytes(100))
        sim.run(0.037)
    assert sim.partition(large).learners


def test_a_distant_and_busy_node_gets_its_turn_at_the_rate(seed):
    """Its fetch is seldom at the leader just when its turn comes."""
    sim = Stage(seed, replicas=2, partitions=15, profile=NodeSettings(move_rate=500_000))
    a, distant = sim.replicas()
    small, large = [i for i in range(15) if sim.leader(i) is a and distant not in sim.replicas(i)][
        :2
    ]
    near = next(node for node in sim.nodes if node not in (distant, *sim.replicas(large)))
    for index, count in [(small, 4), (large, 40)]:
        for _ in range(count):
            sim.write(bytes(100_000), index)
    sim.delay_messages(distant, 0.015)
    with sim.steady_writes(every=0.005):
        sim.move(a, near, index=large)
        sim.move(a, distant, index=small)
        sim.run_until(lambda: (log := sim.log(distant, small)) and log.end.offset == 4, "the copy")
    assert sim.log(near, large).end.offset <= 12


def test_a_backlog_goes_at_the_rate_and_not_in_bursts(seed):
    rate, backlog = 10_000_000, 6_000_000
    sim, a, b, _, d = begin(seed, profile=NodeSettings(move_rate=rate))
    for _ in range(backlog // 100_000):
        sim.commit(bytes(100_000))
    replies = overhear(sim, a, d, ReplicaFetchResponse)
    sim.move(a, b, d)
    wait_for_replicas(sim, a, b, d)
    span_s, sent_in_span = 0.02, Counter()
    for at, reply in replies:
        if size := sum(len(data.batches) for data in reply.partitions if len(data.batches) > 1000):
            sent_in_span[int(at / span_s)] += size
    assert max(sent_in_span.values()) <= rate * span_s + PIECE_BYTES
    assert 0.9 < (max(sent_in_span) - min(sent_in_span)) * span_s / (backlog / rate) < 1.2


def test_a_learner_that_has_caught_up_is_not_sent_each_new_write_alone(seed):
    sim, a, b, _, d = begin(seed)
    learn_without_admission(sim, a, b, d)
    replies = overhear(sim, a, d, ReplicaFetchResponse)
    with sim.steady_writes(every=0.005) as writes:
        sim.run(1)
    assert len(replies) < len(writes) / 5
    sim.wait_for_copy(d)


@one_batch_per_reply
def test_a_learner_pauses_only_at_the_end_of_the_log(seed):
    sim, a, b, _, d = begin(seed)
    learn_without_admission(sim, a, b, d)
    for _ in range(20):
        sim.send(a, b"burst")
    sim.run_until(lambda: sim.log(d).end == sim.log(a).end, "D to copy the burst", within=0.3)


def test_a_pause_does_not_count_as_lag(seed):
    """With several learners, all would seldom be keeping up at once."""
    sim, a, b, _, d = begin(seed, replica_lag=100)
    learn_without_admission(sim, a, b, d)
    ready = []
    with sim.steady_writes(every=0.005):
        for _ in range(200):
            sim.run(0.007)
            ready.append(may_admit(sim, a))
    assert sum(ready) > 0.9 * len(ready)


@pytest.mark.parametrize("idle_s", [0, 2])
def test_a_learner_that_stops_while_it_waits_for_others_is_not_admitted(seed, idle_s):
    """The partition's commits would need it."""
    sim = Stage(
        seed, commit="majority", replicas=1, partitions=6, profile=NodeSettings(move_rate=10**5)
    )
    a, (other, d) = sim.leader(), sim.bystanders[-2:]
    large = another_led_by(sim, a)
    for _ in range(20):
        sim.write(bytes(50_000), large)
    sim.move(a, d)
    sim.move(a, other, index=large)
    sim.run_until(lambda: sim.leadership(a).state.learners and may_admit(sim, a), "D to copy")
    sim.cut_records(d)
    sim.run(idle_s)
    with sim.steady_writes(every=0.02) as writes:
        sim.run(2)
    assert sim.partition().learners
    assert not any(write.error for write in writes)


def test_a_learner_that_has_died_with_the_whole_log_is_not_admitted(seed):
    sim, a, b, _, d = begin(seed)
    learn_without_admission(sim, a, b, d)
    assert may_admit(sim, a)
    sim.hide_metadata_from(a)  # The controller calls the move off.
    d.crash()
    sim.run(0.01)
    assert not may_admit(sim, a)


def test_learners_that_catch_up_close_together_are_admitted_in_one_request(seed):
    sim, a, b, _, d = begin(seed, partitions=6, profile=NodeSettings(move_rate=500_000))
    slower = another_led_by(sim, a)
    for _ in range(9):
        sim.write(bytes(50_000), slower)
    proposals = overhear(sim, a, sim.controller(), Propose)
    swap_last_replica(sim, slower)
    sim.move(a, b, d)
    wait_for_replicas(sim, a, b, d)
    assert [len(commands) for _, commands in requests_with(proposals, Admit)] == [2]


@in_both_modes
def test_a_leadership_transfer_does_not_queue_behind_the_steps_of_other_moves(seed, commit):
    """Writes are refused until the resignation is applied."""
    sim, a, b, c, d = begin(seed, commit, partitions=6)
    proposals = overhear(sim, a, sim.controller(), Propose)
    sim.delay_messages(d, 0.01)
    swap_last_replica(sim, another_led_by(sim, a))
    sim.move(d, b, c)
    sim.run_until(lambda: sim.leadership(a).is_transferring, "A to drain")
    finishing = requests_with(proposals, FinishMove)
    wait_for_replicas(sim, d, b, c)
    resigned_at, _ = requests_with(proposals, Resign)[0]
    assert finishing
    assert resigned_at - finishing[0][0] > 0.05
