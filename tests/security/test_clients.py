"""Real clients against a cluster with TLS, users and a secret."""

import asyncio
import json
import os
import random
import signal
import threading
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from playwright.sync_api import expect

from tests.http.test_dashboard import browser  # noqa: F401
from tests.kafka import wire
from tests.security.secured import PASSWORDS, make_files
from tinylog_raft import AsyncClient, Client, UnavailableError, errors
from tinylog_raft.testing.waiting import wait_for

LARGE = random.Random(1).randbytes(900_000)  # This spans many TLS records.


def deliver(settings, topic, *values):
    outcomes = []
    producer = Producer(settings)
    for value in values:
        producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
    assert producer.flush(60) == 0
    return [error and error.code() for error in outcomes]


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_confluent_kafka(secured, topic_name, mechanism):
    secured.create_topic(topic_name)
    assert deliver(secured.librdkafka("write", mechanism), topic_name, b"a", LARGE) == [None, None]
    group = {"group.id": topic_name, "auto.offset.reset": "earliest"}
    consumer = Consumer(secured.librdkafka("read", mechanism) | group)
    consumer.subscribe([topic_name])
    assert [message.value() for message in consumer.consume(2, 60)] == [b"a", LARGE]
    assert consumer.commit(asynchronous=False)[0].offset == 2
    consumer.close()

    seen = []
    wrong = {"sasl.password": "wrong", "error_cb": lambda error: seen.append(error.code())}
    producer = Producer(secured.librdkafka("write", mechanism) | wrong)
    wait_for(lambda: producer.poll(0.05) and KafkaError._AUTHENTICATION in seen, "a refusal")


def test_confluent_kafka_is_told_when_it_lacks_a_role(secured, topic_name):
    denied = KafkaError.TOPIC_AUTHORIZATION_FAILED
    assert deliver(secured.librdkafka("read"), "log", b"a") == [denied]
    admin = AdminClient(secured.librdkafka("write"))
    with pytest.raises(KafkaException, match="lacks the right create"):
        admin.create_topics([NewTopic(topic_name)])[topic_name].result(60)
    assert topic_name not in [topic["name"] for topic in secured.admin.topics()]
    assert secured.partition("log")["high_watermark"] == 0


@pytest.mark.long
def test_the_java_client(secured, java, topic_name):
    env = {f"PASSWORD_{role}": b64encode(word.encode()) for role, word in PASSWORDS.items()}
    source = Path(__file__).with_name("Secured.java")
    output = java(source, secured.brokers, secured.ca, topic_name, env=env).stdout
    assert dict(line.split(": ") for line in output.splitlines()) == {
        "a wrong password": "SaslAuthenticationException",
        "a writer creates": "TopicAuthorizationException",
        "an admin creates": "done",
        "a reader writes": "TopicAuthorizationException",
        "a writer writes": "offset 0",
        "a reader reads": "hello",
    }


def test_the_python_clients(secured, topic_name, monkeypatch):
    with Client(secured.brokers, **secured.arguments("write")) as log:
        assert log.append(topic_name, LARGE).offset == 0
        with pytest.raises(errors.AccessDeniedError, match="lacks the right delete"):
            log.delete_topic(topic_name)

    async def as_reader():
        async with AsyncClient() as log:
            assert [record.value for record in await log.read(topic_name)] == [LARGE]
            with pytest.raises(errors.AccessDeniedError, match="lacks the right write"):
                await log.append(topic_name, b"")

    for name, value in secured.environment("read").items():
        monkeypatch.setenv(name, value)
    asyncio.run(as_reader())


def test_the_python_client_says_what_is_wrong(secured, tmp_path):
    port = secured.addresses[0].rpartition(":")[2]
    for change, kind, text in [
        ({"password": "hunter2"}, errors.AccessDeniedError, "wrong user name or password"),
        ({"user": "", "password": ""}, errors.AccessDeniedError, "needs a user"),
        ({"password": ""}, errors.InvalidRequestError, "go together"),
        ({"tls_ca": ""}, errors.AccessDeniedError, r"\(needs TLS\); set TINYLOG_TLS_CA"),
        ({"tls_ca": tmp_path / "none"}, errors.InvalidRequestError, "cannot read"),
        ({"tls_ca": make_files(tmp_path).tls_ca}, UnavailableError, "is not trusted"),
        ({"brokers": f"localhost:{port}"}, UnavailableError, "Hostname mismatch"),
    ]:
        arguments = {"brokers": secured.brokers} | secured.arguments("read") | change
        with pytest.raises(kind, match=text) as refusal, Client(**arguments) as log:
            log.latest("log")
        assert not any(word in str(refusal.value) for word in ("hunter2", PASSWORDS["read"]))


