"""A leader sends new records without waiting for a follower to acknowledge the last ones."""

from unittest.mock import patch

import pytest

from tests.scenarios.stage import Stage, one_batch_per_reply
from tests.simulation.checker import require
from tinylog_raft.replication.messages import ReplicaFetchRequest, ReplicaFetchResponse

ROUND_TRIP_S = 0.1


def with_distant_follower(seed, **settings):
    sim = Stage(seed, **settings)
    follower = sim.replicas()[1]
    sim.delay_messages(follower, ROUND_TRIP_S)
    sim.commit_everywhere(b"first")
    return sim, follower


def carries_records(message):
    return any(data.batches for data in message.partitions)


def bytes_sent_to(sim, follower):
    """A list that gets the size of each piece of the log that is sent from now on."""
    sizes = []

    def note(response):
        sizes.extend(len(data.batches) for data in response.partitions)

    sim.network.block(None, [follower], ReplicaFetchResponse, note)
    return sizes


def test_a_write_takes_one_round_trip_to_a_distant_follower(seed):
    sim, _ = with_distant_follower(seed, replicas=2)
    took = []
    # The later writes come in pairs, with no other message to cause a response for the second.
    for pause_s in [0.01] * 30 + [0.0005, 0.13] * 20:
        began = sim.clock.now
        sim.send(sim.leader(), b"x", on_answer=lambda _, at=began: took.append(sim.clock.now - at))
        sim.run(pause_s)
    sim.run_until(lambda: len(took) == 70, "the answers")
    require(max(took) < 1.1 * ROUND_TRIP_S, "a write takes one round trip", max(took))


def test_a_burst_of_writes_shares_responses(seed):
    sim, follower = with_distant_follower(seed)
    sizes = bytes_sent_to(sim, follower)
    with sim.steady_writes(every=0.0001) as writes:
        sim.run(0.02)
    require(len(sizes) < len(writes) / 10, "writes share responses", len(sizes), len(writes))


def test_a_burst_of_more_than_one_response_takes_one_round_trip(seed):
    sim, _ = with_distant_follower(seed)
    with one_batch_per_reply:
        began, writes = sim.clock.now, [sim.send(sim.leader(), b"x") for _ in range(4)]
        sim.answer(writes[-1])
    took = sim.clock.now - began
    require(took < 1.2 * ROUND_TRIP_S, "a write takes one round trip", took)


def test_a_stalled_follower_is_sent_one_window(seed):
    sim = Stage(seed)
    stalled = sim.network.block(None, [sim.replicas()[1]], ReplicaFetchResponse, carries_records)
    values = [bytes([number]) * 50_000 for number in range(20)]
    with patch("tinylog_raft.replication.fetch_session.WINDOW_BYTES", 200_000):
        silent = sim.network.block([sim.replicas()[1]], None, ReplicaFetchRequest)
        for value in values:
            sim.send(sim.leader(), value)
            sim.run(0.01)
        sent = sum(len(data) for _, _, data in stalled.caught)
        require(150_000 < sent < 260_000, "the bytes in flight are bounded", sent)
        stalled.release()
        silent.release()
        sim.ends_with(*values)


def test_a_follower_that_could_not_store_a_response_is_sent_the_rest_once_more(seed):
    sim, follower = with_distant_follower(seed)
    sizes, log = bytes_sent_to(sim, follower), sim.log(sim.leader())
    size_before = log.segments[-1].size
    damaged = sim.network.block(None, [follower], ReplicaFetchResponse, carries_records)
    with sim.steady_writes(every=0.005) as writes:
        sim.run_until(lambda: damaged.caught, "a response")
        sender, _, data = damaged.caught.pop()
        at = data.index(writes[0].batch.data[17:]) + 20  # It is under the batch's checksum.
        damaged.caught.append((sender, follower, data[:at] + b"\x55" + data[at + 1 :]))
        damaged.release()
        sim.run(1.5)
    written = log.segments[-1].size - size_before
    require(written < sum(sizes) < 1.15 * written, "records are sent again only once", sum(sizes))
    sim.ends_with(b"first", *sim.acknowledged(writes))


def test_a_follower_with_a_full_disk_is_not_sent_its_backlog_at_each_retry(seed):
    sim = Stage(seed)
    follower, values = sim.replicas()[1], [bytes([number]) * 2000 for number in range(30)]
    follower.disk.is_full = True
    with one_batch_per_reply:
        for value in values:
            sim.send(sim.leader(), value)
        sim.run(0.5)
        sizes = bytes_sent_to(sim, follower)
        sim.run(1)
    sent = sum(map(bool, sizes))
    require(0 < sent < 10, "a retry brings one answer", sent)
    follower.disk.is_full = False
    sim.ends_with(*values)


@pytest.mark.parametrize("kind", [ReplicaFetchRequest, ReplicaFetchResponse])
@pytest.mark.parametrize("end", ["lift", "release"])
def test_a_message_inside_the_window_is_lost_or_overtaken(seed, kind, end):
    sim, follower = with_distant_follower(seed)
    ends = ([follower], None) if kind is ReplicaFetchRequest else (None, [follower])
    with sim.steady_writes(every=0.01) as writes:
        sim.run(0.3)
        barrier = sim.network.block(*ends, kind, lambda _: not barrier.caught)
        sim.run(0.05)
        require(barrier.caught, "a message is held")
        getattr(barrier, end)()
        sim.run(0.5)
    require(all(write.error is None for write in writes), "every write is acknowledged")
    sim.ends_with(b"first", *sim.acknowledged(writes))


def test_a_replica_that_is_catching_up_has_one_response_in_flight(seed):
    sim, follower = with_distant_follower(seed, replica_lag=300)
    leader, _, other = sim.replicas()
    sim.starve(follower)
    for number in range(30):
        sim.commit(b"%d" % number)
    sim.wait_for_isr(leader, other)
    with one_batch_per_reply:
        sim.feed(follower)
        sizes = bytes_sent_to(sim, follower)
        sim.run(5 * ROUND_TRIP_S)
    sent = sum(map(bool, sizes))
    require(2 < sent <= 6, "a backlog does not fill the window", sent)
