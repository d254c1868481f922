"""A connection with too much unanswered is not read until it catches up."""

import pytest
from kafka.protocol.consumer import LeaveGroupRequest

from tests.groups import clients as groups
from tests.kafka import wire
from tests.kafka.wire import Connection, batch
from tests.limits.capped import MIB
from tests.limits.exact import write_of_size
from tinylog_raft.testing.waiting import wait_for

POLL_BYTES = 4096  # A waiting fetch counts for more than its length, but for less than this.


def offset_of(answer):
    return answer.responses[0].partition_responses[0].base_offset


def wait_for_end(kafka, topic, end):
    wait_for(lambda: kafka.end(topic) >= end, f"{end} records")


@pytest.mark.parametrize(
    ("size", "is_read"), [(64 * MIB - POLL_BYTES, True), (64 * MIB + 1, False)]
)
def test_the_bytes_behind_a_poll(single, topic, size, is_read):
    single.create_topic(quiet := f"{topic}-quiet", fsync="never")
    poll = wire.fetch(quiet, max_wait_ms=wire.FOREVER_MS)
    writes = [write_of_size(topic, 8 * MIB) for _ in range(7)]
    writes.append(write_of_size(topic, size - 56 * MIB - len(wire.encode(poll))))
    last = wire.produce(topic, batch(b"last"))
    with Connection(single.brokers) as kafka, Connection(single.brokers) as other:
        kafka.send(poll, *writes, last)
        wait_for_end(other, topic, 9 if is_read else 8)
        other.write(topic, batch(b"sent later"))
        other.write(quiet, batch(b"ends the poll"))
        polled = wire.records_in(kafka.receive(poll).responses[0].partitions[0])
        assert polled == ([(0, b"ends the poll")] if is_read else [])
        assert [offset_of(kafka.receive(write)) for write in writes] == list(range(8))
        assert offset_of(kafka.receive(last)) == (8 if is_read else 9)
    single.admin.delete_topic(quiet)


@pytest.mark.parametrize(("count", "is_read"), [(31, True), (32, False)])
def test_requests_other_than_produce_and_fetch(single, topic, count, is_read):
    """Joins stay unanswered until the group's first member leaves."""
    group = topic
    first = groups.ask(single, group, groups.join(group)).member_id
    joins, last = [groups.join(group) for _ in range(count)], wire.produce(topic, batch(b"last"))
    with Connection(single.brokers) as kafka, Connection(single.brokers) as other:
        kafka.send(*joins, last)
        wait_for(lambda: len(groups.describe(single, group).members) == 1 + count, "every join")
        wait_for_end(other, topic, 1 if is_read else 0)
        other.write(topic, batch(b"sent later"))
        leave = wire.build(LeaveGroupRequest, 1, group_id=group, member_id=first)
        assert other.ask(leave).error_code == 0
        assert not any(kafka.receive(join).error_code for join in joins)
        assert offset_of(kafka.receive(last)) == (0 if is_read else 1)
