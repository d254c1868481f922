"""`produce` and `consume` while nodes fail."""

import signal
import threading

import pytest

from tests.cli.streaming import Stream, numbered, send
from tinylog_raft.testing.waiting import wait_for


@pytest.fixture
def stream(tinylog, cluster):
    return Stream(tinylog, cluster, "log")


def committed(stream):
    return stream.cluster.partition(stream.topic)["high_watermark"] or 0


@pytest.mark.long
def test_failovers_in_mid_stream_lose_and_double_nothing(stream, tmp_path):
    cluster = stream.cluster
    output = tmp_path / "output"
    with output.open("wb") as file:
        consumer = stream.start("consume", stdout=file)
    producer = stream.start("produce")
    stop = threading.Event()
    sent = bytearray()

    def feed():
        count = 0
        while not stop.wait(0.001):
            lines = numbered(count, count := count + 20)
            send(producer, lines)
            sent.extend(lines)
        producer.stdin.close()

    def wait_for_progress():
        before = output.stat().st_size
        wait_for(lambda: output.stat().st_size > before + 20_000, "records to flow")

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    try:
        for harm, heal in [("kill", "start"), ("pause", "resume"), ("stop", "start")]:
            wait_for_progress()
            leader = cluster.leader()
            getattr(leader, harm)()
            wait_for_progress()
            getattr(leader, heal)()
            cluster.wait_healthy()
        cluster.kill()
        cluster.start()
        wait_for_progress()
    finally:
        stop.set()
    feeder.join()

    assert (producer.wait(), producer.stderr.read()) == (0, b"")
    wait_for(lambda: output.stat().st_size >= len(sent), "the consumer to catch up")
    assert consumer.poll() is None
    assert output.read_bytes() == stream.consume() == sent


@pytest.mark.long
def test_with_two_nodes_down_it_says_why_and_how_far_it_got(stream):
    producer = stream.start("produce", "--timeout", "5s")
    send(producer, numbered(0, 3))
    wait_for(lambda: committed(stream) == 3, "the first lines")
    followers = stream.cluster.followers()
    stream.cluster.kill(followers)
    _, stderr = producer.communicate(b"refused\n")
    [complaint] = stderr.decode().splitlines()
    assert producer.returncode == 1
    assert "replicas" in complaint
    assert "3 records were acknowledged, up to line 3" in complaint


def test_a_write_waits_for_replicas_to_return(stream):
    stream.cluster.kill(stream.cluster.followers())
    producer = stream.start("produce", "--timeout", "60s")
    send(producer, b"patient\n")
    stream.cluster.start()
    assert (producer.communicate(), producer.returncode) == ((b"", b""), 0)
    assert stream.consume() == b"patient\n"


def test_a_consumer_notices_that_a_forced_election_replaced_what_it_printed(tinylog, cluster):
    stream = Stream(tinylog, cluster, "forced")
    stream.create(replicas=2, min_isr=1, unclean_election=True)
    leader, [follower] = cluster.leader("forced"), cluster.followers("forced")
    stream.produce(b"kept\n")
    follower.stop()
    stream.produce(b"lost\n")
    consumer = stream.start("consume")
    assert [consumer.stdout.readline() for _ in range(2)] == [b"kept\n", b"lost\n"]

    consumer.send_signal(signal.SIGSTOP)
    leader.kill()
    follower.start()
    stream.produce(b"new\nnewer\n")
    consumer.send_signal(signal.SIGCONT)
    assert (consumer.wait(), consumer.stdout.read()) == (1, b"")
    assert b"from offset 1 on are gone" in consumer.stderr.read()
