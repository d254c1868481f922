import asyncio
import contextlib
from unittest.mock import patch

import pytest

from tests.cli.streaming import Stream
from tests.client.reading import fill, numbers, state, take
from tinylog_raft import (
    AsyncClient,
    BatchTooLargeError,
    Client,
    ProducerFencedError,
    Record,
    TransactionAbortedError,
    UnknownOutcomeError,
)
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.client.kafka.coordinators import Coordinators
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.client.transaction import Producers
from tinylog_raft.protocol.api_keys import ApiKey
from tinylog_raft.records.codec import encode_batch
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def output(log, topic_name):
    log.create_topic(f"{topic_name}-out")
    return f"{topic_name}-out"


@pytest.fixture
def orders(log, topic_name, group):
    fill(log, topic_name, range(3))
    with log.subscribe(topic_name, group=group, auto_commit=False) as orders:
        yield orders


def wait_for_numbers(log, topic, expected):
    """A commit is acknowledged before its markers are written."""
    wait_for(lambda: len(log.read_all(topic)) >= len(expected), "the markers")
    assert numbers(log.read_all(topic)) == expected


def copy(log, orders, output):
    order = next(orders)
    with log.transaction(output, subscription=orders) as tx:
        tx.append(output, order.value)
    return int(order.value)


@contextlib.contextmanager
def losing(api_key, is_delivered, then=lambda: None, times=10**9):
    """The network loses some requests of one kind, or only their answers."""
    call, losses = Connections.call, iter(range(times))

    def lossy(self, address, message):
        if message.api_key != api_key or next(losses, None) is None:
            return call(self, address, message)
        if is_delivered:
            call(self, address, message)
        then()
        raise ConnectionResetError

    with patch.object(Connections, "call", lossy):
        yield


def test_it_appends_to_several_topics_all_or_nothing(log, topic_name, output):
    log.create_topic(topic_name, 2, config={"max_batch_bytes": "1KiB"})

    def write(first, last_value):
        with log.transaction(output) as tx:
            tx.append_many(topic_name, map(str, range(first, first + 300)), partition=1)
            tx.append(output, str(first))
            tx.append(topic_name, last_value, partition=1)

    for bad, error in [(5, TypeError), (bytes(2000), BatchTooLargeError)]:
        with pytest.raises(error):
            write(1000, bad)
    write(0, "300")
    write(301, "601")
    wait_for_numbers(log, topic_name, list(range(602)))
    wait_for_numbers(log, output, [0, 301])


def test_readers_hide_markers_and_what_is_aborted_or_open(shared_cluster, log, output, tinylog):
    stream = Stream(tinylog, shared_cluster, output)
    with contextlib.closing(Cluster(shared_cluster.admin)) as cluster:
        producer = TransactionalProducer(output, cluster)
        for values, end in [
            ([0, 1], producer.commit),
            ([2], producer.abort),
            ([3], producer.commit),
            ([4, 5], producer.abort),
            ([6], lambda: None),
        ]:
            producer.begin()
            batch = encode_batch([Record(0, 0, None, b"%d" % n, []) for n in values])
            producer.write(output, {0: [batch]})
            end()
        log.append(output, "7")

        for isolation, expected in [("read_committed", [0, 1, 3]), ("read_uncommitted", range(8))]:
            expected, level = list(expected), {"isolation": isolation}
            assert numbers(log.read(output, **level)) == expected
            assert numbers(log.read_all(output, **level)) == expected
            assert numbers([log.latest(output, **level)]) == expected[-1:]
            tail = log.tail(output, **level)
            assert numbers(next(tail) for _ in expected) == expected
            with log.subscribe(output, **level) as records:
                assert numbers(take(records, len(expected)) + records.poll(wait=0)) == expected
            assert list(map(int, stream.consume("--isolation", isolation).split())) == expected
        assert stream.consume("-o", "-2") == b"1\n3\n"
        assert stream.consume("-g", output) == b"0\n1\n3\n"
        assert log.committed_offsets(output, output) == {0: 10}  # This is past the last marker.
        with log.subscribe(output, start="latest") as records:
            producer.commit()
            assert numbers(take(records, 2)) == [6, 7]


def test_after_a_failure_its_records_are_delivered_again(log, orders, output, topic_name, group):
    assert copy(log, orders, output) == 0
    with contextlib.suppress(KeyError), log.transaction(output, subscription=orders) as tx:
        tx.append(output, next(orders).value)
        raise KeyError
    retry = log.transaction(output, subscription=orders)
    with pytest.raises(RuntimeError, match="twice"), retry as tx:
        tx.append(output, "1")
    with log.transaction(output, subscription=orders) as tx:  # It may be read inside the block.
        tx.append(output, next(orders).value)
    assert copy(log, orders, output) == 2
    wait_for_numbers(log, output, [0, 1, 2])
    wait_for(lambda: log.committed_offsets(group, topic_name) == {0: 3}, "the offsets")


def test_ctrl_c_in_a_commit_leaves_nothing_open_at_the_exit(shared_cluster, log, output):
    with (
        patch.object(TransactionalProducer, "commit", side_effect=KeyboardInterrupt),
        patch.object(Producers, "abort_soon"),  # The exit ends its thread.
        pytest.raises(KeyboardInterrupt),
        Client(shared_cluster.brokers, timeout=400) as worker,
        worker.transaction(output) as tx,
    ):
        tx.append(output, "9")
    log.append(output, "0")
    wait_for_numbers(log, output, [0])


def test_it_commits_no_offset_to_a_recreated_topic(log, orders, output, topic_name, group):
    held = take(orders, 2)
    log.delete_topic(topic_name)
    fill(log, topic_name, range(3, 6))
    with log.transaction(output, subscription=orders) as tx:
        tx.append_many(output, [order.value for order in held])
    orders.close()
    with log.subscribe(topic_name, group=group) as successor:
        assert numbers([next(successor)]) == [3]


