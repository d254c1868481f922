import pytest

from tests.kafka import wire
from tests.kafka.wire import FOREVER_MS, Connection, batch, batches_in, records_in


def start_polling(connection, request):
    """Returns once the node has the request, since it reads the two together."""
    first = wire.api_versions()
    connection.send(first, request)
    connection.receive(first)


@pytest.mark.parametrize("limit", [-5, 0, 1, 100])
def test_one_whole_batch_comes_whatever_the_limit(kafka, topic, limit):
    for value in (b"a", b"b"):
        kafka.write(topic, batch(value * 5000, value))
    for options in ({"each": limit}, {"max_bytes": limit}):
        found = kafka.read(topic, 1, max_wait_ms=FOREVER_MS, **options)
        assert records_in(found) == [(0, b"a" * 5000), (1, b"a")]


def test_only_the_first_batch_may_pass_the_limit(single, kafka, topic_name):
    single.create_topic(topic_name, 3)
    for partition in (1, 2):
        kafka.write(topic_name, batch(bytes(5000)), partition=partition)
    for limit, counts in [(100, [0, 1, 0]), (6000, [0, 1, 0]), (11_000, [0, 1, 1])]:
        request = wire.fetch(topic_name, partitions=(0, 1, 2), max_bytes=limit)
        found = kafka.ask(request).responses[0].partitions
        assert [len(records_in(partition)) for partition in found] == counts
        assert [partition.high_watermark for partition in found] == [0, 1, 1]


def test_a_full_reply_does_not_wait_for_min_bytes(kafka, topic):
    kafka.write(topic, batch(bytes(5000)))
    found = kafka.read(topic, max_bytes=100, min_bytes=1 << 20, max_wait_ms=FOREVER_MS)
    assert len(records_in(found)) == 1


def test_a_backlog_does_not_wait_for_min_bytes_that_whole_batches_cannot_fill(kafka, topic):
    for _ in range(4):
        kafka.write(topic, batch(bytes(300_000)))
    found = kafka.read(topic, each=1 << 20, min_bytes=1 << 20, max_wait_ms=FOREVER_MS)
    assert len(records_in(found)) == 3


def test_a_poll_ends_empty_when_its_time_is_up(kafka, topic):
    found = kafka.read(topic, max_wait_ms=20)
    assert (found.error_code, found.high_watermark, records_in(found)) == (0, 0, [])


def test_a_poll_waits_for_min_bytes(single, kafka, topic):
    request = wire.fetch(topic, min_bytes=1000, max_wait_ms=FOREVER_MS)
    start_polling(kafka, request)
    with Connection(single.brokers) as writer:
        writer.write(topic, batch(b"small"))
        writer.write(topic, batch(bytes(1000)))
    found = kafka.receive(request).responses[0].partitions[0]
    assert records_in(found) == [(0, b"small"), (1, bytes(1000))]


def test_a_poll_ends_when_its_topic_is_deleted(single, kafka, topic):
    request = wire.fetch(topic, max_wait_ms=FOREVER_MS)
    start_polling(kafka, request)
    single.admin.delete_topic(topic)
    assert kafka.receive(request).responses[0].partitions[0].error_code == 3


@pytest.mark.parametrize(
    ("offset", "epoch", "code"),
    [(-1, -1, 1), (1, -1, 1), (2**63 - 1, 1, 1), (0, 0, 74), (0, 2, 75)],
)
def test_a_refusal_does_not_wait(kafka, topic, offset, epoch, code):
    assert kafka.read(topic, offset, epoch=epoch, max_wait_ms=FOREVER_MS).error_code == code


