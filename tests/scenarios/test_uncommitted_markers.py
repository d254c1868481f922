"""A producer's marker that is not committed yet holds readers back, whatever follows it."""

from tests.scenarios.test_read_committed import STABLE
from tests.scenarios.test_transactional_writes import before_the_leader_asks
from tests.simulation.checker import require


def test_the_next_marker_does_not_make_a_transaction_stable_before_its_own(seed):
    """The leader writes a lost marker again, and its followers do not get it yet."""
    sim, producer, a, no_questions = before_the_leader_asks(seed)
    sim.wait_until_quiet()
    barriers = sim.cut_records(a)
    no_questions.lift()
    state = sim.log(a).producers.transactions
    sim.run_until(lambda: not state.open, "the marker to be written again")
    producer.sending(b"second")
    sim.run_until(lambda: state.open, "the next transaction's batch")
    sim.begin(producer.ending(False))
    sim.run(0.5)
    partition = sim.led()
    stable = partition.stable_end(partition.committed_end())
    require(stable == 0, STABLE, stable)
    for barrier in barriers:
        barrier.lift()
    sim.comes_to_show(b"first")