def test_it_needs_a_subscription_that_commits_nothing_else(log, output, group):
    for options, advice in [({}, "with a group"), ({"group": group}, "auto_commit=False")]:
        with (
            log.subscribe(output, **options) as records,
            pytest.raises(ValueError, match=advice),
            log.transaction(output, subscription=records),
        ):
            pass


def test_a_fenced_client_never_takes_its_id_back(shared_cluster, log, output):
    def write(client, value):
        with client.transaction(output) as tx:
            tx.append(output, value)

    write(log, "0")
    with Client(shared_cluster.brokers) as newer:
        write(newer, "1")
        for _ in range(2):
            with pytest.raises(ProducerFencedError):
                write(log, "9")
        write(newer, "2")
    wait_for_numbers(log, output, [0, 1, 2])


def test_a_producer_goes_on_after_its_transaction_has_timed_out(shared_cluster, log, output):
    with contextlib.closing(Cluster(shared_cluster.admin)) as cluster:
        producer = TransactionalProducer(output, cluster, timeout_s=1)
        producer.begin()
        producer.write(output, {0: [encode_batch([Record(0, 0, None, b"9", [])])]})
        log.append(output, "0")
        wait_for_numbers(log, output, [0])
        with pytest.raises(TransactionAbortedError):
            producer.commit()
        producer.begin()  # This raises if the producer is fenced.


def test_it_aborts_if_the_group_has_dropped_its_member(shared_cluster, log, orders, output, group):
    order = next(orders)
    with contextlib.closing(Cluster(shared_cluster.admin)) as cluster:
        coordinators = cluster.coordinators(Coordinators)
        [member] = coordinators.get(group, group_requests.describe(group)).members
        coordinators.get(group, group_requests.leave(group, member.id))
    with pytest.raises(TransactionAbortedError), log.transaction(output, subscription=orders) as tx:
        tx.append(output, order.value)
    assert copy(log, orders, output) == 0
    wait_for_numbers(log, output, [0])
    assert numbers(log.read(output, isolation="read_uncommitted")) == [0, 0]


def test_it_aborts_if_its_records_are_from_before_a_rebalance(log, orders, output, group):
    held = take(orders, 3)
    with log.subscribe(output, group=group):
        wait_for(lambda: orders.poll(wait=0), "the same records in the next generation")
        assert state(log, group) == ("Stable", 2)
        transaction = log.transaction(output, subscription=orders)
        with pytest.raises(TransactionAbortedError, match="took back"), transaction as tx:
            tx.append_many(output, [order.value for order in held])
        assert copy(log, orders, output) == 0
    wait_for_numbers(log, output, [0])


def test_a_new_member_waits_for_offsets_that_are_pending(shared_cluster, log, orders, topic_name):
    next(orders)
    with contextlib.closing(Cluster(shared_cluster.admin)) as cluster:
        producer = TransactionalProducer(topic_name, cluster)
        producer.begin()
        with orders._membership().committing() as progress:
            producer._add_offsets(progress)
        orders.close()
        with log.subscribe(topic_name, group=progress.member.group) as successor:
            wait_for(lambda: state(log, progress.member.group) == ("Stable", 1), "its assignment")
            assert successor.poll(wait=0.5) == []
            producer.commit()
            assert numbers(take(successor, 2)) == [1, 2]


@pytest.mark.parametrize("api_key", [ApiKey.PRODUCE, ApiKey.TXN_OFFSET_COMMIT, ApiKey.END_TXN])
def test_a_lost_answer_repeats_nothing(log, orders, output, api_key):
    with losing(api_key, is_delivered=True, times=2):
        assert [copy(log, orders, output) for _ in range(2)] == [0, 1]
    wait_for_numbers(log, output, [0, 1])


def test_a_commit_that_is_fenced_on_its_retry_is_not_called_aborted(shared_cluster, log, output):
    def take_over():
        with Client(shared_cluster.brokers) as newer, newer.transaction(output):
            pass

    with (
        losing(ApiKey.END_TXN, is_delivered=True, then=take_over, times=1),
        pytest.raises(UnknownOutcomeError),
        log.transaction(output) as tx,
    ):
        tx.append(output, "0")
    wait_for_numbers(log, output, [0])


@pytest.mark.long
@pytest.mark.parametrize("is_delivered", [False, True])
def test_an_unknown_outcome_is_settled_by_the_offsets(
    shared_cluster, topic_name, group, output, is_delivered
):
    with Client(shared_cluster.brokers, timeout=5) as log:
        fill(log, topic_name, range(3))
        with log.subscribe(topic_name, group=group, auto_commit=False) as orders:
            with losing(ApiKey.END_TXN, is_delivered), pytest.raises(UnknownOutcomeError):
                copy(log, orders, output)
            assert copy(log, orders, output) == int(is_delivered)
            while copy(log, orders, output) < 2:
                pass
        wait_for_numbers(log, output, [0, 1, 2])


def test_the_async_twin(shared_cluster, log, topic_name, group, output):
    async def main():
        async with (
            AsyncClient(shared_cluster.brokers) as log,
            log.subscribe(topic_name, group=group, auto_commit=False) as orders,
        ):
            for fails in (False, True, False):
                order = await anext(orders)
                with contextlib.suppress(ZeroDivisionError):
                    async with log.transaction(output, subscription=orders) as tx:
                        await tx.append(output, order.value)
                        assert 1 / (not fails)

    fill(log, topic_name, range(3))
    asyncio.run(main())
    wait_for_numbers(log, output, [0, 1])
    wait_for(lambda: log.committed_offsets(group, topic_name) == {0: 2}, "the offsets")
