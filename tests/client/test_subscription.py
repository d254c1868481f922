import asyncio
import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from tests.client.reading import fill, numbers, state, take
from tinylog_raft import (
    AsyncClient,
    Client,
    ConsumerRecord,
    OffsetOutOfRangeError,
    UnknownTopicError,
)
from tinylog_raft.client.kafka.group_requests import SESSION_S
from tinylog_raft.client.kafka.joining import Member
from tinylog_raft.client.values import placed
from tinylog_raft.testing.waiting import wait_for


def test_a_whole_topic_is_read_at_once(log, topic_name):
    log.create_topic(topic_name, 10)
    assert (log.read_all(topic_name), log.read_all_arrow(topic_name).num_rows) == ([], 0)
    fill(log, topic_name, range(101), 10)
    records = log.read_all(topic_name)
    assert [(r.topic, r.partition, r.offset, int(r.value)) for r in records] == sorted(
        (topic_name, n % 10, n // 10, n) for n in range(101)
    )
    table = log.read_all_arrow(topic_name)
    for name in ("partition", "offset", "value"):
        assert table[name].to_pylist() == [getattr(record, name) for record in records]


def test_with_no_group_it_follows_every_partition_of_each_topic(log, topic_name):
    other = f"{topic_name}-b"
    log.create_topic(topic_name, 3)
    fill(log, topic_name, range(6), 3)
    log.append(other, "6", key="k", headers=[("h", "v")], timestamp=7)
    with (
        log.subscribe([topic_name, other]) as everything,
        log.subscribe(topic_name, start="latest") as news,
    ):
        fill(log, topic_name, [7], 3)
        records = take(everything, 8)
        assert sorted(numbers(records)) == list(range(8))
        assert ConsumerRecord(0, 7, b"k", b"6", [(b"h", b"v")], other, 0) in records
        assert (numbers(take(news, 1)), news.poll(wait=0)) == ([7], [])
        with pytest.raises(ValueError, match="with a group"):
            news.commit()


def test_only_finished_records_are_committed(log, topic_name, group):
    fill(log, topic_name, range(10))
    with contextlib.suppress(ZeroDivisionError), log.subscribe(topic_name, group=group) as records:
        for record in records:
            assert 1 / (3 - int(record.value))
    assert log.committed_offsets(group, topic_name) == {0: 3}

    with log.subscribe(topic_name, group=group) as records:
        assert numbers([next(records), next(records)]) == [3, 4]
        wait_for(lambda: log.committed_offsets(group, topic_name) == {0: 4}, "a commit")
    assert log.committed_offsets(group, topic_name) == {0: 4}

    with log.subscribe(topic_name, group=group, auto_commit=False) as records:
        assert numbers(take(records, 3)) == [4, 5, 6]
        records.commit()
        assert log.committed_offsets(group, topic_name) == {0: 7}
        assert numbers([next(records), next(records)]) == [7, 8]
    assert log.committed_offsets(group, topic_name) == {0: 7}
    assert state(log, group) == ("Empty", 0)


def test_a_rebalance_waits_for_the_record_in_hand_and_repeats_none(log, topic_name, group):
    topics = [topic_name, f"{topic_name}-b"]
    for first, topic in zip((0, 20), topics, strict=True):
        log.create_topic(topic, 2)
        fill(log, topic, range(first, first + 20), 2)
    with log.subscribe(topics, group=group) as one:
        seen = take(one, 5)
        with log.subscribe(topics, group=group) as two:
            wait_for(lambda: state(log, group)[0] == "PreparingRebalance", "a rebalance")
            assert two.poll(wait=0) == []
            shares = {one: [], two: []}

            def all_came():
                for member, share in shares.items():
                    share += member.poll(1, wait=0.01)
                return len(seen) + sum(map(len, shares.values())) >= 40 and shares[two]

            wait_for(all_came, "every record")
    assert sorted(numbers(seen + shares[one] + shares[two])) == list(range(40))


def test_the_async_twin_loses_nothing_to_a_cancelled_wait(shared_cluster, topic_name, group):
    async def main():
        async with AsyncClient(shared_cluster.brokers) as log:
            await log.create_topic(topic_name)
            await log.append(topic_name, "old")
            async with log.subscribe(topic_name, group=group, start="latest") as records:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(records), 0.05)
                await log.append_many(topic_name, ["0", "1", "2"])
                seen = []
                async for record in records:
                    seen.append(record)
                    if len(seen) == 3:
                        await records.commit()
                        await records.close()
            return numbers(seen), await log.committed_offsets(group, topic_name)

    assert asyncio.run(main()) == ([0, 1, 2], {0: 4})


