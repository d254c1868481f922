"""Looking back for the last record, past a long aborted transaction."""

import asyncio
import tracemalloc
from types import SimpleNamespace

from tests.scenarios.transaction_stage import TransactionStage
from tests.simulation.cluster import TOPIC
from tinylog_raft.broker.records import PartitionReader

COUNT = 63  # The look back that passes the aborted records takes in all the committed ones.
VALUE = bytes(50_000)


def test_it_shares_the_event_loop_and_keeps_one_batch_in_memory():
    sim = TransactionStage(0)
    producer = sim.producer(is_v2=True)
    producer.commit(*[VALUE] * COUNT)
    producer.abort(*[b"aborted"] * (COUNT - 1))
    reads_in_turn = [0]

    def query(action, *args):
        reads_in_turn[-1] += action.__name__ == "read_committed"
        return action(*args)

    async def yield_if_spent():
        reads_in_turn.append(0)

    async def confirm(_):
        pass

    broker = SimpleNamespace(query=query, wait=confirm, partitions=sim.leader().core.partitions)
    reader = PartitionReader(broker, SimpleNamespace(yield_if_spent=yield_if_spent), TOPIC, 0)
    tracemalloc.start()
    try:
        latest = asyncio.run(reader.latest())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (latest.offset, latest.value) == (COUNT - 1, VALUE)
    assert (max(reads_in_turn), peak < COUNT * len(VALUE) / 3) == (1, True), peak
