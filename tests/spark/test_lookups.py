from tinylog_raft.spark.link import Access
from tinylog_raft.spark.lookups import Lookups


def test_lookups_outlive_the_controller(cluster):
    """With another connection still up, librdkafka does not ask who the controller is now."""
    cluster.create_topic("t", 3)
    lookups = Lookups(Access(cluster.brokers))
    assert lookups.offsets_at({("t", partition): 0 for partition in range(3)}) == {}
    known = lookups.topic_ids(["t"])
    cluster.controller().kill()
    assert lookups.topic_ids(["t"]) == known != {}
