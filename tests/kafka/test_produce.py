import pytest
from crc32c import crc32c
from kafka.protocol.producer import ProduceRequest

from tests.kafka import wire
from tests.kafka.wire import batch, records_in

GOOD = batch(b"one", b"two")


def patched(at, new):
    """Change a batch and recompute its checksum, so that only the change is wrong."""
    data = GOOD[:at] + new + GOOD[at + len(new) :]
    return data[:17] + crc32c(data[21:]).to_bytes(4) + data[21:]


def test_each_acks_writes_and_only_0_is_not_answered(kafka, topic):
    kafka.send(wire.produce(topic, batch(b"0"), acks=0))
    assert kafka.write(topic, batch(b"1"), acks=1).base_offset == 1
    assert kafka.write(topic, batch(b"all"), acks=-1).base_offset == 2
    assert kafka.write(topic, batch(b"2"), acks=2).error_code == 21
    assert records_in(kafka.read(topic)) == [(0, b"0"), (1, b"1"), (2, b"all")]


def test_a_refused_write_with_acks_0_closes_the_connection(kafka):
    kafka.send(wire.produce("missing", GOOD, acks=0))
    assert kafka.read_frame() is None


@pytest.mark.parametrize(
    ("data", "code", "reason"),
    [
        pytest.param(GOOD[:-2] + b"!\0", 2, "checksum", id="checksum"),
        pytest.param(None, 87, "too short", id="null"),
        pytest.param(GOOD[:-1], 87, "one whole batch", id="cut"),
        pytest.param(GOOD + GOOD, 87, "one whole batch", id="two"),
        pytest.param(patched(16, b"\1"), 87, "format 1", id="old format"),
        pytest.param(patched(22, b"\x20"), 87, "control", id="control"),
        pytest.param(patched(22, b"\x10"), 87, "producer id", id="transaction"),
        pytest.param(patched(22, b"\1"), 87, "gzip", id="not gzip"),
        pytest.param(patched(22, b"\7"), 87, "unknown compression", id="compression"),
        pytest.param(patched(60, b"\3"), 87, "3 records", id="count"),
        pytest.param(patched(61, b"\x7e"), 87, "record", id="record length"),
    ],
)
def test_a_bad_batch_is_refused_and_the_next_is_taken(kafka, topic, data, code, reason):
    refusal = kafka.write(topic, data)
    assert (refusal.error_code, refusal.base_offset) == (code, -1)
    assert reason in refusal.error_message
    assert kafka.write(topic, GOOD).base_offset == 0


def test_the_batch_limit_is_exact(single, kafka, topic_name):
    largest = batch(bytes(2000))
    single.create_topic(topic_name, max_batch_bytes=len(largest))
    refusal = kafka.write(topic_name, batch(bytes(2001)))
    assert refusal.error_code == 10
    assert f"max_batch_bytes={len(largest)}" in refusal.error_message
    assert kafka.write(topic_name, largest).base_offset == 0


def test_a_long_refusal_is_still_utf_8(kafka):
    for name in ("é" * 2000, "x" + "é" * 2000):
        assert kafka.write(name, GOOD).error_message.endswith("é")


def test_each_partition_of_a_request_has_its_own_outcome(single, kafka, topic_name):
    single.create_topic(topic_name, 2)
    data = [{"index": n, "records": b} for n, b in [(1, GOOD), (0, b"x"), (-1, GOOD), (1, GOOD)]]
    topics = [{"name": name, "partition_data": data} for name in (topic_name, "missing")]
    request = wire.build(ProduceRequest, 8, acks=-1, timeout_ms=60_000, topic_data=topics)
    known, missing = (topic.partition_responses for topic in kafka.ask(request).responses)
    outcomes = [(p.index, p.error_code, p.base_offset) for p in known]
    assert outcomes == [(1, 0, 0), (0, 87, -1), (-1, 3, -1), (1, 0, 2)]
    assert [p.error_code for p in missing] == [3] * 4


def test_an_idempotent_producer_may_repeat_but_not_skip(kafka, topic):
    producer = kafka.ask(wire.init_producer_id()).producer_id

    def write(sequence, epoch=0):
        outcome = kafka.write(topic, batch(b"a", b"b", producer=(producer, epoch, sequence)))
        return outcome.error_code, outcome.base_offset

    assert write(2) == (19, -1)
    written = [(0, sequence) for sequence in range(0, 10, 2)]
    assert [write(sequence) for _, sequence in written] == written
    assert [write(sequence) for _, sequence in written] == written
    assert write(12) == (45, -1)
    assert write(0, epoch=1) == (0, 10)
    assert write(10) == (47, -1)
    assert kafka.end(topic) == 12


def test_a_producer_whose_records_may_have_been_lost_hears_of_a_gap(kafka, topic):
    data = batch(b"a", producer=(kafka.ask(wire.init_producer_id()).producer_id, 0, 2))
    assert kafka.write(topic, data, acks=1).error_code == 45


def test_an_unknown_producer_goes_on_with_its_retry(kafka, topic):
    producer = kafka.ask(wire.init_producer_id()).producer_id
    batches = [batch(b"a", producer=(producer, 0, sequence)) for sequence in (4, 5)]
    assert [kafka.write(topic, data).error_code for data in batches] == [19, 19]
    assert [kafka.write(topic, data).base_offset for data in batches * 2] == [0, 1] * 2


def test_a_repeat_of_an_uncommitted_batch_gets_its_offset(kafka, topic):
    data = batch(b"a", producer=(kafka.ask(wire.init_producer_id()).producer_id, 0, 0))
    requests = [wire.produce(topic, data) for _ in range(3)]
    kafka.send(*requests)
    outcomes = [kafka.receive(r).responses[0].partition_responses[0] for r in requests]
    assert [(o.error_code, o.base_offset) for o in outcomes] == [(0, 0)] * 3
    assert kafka.end(topic) == 1


def test_batches_sent_behind_a_passing_refusal_share_it(single, kafka, topic_name):
    producer = kafka.ask(wire.init_producer_id()).producer_id

    def write(sequence):
        return kafka.write(topic_name, batch(b"a", b"b", producer=(producer, 0, sequence)))[1]

    assert write(0) == 3
    single.create_topic(topic_name)
    # Out of sequence, 45, would make librdkafka renumber batches that may be written already.
    assert [write(2), write(4)] == [3, 3]
    assert write(2) == 19  # It must not overtake the first.
    assert [write(0), write(2), write(4)] == [0, 0, 0]
