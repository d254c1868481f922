"""Bare requests bring a node to each limit. Every client must then fail, and say why.

librdkafka retries a refused InitProducerId until its timeout, and only then gives the reason.
"""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from kafka.protocol.producer import InitProducerIdRequest

from tests.compatibility.broker import Broker
from tests.compatibility.drivers import REFUSALS, Aiokafka, Confluent, JavaClient, KafkaPython
from tests.compatibility.transactor import Transactor, listed
from tests.kafka import wire
from tests.limits.capped import MIB, cap, peak_mib
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.testing.cluster import Cluster
from tinylog_raft.testing.launcher import Control
from tinylog_raft.testing.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(400)]

COORDINATORS = 6
LONGEST_MS = 15 * 60_000
POLICY = "policy.?violation|the configured policy"


def names_on(*coordinators):
    names = (f"id-{number}" for number in itertools.count())
    return (n for n in names if partition_for_key(n.encode(), COORDINATORS) in coordinators)


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(size=1)


@pytest.fixture
def b(cluster):
    with Broker(cluster.brokers) as connection:
        yield connection


@pytest.fixture
def drivers(kafka_jars):
    with ExitStack() as stack:
        yield [stack.enter_context(k()) for k in (Confluent, KafkaPython, Aiokafka, JavaClient)]


def new_producer(driver, cluster, name):
    return driver.producer({"bootstrap.servers": cluster.brokers, "transactional.id": name})


def initialised(b, name, is_v2=True):
    producer = Transactor(b, name, is_v2)
    assert producer.init(LONGEST_MS) == "OK epoch 0"
    return producer


def ask_all(b, requests):
    for at in range(0, len(requests), 500):
        b.send(*requests[at : at + 500])
        yield from map(b.receive, requests[at : at + 500])


def initialise_many(b, names):
    names, fields = list(names), {"transaction_timeout_ms": LONGEST_MS}
    requests = [wire.build(InitProducerIdRequest, 4, transactional_id=n, **fields) for n in names]
    answers = list(ask_all(b, requests))
    assert {answer.error_code for answer in answers} == {0}
    return [
        Transactor(b, name, is_v2=True).but(id=answer.producer_id, epoch=0)
        for name, answer in zip(names, answers, strict=True)
    ]


@pytest.fixture
def refused(caplog):
    """aiokafka raises a general error for a code that it does not expect, and logs the code."""

    @contextmanager
    def expect(pattern):
        caplog.clear()
        with pytest.raises(REFUSALS) as caught:
            yield
        assert re.search(pattern, f"{caught.value!r} {caplog.text}", re.IGNORECASE)

    return expect


def test_the_length_of_an_id(cluster, b, drivers, refused):
    drivers[0].init_timeout_s = 5
    initialised(b, "x" * 1000)
    for driver in drivers:
        with refused(r"invalid.?request|malformed"):
            new_producer(driver, cluster, "x" * 1001)


def test_the_ids_of_a_coordinator(cluster, b, drivers, refused):
    names = names_on(0)
    first = initialised(b, next(names))
    initialise_many(b, itertools.islice(names, 19_999))
    drivers[0].init_timeout_s = 5
    for driver in drivers:
        with refused(POLICY):
            new_producer(driver, cluster, next(names))
    assert first.init() == "OK epoch 1"


@pytest.mark.parametrize(
    ("coordinators", "limit"), [((0,), 2000), (range(6), 2048)], ids=["coordinator", "partition"]
)
def test_open_transactions(cluster, b, drivers, refused, coordinators, limit):
    names = names_on(*coordinators)
    initialised(b, next(names))
    wait_for(lambda: listed(b).count("Empty"), "every coordinator to load")
    holders = initialise_many(b, itertools.islice(names, limit))
    assert len(list(ask_all(b, [each.request("log") for each in holders]))) == b.end("log")
    for driver in drivers:
        driver.begin(producer := new_producer(driver, cluster, next(names)))
        with refused(f"{POLICY}|at most {limit} open"):
            driver.send(producer, "log", "key", "value")
    holders[0].commit()
    assert initialised(b, next(names)).send("log").startswith("OK")


def test_partitions_and_pending_offsets(cluster, b, drivers, refused):
    cluster.create_topic("wide", 4001)
    t = initialised(b, "wide", is_v2=False)
    assert [t.add("wide", range(4000)), t.add("wide", [4000])] == ["OK", "POLICY_VIOLATION"]
    assert t.but(is_v2=True).send("wide", partition=4000, version=12) == "POLICY_VIOLATION"
    assert t.abort() == "OK"

    b.produce("log", wire.batch(b"v"))
    t, groups = initialised(b, "offsets"), names_on(0)
    wait_for(lambda: not b.coordinator("any").error_code, "a coordinator")
    for group in itertools.islice(groups, 25):
        assert t.send_offset(group, "wide", 0, partitions=range(4000)) == "OK"
    for driver, group in zip(drivers, groups, strict=False):
        settings = {"bootstrap.servers": cluster.brokers, "group.id": group}
        settings |= {"enable.auto.commit": False, "auto.offset.reset": "earliest"}
        consumer = driver.consumer(settings, "log")
        wait_for(partial(driver.poll, consumer), "the consumer to join")
        driver.begin(producer := new_producer(driver, cluster, group))
        with refused(POLICY):
            driver.send_offset(producer, consumer, "log", 0)
    t.abort()
    assert t.send_offset(group, "wide", 0) == "OK"


def test_batches_that_wait_for_the_coordinator_count_against_the_memory_pool(tmp_path):
    def flood(producer):
        request = producer.request("log", bytes(7 * MIB))
        with Broker(cluster.brokers) as own:
            for _ in range(4):
                own.socket.sendall(wire.framed(wire.encode(request)))
            return {
                own.receive(request).responses[0].partition_responses[0].error_code
                for _ in range(4)
            }

    with Cluster(tmp_path, size=1, with_launcher=True) as cluster, Broker(cluster.brokers) as b:
        [node] = cap(cluster).nodes
        producers = [initialised(b, f"id-{number}") for number in range(40)]
        with node.faulty(Control.SYNCS_HANG, 1), ThreadPoolExecutor(len(producers)) as threads:
            assert set().union(*threads.map(flood, producers)) == {19}  # NOT_ENOUGH_REPLICAS
        assert 200 < peak_mib(node) < 500
