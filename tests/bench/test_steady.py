from time import perf_counter

import pytest

from tinylog_bench.load import Load, write
from tinylog_bench.read_back import read_back
from tinylog_bench.steady import OVER, SteadyProducer, seconds
from tinylog_bench.topics import BenchError, Topic


def test_a_wait_that_reaches_the_bound_is_over_even_once_it_is_answered(make_cluster):
    cluster = make_cluster(1)
    [node] = cluster.nodes
    with SteadyProducer(Topic(cluster.brokers, "log", 1), rate=100) as producer:
        node.pause()
        paused = perf_counter()
        assert producer.longest_wait_s(paused, paused + 0.1, bound_s=0.5) == OVER
        node.resume()
        assert producer.longest_wait_s(paused, paused + 0.1, bound_s=60) != OVER
        assert producer.longest_wait_s(paused, paused + 0.1, bound_s=0.5) == OVER
    producer.read_back()


def test_a_time_at_the_bound_is_not_shown_as_a_figure():
    assert [seconds(value, 90) for value in (89.9, 90, OVER)] == ["89.9", "over 90", "over 90"]


def test_only_a_record_that_was_not_acknowledged_may_be_missing(shared_cluster, topic_name):
    shared_cluster.create_topic(topic_name)
    topic = Topic(shared_cluster.brokers, topic_name, 1)
    write(topic, Load(100, count=3))
    read_back(topic, Load(100), sent=4, unacknowledged={1, 3})
    with pytest.raises(BenchError, match=r"1 of 5 records .* the first being number 4"):
        read_back(topic, Load(100, timeout_s=1), sent=5, unacknowledged={1, 3})
