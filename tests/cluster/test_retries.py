"""What an idempotent producer is told while some of its batches have to be sent again."""

from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tinylog_raft.testing.waiting import wait_for

MAY_BE_WRITTEN = 20


def test_a_batch_is_not_acknowledged_ahead_of_one_that_must_be_retried(cluster):
    """librdkafka would count the earlier one as delivered, and never learn its offset."""
    cluster.create_topic("t", min_isr=3)
    leader, follower = cluster.leader("t"), cluster.followers("t")[0]
    with Connection(leader.address) as kafka:
        producer = kafka.ask(wire.init_producer_id()).producer_id
        batches = [batch(b"a", producer=(producer, 0, sequence)) for sequence in range(3)]
        kafka.end("t")
        follower.pause()
        assert kafka.write("t", batches[0], timeout_ms=1).error_code == MAY_BE_WRITTEN
        follower.resume()
        wait_for(lambda: kafka.end("t") == 1, "the first batch to commit after all")
        cluster.wait_healthy()
        assert [kafka.write("t", data).error_code for data in batches[1:]] == [MAY_BE_WRITTEN] * 2
        assert [kafka.write("t", data).base_offset for data in batches] == [0, 1, 2]
        assert kafka.end("t") == 3
