from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http.calls import call
from tests.limits.capped import peak_mib
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.records.batch import body_checksum
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.compression import SNAPPY, ZSTD, with_compression
from tinylog_raft.records.runs import MEDIA_TYPE

BATCH = bytes(encode_batch([Record(0, 5, None, value, []) for value in (b"a", b"b")]))


class Copier:
    def __init__(self, cluster, name, producer):
        self.addresses, self.path, self.producer = cluster.addresses, f"/v1/topics/{name}", producer
        cluster.create_topic(name)
        call(self.addresses[0], "POST", f"{self.path}-source/records", BATCH, MEDIA_TYPE)
        producer.begin()
        producer.resume(producer.identity)
        self.body = {"topic": f"{name}-source", "partition": 0, "offset": 0, "sequence": 0}
        self.body |= {"checksum": body_checksum(BATCH), "transactional_id": name}
        self.body |= {"producer": producer.identity.id, "epoch": producer.identity.epoch}

    def copy(self, node=0, **changes):
        path = f"{self.path}/partitions/0/copy"
        status, answer = call(self.addresses[node], "POST", path, self.body | changes)
        return answer["offset" if status == 200 else "error"]

    def store_compressed(self, size, compression):
        """Store a record of that size in the source, and return the fields that copy it."""
        batch = with_compression(encode_batch([Record(0, 5, None, bytes(size), [])]), compression)
        path = f"{self.path}-source/records"
        _, answer = call(self.addresses[0], "POST", path, bytes(batch), MEDIA_TYPE)
        offset = answer["records"][0]["offset"]
        return {"offset": offset, "checksum": body_checksum(batch), "decompress": True}

    def values(self):
        _, page = call(self.addresses[0], "GET", f"{self.path}/partitions/0/records")
        return [record["value"] for record in page["records"]]

    def commit(self):
        self.producer.commit()
        self.producer.wait_for_markers()


@pytest.fixture
def copier(shared_cluster, topic_name):
    cluster = Cluster(AdminClient(shared_cluster.addresses))
    yield Copier(shared_cluster, topic_name, TransactionalProducer(topic_name, cluster))
    cluster.close()


def test_every_node_copies_a_batch_once_for_each_sequence(copier):
    assert [copier.copy(node) for node in range(3)] == [0, 0, 0]
    assert copier.copy(sequence=2, decompress=True) == 2
    assert copier.values() == []
    copier.commit()
    assert copier.values() == ["a", "b", "a", "b"]
    assert copier.copy(sequence=4) == "stale_producer"


def test_a_wrong_copy_writes_nothing(copier):
    for changes, error in [
        ({"checksum": 1}, "no_record"),
        ({"offset": 1}, "no_record"),
        ({"offset": 3}, "no_record"),
        ({"partition": 1}, "no_record"),
        ({"topic": "no/such?topic"}, "no_record"),
        ({"transactional_id": "another"}, "stale_producer"),
        ({"target_id": "A" * 22}, "conflict"),
        ({"sequence": 1}, "out_of_sequence"),
        ({"epoch": 2**15}, "invalid_request"),
        ({"ofset": 0}, "invalid_request"),
    ]:
        assert [copier.copy(node, **changes) for node in range(3)] == [error] * 3, changes
    assert copier.copy() == 0


@pytest.mark.parametrize("compression", [SNAPPY, ZSTD])
def test_a_copy_expands_no_further_than_the_target_accepts(copier, compression):
    body = copier.body | copier.store_compressed(9 << 20, compression)
    _, answer = call(copier.addresses[0], "POST", f"{copier.path}/partitions/0/copy", body)
    assert "may hold at most 8 MiB" in answer["message"]


@pytest.mark.long
def test_copies_that_expand_stay_within_the_memory_pool(cluster):
    kafka = Cluster(AdminClient(cluster.addresses))
    copier = Copier(cluster, "large", TransactionalProducer("large", kafka, 600))
    cluster.admin.alter_topic("large", {"max_batch_bytes": "64MiB"})
    fields, leader = copier.store_compressed(60 << 20, ZSTD), cluster.leader("large")
    before, node = peak_mib(leader), cluster.addresses.index(leader.address)
    with ThreadPoolExecutor(16) as pool:
        offsets = list(pool.map(lambda _: copier.copy(node, **fields), range(16)))
    kafka.close()
    assert offsets == [0] * 16
    assert peak_mib(leader) - before < 500
