"""Bodies of raw batches: the limit itself is taken, and one more is refused."""

import pytest

from tests.http.calls import call
from tests.kafka.wire import Connection
from tests.limits.capped import MIB
from tests.limits.exact import batch_of_size
from tests.records.dense import batch_of, empty_records, with_headers
from tinylog_raft.records.runs import MEDIA_TYPE

TOO_LARGE = 10


def append(cluster, topic, body):
    return call(cluster.brokers, "POST", f"/v1/topics/{topic}/records", body, MEDIA_TYPE)


JOINED = {
    "records": (100_000, lambda n: batch_of(empty_records(n), n)),
    "headers": (250_000, lambda n: batch_of(with_headers(n), 1)),
}


@pytest.mark.parametrize("what", JOINED)
def test_joined_batches(single, topic, what):
    limit, batch_with = JOINED[what]
    half = bytes(batch_with(limit // 2))
    status, refusal = append(single, topic, half + batch_with(limit // 2 + 1))
    assert (status, f"{limit} {what}" in refusal["message"]) == (413, True)
    status, answer = append(single, topic, half + half)
    assert (status, answer["records"][0]["offset"]) == (200, 0)


def test_a_batch_in_a_topic_with_no_limit_of_its_own(single, topic_name):
    single.create_topic(topic_name, fsync="never")
    most, more = batch_of_size(8 * MIB), batch_of_size(8 * MIB + 1)
    with Connection(single.brokers) as kafka:
        assert kafka.write(topic_name, more).error_code == TOO_LARGE
        assert kafka.write(topic_name, most).base_offset == 0
    assert [append(single, topic_name, body)[0] for body in (most, more)] == [200, 413]
    single.admin.delete_topic(topic_name)


def restore(cluster, topic, size):
    """Two batches, so that only the body can be too large."""
    second = (1).to_bytes(8) + batch_of_size(200)[8:]
    path = f"/v1/topics/{topic}/partitions/0/restore"
    return call(cluster.brokers, "POST", path, batch_of_size(size - 200) + second, MEDIA_TYPE)


def test_the_largest_body_of_a_restore(single, topic):
    assert restore(single, topic, 64 * MIB) == (200, {"end": 2})


def test_a_larger_body_is_not_restored(single, topic):
    status, refusal = restore(single, topic, 64 * MIB + 1)
    assert status == 413
    assert "a body has at most" in refusal["message"]
