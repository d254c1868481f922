import pytest

from tests.http.calls import call
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.records.batch import body_checksum
from tinylog_raft.records.codec import Record, encode_batch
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
        ({"sequence": 1}, "out_of_sequence"),
        ({"epoch": 2**15}, "invalid_request"),
        ({"ofset": 0}, "invalid_request"),
    ]:
        assert [copier.copy(node, **changes) for node in range(3)] == [error] * 3, changes
    assert copier.copy() == 0
