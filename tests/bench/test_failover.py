import re
from contextlib import closing
from functools import partial

import pytest

from tests.compatibility.conftest import kafka_jars  # noqa: F401
from tinylog_bench.failover import compare, trial
from tinylog_bench.peers.kafka import Kafka
from tinylog_bench.peers.kafka_wire import Connection
from tinylog_bench.peers.turn import new_cluster
from tinylog_bench.steady import OVER
from tinylog_bench.topics import BenchError, Topic, leaders
from tinylog_cli.bench import faults
from tinylog_raft.testing.waiting import wait_for


def row_of(output):
    return re.split(r"\s{2,}", output.splitlines()[1])


@pytest.mark.long
@pytest.mark.parametrize("fault", ["cut", "killed"])
def test_every_client_writes_again(tinylog, fault):
    output = tinylog("bench", "failover", "--system", "tinylog", "--fault", fault, timeout=170)
    name, system, *gaps = row_of(output.stdout)
    assert (name, system, len(gaps)) == (fault, "tinylog", 3)
    assert all(float(gap) > 0 for gap in gaps)


@pytest.mark.long
def test_a_client_that_still_waits_for_a_silent_leader_gets_no_figure(tinylog):
    options = "--system", "tinylog", "--fault", "silent", "--quick"
    output = tinylog("bench", "failover", *options, timeout=170).stdout
    assert row_of(output)[:3] == ["silent", "tinylog", "over 5"]
    assert "socket.timeout.ms" in output


@pytest.mark.long
def test_a_kafka_leader_that_is_cut_is_replaced_and_still_answers_clients(kafka_jars):  # noqa: F811
    with new_cluster(partial(Kafka, is_proxied=True)) as kafka:
        kafka.start()
        with kafka.topic(1) as topic:
            kafka.connect(topic).close()
            [old] = leaders(topic)
            others = ",".join(address for address in kafka.addresses if address != old)
            kafka.cut_from_peers(kafka.addresses.index(old))
            wait_for(lambda: leaders(Topic(others, topic.name, 1)) != [old], "a new leader")
            with closing(Connection(old, topic.name)) as connection:
                assert [partition for partition, _, _ in connection.fetch({0: 0}, 1000)] == [0]
            kafka.kill(kafka.addresses.index(old))


def test_repeats_give_a_median_and_a_range_with_no_figure_for_a_gap_that_was_over():
    trials = [trial.Gaps(OVER, 3.0, 1.0), trial.Gaps(70.0, 5.0, 1.0)]
    assert compare.Results(90, {("silent", "kafka"): trials}).table().rows == [
        ["silent", "kafka", "over 90 (70.0 to over 90)", "5.00 (3.00 to 5.00)", "1.00"]
    ]


def test_a_trial_that_fails_leaves_no_figure(monkeypatch):
    def fail(_):
        raise BenchError("no node started")

    monkeypatch.setattr(compare.Tinylog, "start", fail)
    results = compare.compare(["tinylog"], ["killed"], 1, 90, print)
    assert results.table().rows == []
    assert results.failures == ["the killed leader's trial failed on tinylog: no node started"]


def test_the_command_offers_every_fault_and_system():
    assert list(trial.FAULTS) == faults.FAULTS
    assert [kind.name for kind in compare.SYSTEMS] == faults.SYSTEMS