def test_every_node_forwards_requests_as_their_user(secured, topic_name):
    secured.create_topic(topic_name)
    topic, group = f"/v1/topics/{topic_name}", f"/v1/groups/{topic_name}"
    for node in range(3):
        position = json.dumps({"offsets": [{"topic": topic_name, "partition": 0, "offset": node}]})
        for method, path, role, body, expected in [
            ("POST", f"{topic}/records", "write", b"a", b'"offset":%d' % node),
            ("GET", f"{topic}/partitions/0/latest", "read", None, b'"offset":%d' % node),
            ("POST", f"{group}/offsets", "read", position, b"{}"),
            ("GET", "/v1/groups", "read", None, f'"{topic_name}"'.encode()),
        ]:
            assert expected in secured.call(method, path, role, body=body, node=node).content


def test_the_command(secured, tinylog, topic_name):
    read, write, admin = map(secured.environment, ("read", "write", "admin"))
    assert "may not write" in tinylog.fails("produce", topic_name, input="a\n", env=read)
    tinylog("produce", topic_name, input="a\nb\n", env=write)
    assert "lacks the right" in tinylog.fails("produce", topic_name, input="c\n", env=read)
    assert tinylog("consume", topic_name, "-e", "-g", topic_name, env=read).stdout == "a\nb\n"
    deletion = ("group", "delete", topic_name, "--force")
    assert "lacks the right" in tinylog.fails(*deletion, env=write)
    tinylog(*deletion, env=admin)
    wrong = read | {"TINYLOG_PASSWORD": "hunter2"}
    assert tinylog.fails("consume", "-e", env=wrong) == "tinylog: wrong user name or password"
    assert "TINYLOG_TLS_CA" in tinylog.fails("status", "-b", secured.brokers)


def test_the_command_with_a_user_where_none_is_needed(shared_cluster, tinylog, topic_name):
    env = {"TINYLOG_BROKERS": shared_cluster.brokers, "TINYLOG_USER": "a", "TINYLOG_PASSWORD": "b"}
    tinylog("produce", topic_name, input="a\n", env=env)
    assert tinylog("consume", topic_name, "-e", env=env).stdout == "a\n"


def test_what_is_sent_just_before_closing_arrives(secured, topic_name):
    secured.create_topic(topic_name, replicas=1)
    node = secured.nodes.index(secured.leader(topic_name))
    with secured.connect("write", node=node) as connection:
        connection.send(
            *(wire.produce(topic_name, wire.batch(bytes(5000)), acks=0) for _ in range(100))
        )
    wait_for(lambda: secured.partition(topic_name)["high_watermark"] == 100, "every record", 10)


def test_what_is_sent_just_before_closing_arrives_at_a_busy_node(make_secured):
    """Each stall uses up the node's time slice, so it pauses its reading again and again."""
    cluster = make_secured(size=1)
    cluster.start()
    cluster.wait_healthy()
    [node], is_done = cluster.nodes, threading.Event()

    def stall():
        while not is_done.wait(0.002):
            os.kill(node.pid, signal.SIGSTOP)
            is_done.wait(0.045)
            os.kill(node.pid, signal.SIGCONT)

    connections = [cluster.connect("write") for _ in range(3)]
    stalling = threading.Thread(target=stall)
    stalling.start()
    try:
        for connection in connections:
            with connection:
                connection.send(
                    *(wire.produce("log", wire.batch(bytes(5000)), acks=0) for _ in range(100))
                )
        wait_for(lambda: cluster.partition("log")["high_watermark"] == 300, "every record", 30)
    finally:
        is_done.set()
        stalling.join()


def test_the_dashboard(secured, browser, topic_name):  # noqa: F811
    secured.create_topic(topic_name)
    page = browser.new_page(ignore_https_errors=True)  # It cannot be given a CA.
    page.goto(f"https://read:{quote(PASSWORDS['read'], safe='')}@{secured.addresses[0]}/")
    expect(page.get_by_text(topic_name).first).to_be_visible()


def test_a_benchmark_logs_in(secured, tinylog):
    load = ("bench", "run", "--count", 100, "--json")
    assert '"records": 100' in tinylog(*load, env=secured.environment("admin")).stdout
