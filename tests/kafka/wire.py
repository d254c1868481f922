"""A bare Kafka connection. kafka-python writes and reads its bytes, so none of ours are trusted."""

import itertools
import socket

from kafka.protocol.admin import CreateTopicsRequest, DeleteTopicsRequest
from kafka.protocol.api_header import ResponseClassRegistry
from kafka.protocol.api_message import ApiMessage
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from tinylog_raft.kafka.schemas import message_class
from tinylog_raft.testing.waiting import wait_for
from tinylog_raft.util.address import split_address

FOREVER_MS = 600_000


def batch(*values, producer=(-1, -1, -1), timestamps=None):
    """`producer` is an id, an epoch and a sequence."""
    builder = DefaultRecordBatchBuilder(2, 0, False, *producer, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, timestamps[offset] if timestamps else 1000, None, value, [])
    return bytes(builder.build())


def batches_in(partition):
    records = MemoryRecords(bytes(partition.records))
    assert records.valid_bytes() == len(partition.records), "a batch is cut short"
    return list(iter(records.next_batch, None))


def records_in(partition):
    """(offset, value) pairs."""
    return [(record.offset, record.value) for each in batches_in(partition) for record in each]


def build(kind, version, **fields):
    def nested(inner, fields):
        return {
            name: [inner.fields[name](**nested(inner.fields[name], item)) for item in value]
            if value and isinstance(value, list) and isinstance(value[0], dict)
            else value
            for name, value in fields.items()
        }

    return kind(version=version, **nested(kind, fields))


def build_own(name, version, **fields):
    """kafka-python lacks the request or a version. The comparison with Kafka checks our schema."""
    message_class(f"{name}Response")  # Building it lets the library find it.
    return build(message_class(f"{name}Request"), version, **fields)


def named(topic, field):
    """The field that names a topic, which is given by its name or by its id."""
    return {field if isinstance(topic, str) else "topic_id": topic}


def produce(topic, data, *, partition=0, acks=-1, version=8, timeout_ms=FOREVER_MS):
    topics = [named(topic, "name") | {"partition_data": [{"index": partition, "records": data}]}]
    return build(ProduceRequest, version, acks=acks, timeout_ms=timeout_ms, topic_data=topics)


def fetch(topic, offset=0, *, partitions=(0,), version=11, epoch=-1, each=1 << 20, **options):
    wanted = {"fetch_offset": offset, "partition_max_bytes": each, "current_leader_epoch": epoch}
    topics = [
        named(topic, "topic") | {"partitions": [wanted | {"partition": p} for p in partitions]}
    ]
    topics = topics if partitions else []
    return build(FetchRequest, version, topics=topics, **{"min_bytes": 1} | options)


def list_offsets(topic, timestamp, *, version=5, partition=0, epoch=-1):
    wanted = {"partition_index": partition, "timestamp": timestamp, "current_leader_epoch": epoch}
    return build(ListOffsetsRequest, version, topics=[{"name": topic, "partitions": [wanted]}])


def epoch_end(topic, epoch, *, version=3, current=-1):
    wanted = {"partition": 0, "leader_epoch": epoch, "current_leader_epoch": current}
    topics = [{"topic": topic, "partitions": [wanted]}]
    return build(OffsetForLeaderEpochRequest, version, topics=topics)


def metadata(*names, version=12, create=False):
    topics = [{"name": name} for name in names]
    return build(MetadataRequest, version, topics=topics, allow_auto_topic_creation=create)


def create_topic(name, partitions=-1, replicas=-1, *, version=4, dry_run=False, **fields):
    topic = {"name": name, "num_partitions": partitions, "replication_factor": replicas} | fields
    return build(CreateTopicsRequest, version, topics=[topic], validate_only=dry_run)


def delete_topic(name, *, version=3):
    named = {"topics": [{"name": name}]} if version >= 6 else {"topic_names": [name]}
    return build(DeleteTopicsRequest, version, **named)


def init_producer_id(*, version=4, transactional_id=None):
    return build(InitProducerIdRequest, version, transactional_id=transactional_id)


def api_versions(version=0, **fields):
    software = {"client_software_name": "test", "client_software_version": "1"}
    return build_own("ApiVersions", version, **software | fields)


def encode(request, correlation_id=1):
    """Encode a request, without its length prefix."""
    request.with_header(correlation_id=correlation_id, client_id="test")
    return bytes(request.encode(header=True))


def framed(body):
    return len(body).to_bytes(4) + body


class Connection:
    def __init__(self, address, tls=None):
        self.socket = socket.create_connection(split_address(address), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=split_address(address)[0])
        self._file = self.socket.makefile("rb")
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    def send(self, *requests):
        self.socket.sendall(b"".join(framed(encode(r, next(self._numbers))) for r in requests))

    def read_frame(self):
        """Return the next frame, or None once the node has closed the connection."""
        try:
            prefix = self._file.read(4)
        except ConnectionResetError:
            return None
        return self._file.read(int.from_bytes(prefix)) if prefix else None

    def receive(self, request):
        frame = self.read_frame()
        assert frame is not None, "the node closed the connection"
        kind = ResponseClassRegistry.get_response_class(request.header)
        # The library's own class reads an ApiVersions response with any error as version 0.
        response = ApiMessage.decode.__func__(kind, frame, header=True)
        assert response.header.correlation_id == request.header.correlation_id
        # The library's reader forgives missing and surplus bytes.
        assert bytes(response.encode(header=True)) == frame
        return response

    def ask(self, request):
        self.send(request)
        return self.receive(request)

    def id_of(self, topic):
        return self.ask(metadata(topic)).topics[0].topic_id

    def write(self, topic, data, **options):
        return self.ask(produce(topic, data, **options)).responses[0].partition_responses[0]

    def read(self, topic, offset=0, **options):
        return self.ask(fetch(topic, offset, **options)).responses[0].partitions[0]

    def find(self, topic, timestamp, **options):
        return self.ask(list_offsets(topic, timestamp, **options)).topics[0].partitions[0]

    def end(self, topic):
        def known():
            found = self.find(topic, -1)
            # Wait until the leader's epoch marker commits.
            return found.error_code not in (5, 78) and found

        found = wait_for(known, f"the end of {topic}")
        assert found.error_code == 0
        return found.offset
