"""Worker processes that share a topic, while they and the nodes are killed."""

import contextlib
import signal
import sys
import threading
from pathlib import Path

import pytest

from tests.client.reading import fill, state
from tests.groups.clients import coordinator
from tests.programs import Program
from tinylog_raft import Client
from tinylog_raft.testing.waiting import wait_for

pytestmark = pytest.mark.long

WORKER = Path(__file__).parents[2] / "examples" / "worker.py"
PARTITIONS = 6

BLOCKING = """
import os, time
from tinylog_raft import Client
with Client() as log, log.subscribe("orders", group="billing") as orders:
    for order in orders:
        time.sleep(0.01)
        os.write(1, order.value + b"\\n")
"""
ASYNC = """
import asyncio, os
from tinylog_raft import AsyncClient
async def main():
    async with AsyncClient() as log, log.subscribe("orders", group="billing") as orders:
        async for order in orders:
            await asyncio.sleep(0.01)
            os.write(1, order.value + b"\\n")
asyncio.run(main())
"""
LIBRDKAFKA = """
import os
from confluent_kafka import Consumer
servers = os.environ["TINYLOG_BROKERS"]
consumer = Consumer(
    {"bootstrap.servers": servers, "group.id": "billing", "auto.offset.reset": "earliest"}
)
consumer.subscribe(["orders"])
while True:
    if (message := consumer.poll(1)) is not None and not message.error():
        os.write(1, message.value() + b"\\n")
"""


@pytest.fixture
def log(cluster):
    cluster.create_topic("orders", PARTITIONS)
    with Client(cluster.brokers) as log:
        yield log


@pytest.fixture
def python(cluster):
    with contextlib.closing(Program(sys.executable)) as program:
        program.env["TINYLOG_BROKERS"] = cluster.brokers
        yield program


@contextlib.contextmanager
def ordering(log):
    """Append orders until the block ends. Yield the list of those that were acknowledged."""
    sent, stop = [], threading.Event()

    def run():
        while not stop.wait(0.2):
            more = range(len(sent), len(sent) + PARTITIONS)
            fill(log, "orders", more, PARTITIONS)
            sent.extend(more)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield sent
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()


def wait_for_members(log, count):
    def is_stable():
        is_known = any(each["group"] == "billing" for each in log.list_groups())
        return is_known and state(log, "billing") == ("Stable", count)

    wait_for(is_stable, f"{count} members")


def test_two_workers_and_librdkafka_miss_nothing(cluster, log, python, tmp_path):
    def start(number):
        with (tmp_path / f"{number}.out").open("ab") as output:
            source = (BLOCKING, ASYNC, LIBRDKAFKA)[number]
            return python.start("-c", source, stdout=output, stderr=None)

    def handled(number):
        return list(map(int, (tmp_path / f"{number}.out").read_text().split()))

    def wait_for_work(*members):
        before = {member: len(handled(member)) for member in members}
        wait_for(lambda: all(len(handled(m)) > before[m] + 5 for m in members), "more work")

    workers = [start(number) for number in range(3)]
    wait_for_members(log, 3)
    with ordering(log) as sent:
        wait_for_work(0, 1, 2)
        shares = [{order % PARTITIONS for order in handled(number)} for number in range(3)]
        assert sorted(index for share in shares for index in share) == list(range(PARTITIONS))
        workers[0].kill()
        wait_for_members(log, 2)
        wait_for_work(1, 2)
        workers[0] = start(0)
        wait_for_work(0, 1, 2)
        coordinator(cluster, "billing").kill()
        wait_for_work(0, 1, 2)
    wait_for(lambda: {*handled(0), *handled(1), *handled(2)} == set(sent), "every order")
    assert [worker.poll() for worker in workers] == [None] * 3


@pytest.mark.timeout(400)
def test_the_worker_example_is_exact(cluster, log, python):
    def start(name):
        return python.start(WORKER, name, stderr=None)

    def invoiced():
        return sorted(int(record.value.split()[-1]) for record in log.read_all("invoices"))

    def wait_for_work():
        orders = set(sent)
        wait_for(lambda: len(sent) > len(orders) and orders < set(invoiced()), "invoices", 120)

    cluster.create_topic("invoices", 2)
    workers = [start("one"), start("two")]
    wait_for_members(log, 2)
    with ordering(log) as sent:
        wait_for_work()
        workers[0].kill()
        workers[0] = start("one")
        wait_for_work()
        for node in cluster.nodes:  # One of them is each coordinator, and each leader.
            node.kill()
            wait_for_work()
            node.start()
            cluster.wait_healthy()
        workers[1].send_signal(signal.SIGSTOP)
        wait_for_members(log, 1)
        workers[1].send_signal(signal.SIGCONT)
        wait_for_members(log, 2)
        wait_for_work()
    wait_for(lambda: set(invoiced()) == set(sent), "every invoice")
    assert invoiced() == sent
    assert [worker.poll() for worker in workers] == [None] * 2
