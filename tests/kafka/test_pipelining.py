import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.kafka import wire
from tests.kafka.wire import FOREVER_MS, Connection, batch, records_in


def offset_in(response):
    return response.responses[0].partition_responses[0].base_offset


def test_replies_keep_their_order_while_later_requests_are_worked_on(kafka, topic, topic_name):
    # Only the write behind it can end this poll.
    poll = wire.fetch(topic, max_wait_ms=FOREVER_MS)
    slow = wire.create_topic(topic_name + "-other")
    quick = wire.produce(topic, b"refused at once")
    silent = wire.produce(topic, batch(b"a"), acks=0)
    last = wire.api_versions(3)
    kafka.send(poll, slow, quick, silent, last)
    assert records_in(kafka.receive(poll).responses[0].partitions[0]) == [(0, b"a")]
    assert kafka.receive(slow).topics[0].error_code == 0
    assert offset_in(kafka.receive(quick)) == -1
    assert kafka.receive(last).error_code == 0


def test_more_requests_than_a_connection_may_queue_are_all_answered(kafka, topic):
    poll = wire.fetch(topic, min_bytes=1 << 22, max_wait_ms=500)
    data = batch(b"a")
    writes = [wire.produce(topic, data, acks=(1, -1)[n % 2]) for n in range(6000)]
    for number, request in enumerate([poll, *writes]):
        request.with_header(correlation_id=number + 1)
    with ThreadPoolExecutor(1) as sender:
        sender.submit(kafka.send, poll, *writes)
        kafka.receive(poll)
        assert [offset_in(kafka.receive(write)) for write in writes] == list(range(6000))


def test_a_frame_may_be_split_at_any_byte(single, topic):
    request = wire.produce(topic, batch(b"a"))
    frame = wire.framed(wire.encode(request))
    with Connection(single.brokers) as bystander:
        for cut in range(1, len(frame)):
            with Connection(single.brokers) as kafka:
                kafka.socket.sendall(frame[:cut])
                assert bystander.end(topic) == cut - 1
                kafka.socket.sendall(frame[cut:])
                assert offset_in(kafka.receive(request)) == cut - 1


def test_polls_that_wake_together_do_not_each_hold_a_reply_in_memory(make_cluster):
    cluster = make_cluster(size=1)
    with Connection(cluster.brokers) as greedy, Connection(cluster.brokers) as writer:
        first = wire.api_versions()
        greedy.send(first, *(wire.fetch("log", max_wait_ms=FOREVER_MS) for _ in range(120)))
        greedy.receive(first)
        assert writer.write("log", batch(bytes(4 << 20))).error_code == 0
        sizes = [len(greedy.read_frame()) for _ in range(120)]
    assert sizes[0] > 4 << 20
    status = Path(f"/proc/{cluster.nodes[0].pid}/status").read_text()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    assert peak_kib < 300 << 10


def test_clients_that_vanish_with_requests_in_flight_harm_nobody(single, kafka, topic):
    requests = [wire.fetch(topic, max_wait_ms=FOREVER_MS), wire.produce(topic, batch(b"a"))]
    for count in range(200):
        with Connection(single.brokers) as client:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.send(*[*requests, wire.metadata(topic)][: count % 4])
    assert kafka.write(topic, batch(b"b")).error_code == 0
