"""Topic settings that bear on what a producer is told, and on what a reader can miss."""

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tinylog_raft.errors import InvalidTimestampError
from tinylog_raft.metadata.commands import Configure

PRODUCER = 7


def configure(sim, **fields):
    sim.command(Configure(TOPIC, bytes(16), fields, {}))
    sim.wait_until_quiet()


def alone(seed, **settings):
    sim = Stage(seed, nodes=1, replicas=1, **settings)
    return sim, sim.nodes[0]


def put(sim, *values):
    sim.commit_everywhere(*(make_batch([(b"key", value)]) for value in values))


def test_a_retry_that_has_become_too_old_gets_its_offset(seed):
    """A refusal would tell the producer that the batch was not written."""
    sim, node = alone(seed)
    first, second = (make_batch([b"%d" % number], PRODUCER, number) for number in range(2))
    sim.commit(first)
    configure(sim, timestamp_before_max=1000)
    retry, new = (sim.answer(sim.send(node, each)) for each in (first, second))
    require(retry.offset == 0, "a stored batch is not refused", retry.error)
    require(isinstance(new.error, InvalidTimestampError), "an old batch is refused", new.error)
    sim.ends_with(b"0")


@in_both_modes
def test_a_deposed_leader_does_not_refuse_an_old_batch_that_its_successor_has(seed, commit):
    sim = Stage(seed, commit=commit)
    a, b, _ = sim.replicas()
    batch = make_batch([b"0"], PRODUCER, 0)
    configure(sim, timestamp_before_max=1 << 41)
    sim.keep_unaware(a)
    sim.isolate(a)
    sim.wait_for_leader(b)
    sim.commit(batch)
    a.date_error_s = 1 << 32  # The batch is too old by the time that it is retried here.
    retry = sim.answer(sim.send(a, batch))
    require(not isinstance(retry.error, InvalidTimestampError), "a stored batch is not refused")
    a.date_error_s = 0
    sim.ends_with(b"0")


def test_one_flush_message_makes_a_write_survive_a_power_loss_on_every_replica(seed):
    sim = Stage(seed, nodes=3, fsync="never")
    configure(sim, flush_messages=1)
    sim.commit(b"kept")
    require(all(sim.log(n).durability.syncing for n in sim.nodes), "every replica syncs")
    for node in sim.nodes:
        node.lose_power()
    sim.ends_with(b"kept")


def test_a_tombstone_is_kept_from_its_first_compaction_on(seed):
    """Until then a reader could see the key, so it must still get the time to see the delete."""
    sim, node = alone(seed, segment_age=100, tombstone_retention=6000)
    put(sim, b"value", None)
    sim.run(10.0)
    configure(sim, cleanup="compact")
    sim.run_until(lambda: b"value" not in sim.values(node), "compaction")
    sim.run(1.5)
    sim.stop(node)
    sim.start(node)
    sim.run(2.0)
    require(sim.values(node) == [None], "the tombstone outlasts its key", sim.values(node))
    sim.run_until(lambda: not sim.values(node), "the tombstone to go")


def test_no_record_is_compacted_before_the_minimum_lag(seed):
    sim, node = alone(seed, cleanup="compact", segment_age=100)
    configure(sim, min_compaction_lag=8000)
    put(sim, b"old", b"new")
    sim.run(7.5)
    require(len(sim.values(node)) == 2, "a young record stays", sim.values(node))
    sim.run_until(lambda: sim.values(node) == [b"new"], "compaction")


def test_the_maximum_lag_has_an_open_segment_compacted(seed):
    sim, node = alone(seed, cleanup="compact")
    put(sim, b"old", b"new")
    sim.run(8.0)
    assert sim.values(node) == [b"old", b"new"]
    configure(sim, max_compaction_lag=4000)
    sim.run(4.0)
    assert sim.values(node) == [b"new"]
