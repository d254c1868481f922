"""Requests that must not leave a coordinator or a producer unable to go on."""

from unittest.mock import patch

import pytest

from tests.scenarios.transaction_stage import TRANSACTIONS, TransactionStage
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC
from tests.simulation.group_requests import TransactionRequest
from tinylog_raft.coordinators.transactions import coordinator
from tinylog_raft.core.api import groups, transactions
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import TopicPartition

NOT_INTERNAL = "a client adds no internal partition to its transaction"
GOES_ON = "a producer that nobody has replaced can go on"


@pytest.mark.parametrize("name", [transactions.TOPIC, groups.TOPIC])
def test_a_client_cannot_have_a_marker_written_to_an_internal_topic(seed, name):
    """The next coordinator could not read that marker, and would never load."""
    sim = TransactionStage(seed)
    producer = sim.producer()
    internal, own = TopicPartition(name, 0), TopicPartition(TOPIC, 0)
    request = TransactionRequest("add_partitions", producer.sender, [internal, own])
    codes = sim.succeed(request).result
    producer.commit(b"first")
    sim.kill_leader(TRANSACTIONS)
    sim.wait_for_state("CompleteCommit")
    expected = {internal: Code.TOPIC_AUTHORIZATION_FAILED, own: Code.OPERATION_NOT_ATTEMPTED}
    require(codes == expected, NOT_INTERNAL, codes)
    sim.comes_to_show(b"first")


@pytest.mark.parametrize("is_v2", [False, True])
@patch.object(coordinator, "EPOCH_MAX", 0)
def test_a_producer_goes_on_after_a_timeout_in_its_last_epoch(seed, is_v2):
    sim = TransactionStage(seed)
    producer = sim.producer(is_v2=is_v2, timeout_s=1)
    old = producer.sender.producer
    producer.write(b"aborted")
    sim.wait_for_state("CompleteAbort")
    first, again = (
        sim.ask(producer.ending(False) if is_v2 else producer.initing(old)) for _ in range(2)
    )
    require(first.result and first.result.id != old.id, GOES_ON, first)
    assert again.result == first.result
    producer.adopt(first.result)
    producer.commit(b"next")
    sim.comes_to_show(b"next")
