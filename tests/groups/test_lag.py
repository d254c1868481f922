"""The CLI, the HTTP API and the metrics have one definition of a group's lag."""

import pytest
from kafka.protocol.admin import DeleteRecordsRequest

from tests.groups.clients import ask, commit, commit_error
from tests.http.calls import call
from tests.http.test_metrics import produce, scrape, values
from tests.kafka.wire import Connection, build
from tinylog_raft.protocol.groups import group_lag
from tinylog_raft.testing.waiting import wait_for


@pytest.mark.parametrize(("committed", "lag"), [(0, 4), (6, 4), (7, 3), (10, 0), (11, 0)])
def test_lag_counts_only_records_that_can_still_be_read(committed, lag):
    assert group_lag(committed, log_start=6, high_watermark=10) == lag


def test_all_agree_once_the_log_start_has_passed_the_offset(make_cluster, topic_name, tinylog):
    cluster, group = make_cluster(size=1), topic_name
    cluster.create_topic(topic_name)
    produce(cluster, topic_name, 10)
    assert not commit_error(ask(cluster, group, commit(group, topic_name, {0: 2}), commit_error))

    def lags():
        described = call(cluster.brokers, "GET", f"/v1/groups/{group}")[1]
        listed = call(cluster.brokers, "GET", "/v1/groups")[1]["groups"]
        printed = tinylog("group", "describe", group, "--json", "-b", cluster.brokers).json()
        return [
            described["lag"],
            described["offsets"][0]["lag"],
            *(each["lag"] for each in listed if each["group"] == group),
            printed["lag"],
            *wait_for(
                lambda: values(scrape(*cluster.nodes), "group_lag_records", group=group), "lag"
            ),
        ]

    assert lags() == [8] * 5
    for log_start, lag in (6, 4), (10, 0):
        cut = [{"name": topic_name, "partitions": [{"partition_index": 0, "offset": log_start}]}]
        with Connection(cluster.brokers) as kafka:
            answer = kafka.ask(build(DeleteRecordsRequest, 2, topics=cut, timeout_ms=30_000))
        assert answer.topics[0].partitions[0].low_watermark == log_start
        assert lags() == [lag] * 5
