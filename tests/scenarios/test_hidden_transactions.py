"""A hole that hides a transaction's first batch lets no reader get ahead of that transaction."""

from unittest.mock import patch

import pytest

from tests.scenarios.test_client_api import error_of
from tests.scenarios.test_disks import content
from tests.scenarios.test_read_committed import STABLE, with_an_only_copy
from tests.scenarios.transaction_stage import GROUPS, TRANSACTIONS
from tests.simulation.checker import require
from tinylog_raft.core.messages import Call, EndEarlier, WriteMarker
from tinylog_raft.errors import EndNotKnownError

READS_AGAIN = "readers to be served behind the hole"


def hide_a_batch(sim, a, producer):
    """A start finds a hole in place of the open transaction's only batch."""
    producer.write(b"hidden")
    offset = sim.commit(b"plain")
    path = sim.log(a).segments[-1].path
    sim.flip_bit(a, path, content(a, path).index(b"hidden"))
    a.crash()
    sim.start(a)
    sim.wait_for_leader(a)
    assert sim.log(a).damaged
    assert not sim.log(a).producers.transactions.open
    return offset


def require_held_back(sim, offset):
    partition = sim.led()
    errors = (
        error_of(partition.read_committed, offset, 1 << 20),
        error_of(partition.known_stable_end, partition.committed_end()),
        error_of(partition.read_nothing, True),
    )
    require(all(isinstance(error, EndNotKnownError) for error in errors), STABLE, errors)
    assert sim.read(sim.leader(), offset) == [b"plain"]


def wait_until_served(sim, offset):
    sim.run_until(lambda: not error_of(sim.led().read_committed, offset, 1), READS_AGAIN, within=5)
    require(not sim.history().transactions.open, STABLE)
    assert sim.read_committed(offset=offset)[0] == [b"plain"]


@pytest.mark.parametrize("is_first", [True, False])
def test_readers_wait_until_a_hidden_transaction_has_its_marker(seed, is_first):
    """If it is the log's first, nothing in the log shows that it has transactions."""
    sim, a, producer = with_an_only_copy(seed)
    if not is_first:
        producer.commit(b"earlier")
    no_markers = sim.hold_markers()
    offset = hide_a_batch(sim, a, producer)
    sim.run(3)
    require_held_back(sim, offset)
    no_markers.lift()
    wait_until_served(sim, offset)
    assert sim.ask(producer.ending(True)).refusal


def test_a_transaction_that_begins_after_the_damage_is_left_alone(seed):
    sim, a, producer = with_an_only_copy(seed)
    later, no_questions = sim.producer("later"), sim.hold_calls(EndEarlier)
    offset = hide_a_batch(sim, a, producer)
    sim.run(0.1)  # For the coordinator to hear of the election.
    later.write(b"later")
    no_questions.lift()
    sim.run(3)
    require(sim.state("later") == "Ongoing", "a transaction that is under way is left alone")
    later.commit()
    assert sim.read_committed(offset=offset)[0] == [b"plain", b"later"]


def test_a_replaced_coordinator_does_not_say_that_no_transaction_is_hidden(seed):
    """It has never heard of the transaction."""
    sim, a, producer = with_an_only_copy(seed)
    old = sim.replace_unawares(TRANSACTIONS)
    no_questions = sim.hold_calls(EndEarlier)
    offset = hide_a_batch(sim, a, producer)
    with patch.object(a.core.transactions.calls, "_leader_of", lambda _: old.id):
        no_questions.lift()
        sim.run(3)
        require_held_back(sim, offset)
    wait_until_served(sim, offset)


def test_readers_do_not_wait_for_the_markers_of_other_partitions(seed):
    """Another partition of the transaction may be unavailable for good."""
    sim, a, producer = with_an_only_copy(seed)
    producer.send_offset()
    other = sim.partition(GROUPS).id

    def is_for_other(call):
        return isinstance(call.request, WriteMarker) and call.partition_id == other

    sim.network.block(None, None, Call, is_for_other)
    wait_until_served(sim, hide_a_batch(sim, a, producer))
    assert sim.state() == "PrepareAbort"


def test_readers_wait_for_no_coordinator_once_the_hole_is_gone(seed):
    sim, a, producer = with_an_only_copy(seed)
    sim.hold_calls(EndEarlier)
    offset = hide_a_batch(sim, a, producer)
    require_held_back(sim, offset)
    sim.recover()
    sim.run_until(lambda: not error_of(sim.led().read_committed, offset, 1), READS_AGAIN, within=5)
    sim.shows(b"plain")