def test_an_offset_by_time_is_the_first_record_that_is_new_enough(kafka, topic):
    assert kafka.find(topic, 0).offset == -1
    for timestamps in ([100, 300], [200, 250], [400, 350, 500]):
        kafka.write(topic, batch(*[b""] * len(timestamps), timestamps=timestamps))
    expected = {0: (0, 100), 101: (1, 300), 300: (1, 300), 301: (4, 400), 401: (6, 500)}
    for time, place in (expected | {501: (-1, -1), 2**63 - 1: (-1, -1)}).items():
        found = kafka.find(topic, time)
        assert (found.error_code, found.offset, found.timestamp) == (0, *place)
    assert kafka.find(topic, -3).error_code == 35
    for time, since, offset in [(-4, 8, 0), (-5, 9, -1), (-6, 11, -1)]:
        assert kafka.find(topic, time, version=since - 1).error_code == 35
        found = kafka.find(topic, time, version=since)
        assert (found.error_code, found.offset) == (0, offset)
    assert kafka.find(topic, -7, version=11).error_code == 35
    assert kafka.find("missing", -1).error_code == 3


def test_epochs_can_be_asked_for_but_their_markers_are_never_seen(make_cluster):
    cluster = make_cluster(size=1)
    epochs = []
    for values in ([b"a", b"b"], [], [b"c"], []):
        if epochs:
            cluster.nodes[0].restart()
            cluster.wait_healthy()
        epochs.append(cluster.partition("log")["epoch"])
        with Connection(cluster.brokers) as kafka:
            for value in values:
                assert kafka.write("log", batch(value)).error_code == 0
    with Connection(cluster.brokers) as kafka:
        seen = []
        while len(seen) < 3:
            found = kafka.read("log", len(seen), max_wait_ms=FOREVER_MS)
            assert not any(each.is_control_batch for each in batches_in(found))
            seen += records_in(found)
        assert seen == [(0, b"a"), (1, b"b"), (2, b"c")]
        assert batches_in(kafka.read("log", 3)) == []

        def end_of(epoch, current=-1):
            found = kafka.ask(wire.epoch_end("log", epoch, current=current)).topics[0].partitions[0]
            return found.error_code, found.leader_epoch, found.end_offset

        ends = [(0, epoch, end) for epoch, end in zip(epochs, [2, 2, 3, 3], strict=True)]
        assert [end_of(epoch) for epoch in epochs] == ends
        assert end_of(epochs[2] - 1) == ends[1]
        assert end_of(epochs[-1] + 1) == end_of(-1) == (0, -1, -1)
        assert end_of(epochs[0], current=epochs[0]) == (74, -1, -1)


def test_a_poll_of_many_partitions_gets_the_one_that_is_written(single, kafka, topic_name):
    """The node remembers which had nothing, and reads only the others again."""
    single.create_topic(topic_name, 40)
    request = wire.fetch(topic_name, partitions=range(40), min_bytes=1000, max_wait_ms=FOREVER_MS)
    start_polling(kafka, request)
    with Connection(single.brokers) as writer:
        writer.write(topic_name, batch(b"small"), partition=20)
        writer.write(topic_name, batch(bytes(1000)), partition=39)
    found = kafka.receive(request).responses[0].partitions
    assert [each.partition_index for each in found] == list(range(40))
    news = {each.partition_index: records_in(each) for each in found if each.high_watermark}
    assert news == {20: [(0, b"small")], 39: [(0, bytes(1000))]}


def test_a_poll_of_many_partitions_ends_when_their_topic_is_deleted(single, kafka, topic):
    request = wire.fetch(topic, partitions=[0] * 20_000, max_wait_ms=FOREVER_MS)
    start_polling(kafka, request)
    single.admin.delete_topic(topic)
    assert kafka.receive(request).responses[0].partitions[-1].error_code in (3, 6)


def test_other_requests_are_served_during_a_long_fetch(single, kafka, topic):
    """Each entry searches the log, and the last can find its record only if it is written first."""
    with Connection(single.brokers) as writer:
        for _ in range(100):
            writer.write(topic, batch(b"a", b"b"))
        request = wire.fetch(topic, 199, partitions=[0] * 6000, each=1)
        request.topics[0].partitions[-1].fetch_offset = 200
        start_polling(kafka, request)
        writer.write(topic, batch(b"meanwhile"))
    *repeats, last = kafka.receive(request).responses[0].partitions
    assert {records_in(each)[0] for each in repeats} == {(198, b"a")}
    assert records_in(last) == [(200, b"meanwhile")]