def test_closing_the_client_ends_the_loop_and_leaves_the_group(shared_cluster, log, topic_name):
    fill(log, topic_name, [0])
    before = set(threading.enumerate())
    with ThreadPoolExecutor(1) as thread, Client(shared_cluster.brokers) as worker:
        seen = thread.submit(numbers, worker.subscribe(topic_name, group=topic_name))
        wait_for(lambda: log.committed_offsets(topic_name, topic_name) == {0: 1}, "a commit")
    assert (seen.result(), state(log, topic_name)) == ([0], ("Empty", 0))
    wait_for(lambda: set(threading.enumerate()) <= before, "its threads to end")


def test_mistakes_are_named(log, topic_name):
    with pytest.raises(UnknownTopicError):
        log.subscribe(topic_name)
    for bad in [{"topics": []}, {"group": ""}, {"start": "end"}, {"isolation": "committed"}]:
        with pytest.raises(ValueError, match=next(iter(bad))):
            log.subscribe(**{"topics": "log"} | bad)
    fill(log, topic_name, [0])
    with log.subscribe(topic_name) as records:
        take(records, 1)
        log.delete_topic(topic_name)
        with pytest.raises(UnknownTopicError, match="deleted"):
            next(records)


@pytest.mark.long
def test_a_handler_may_outlast_the_session_even_in_a_rebalance(log, topic_name, group):
    fill(log, topic_name, range(2))
    with log.subscribe(topic_name, group=group) as slow:
        next(slow)
        with log.subscribe(topic_name, group=group) as other:
            time.sleep(2 * SESSION_S)  # This is the handler.
            assert other.poll(wait=0) == []
            slow.commit()
            seen = wait_for(lambda: slow.poll(wait=0) + other.poll(wait=0), "the next record")
    assert numbers(seen) == [1]


@pytest.mark.long
@pytest.mark.parametrize("has_group", [False, True])
def test_a_new_partition_is_read_from_its_start(log, topic_name, group, has_group):
    log.create_topic(topic_name)
    with log.subscribe(topic_name, group=group if has_group else None, start="latest") as records:
        fill(log, topic_name, [0])
        assert numbers(take(records, 1)) == [0]
        log.alter_topic(topic_name, {"partitions": 2})
        fill(log, topic_name, [1, 2], 2)
        assert sorted(numbers(take(records, 2))) == [1, 2]


@pytest.mark.parametrize("has_group", [False, True])
def test_a_recreated_topic_is_an_error_and_none_of_it_is_skipped(log, topic_name, group, has_group):
    log.create_topic(topic_name)
    for _ in range(5):  # These are more fetches than a subscription makes ahead of the program.
        log.append(topic_name, bytes(1 << 20))
    with log.subscribe(topic_name, group=group if has_group else None) as records:
        next(records)
        log.delete_topic(topic_name)
        log.create_topic(topic_name)
        fill(log, topic_name, range(10))
        with pytest.raises(UnknownTopicError, match="deleted"):
            take(records, 6)
    assert log.committed_offsets(group, topic_name) in ({}, {0: 0})


def test_an_offset_out_of_range_is_explained_with_no_flag_of_the_cli(log, topic_name, group):
    fill(log, topic_name, range(2))
    with (
        patch.object(Member, "stable_offsets", return_value={0: 9}),
        log.subscribe(topic_name, group=group) as records,
        pytest.raises(OffsetOutOfRangeError, match=r"go from 0 .* to 2") as raised,
    ):
        next(records)
    assert " -" not in str(raised.value)


def test_what_a_signal_handler_raises_in_a_poll_is_not_swallowed(log, topic_name, group):
    def interrupted(topic, partition, records):
        pages_seen.append(partition)
        if len(pages_seen) == 2:
            raise TimeoutError
        wait_for(lambda: subscription._source._assignment.feed.is_ready, "the second page")
        return placed(topic, partition, records)

    log.create_topic(topic_name, 2)
    fill(log, topic_name, range(2), 2)
    pages_seen = []
    with (
        patch("tinylog_raft.client.subscription.placed", interrupted),
        pytest.raises(TimeoutError),
        log.subscribe(topic_name, group=group) as subscription,
    ):
        subscription.poll(wait=60)
    assert log.committed_offsets(group, topic_name) == {0: 0, 1: 0}


def test_a_fork_neither_waits_for_ever_nor_makes_its_parent_leave(log, topic_name, group):
    fill(log, topic_name, range(2))
    with log.subscribe(topic_name, group=group) as records:
        next(records)
        membership = records._source
        with patch("os.getpid", return_value=os.getpid() + 1):
            for use in (records.poll, records.commit):
                with pytest.raises(RuntimeError, match="fork"):
                    use()
            records.close()
        assert state(log, group) == ("Stable", 1)
        membership.close()
