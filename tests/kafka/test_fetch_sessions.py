"""Fetch sessions, in the first version that has them, the first flexible one, and the newest."""

from unittest.mock import Mock

import pytest

from tests.kafka import wire
from tests.kafka.test_fetch import start_polling
from tests.kafka.wire import FOREVER_MS, Connection, batch, records_in
from tinylog_raft.kafka import fetch_sessions
from tinylog_raft.kafka.fetch_sessions import FetchSession, SessionQuota
from tinylog_raft.protocol.fetch import FetchPosition, FetchRequest
from tinylog_raft.testing.waiting import wait_for


class Session:
    def __init__(self, kafka, topic, version, partitions):
        def are_ready():
            return not any(kafka.read(topic, partitions=[p]).error_code for p in partitions)

        wait_for(are_ready, "the epoch markers")
        self.kafka, self.version = kafka, version
        self.key = topic if version < 13 else kafka.id_of(topic)
        self.id, self.epoch = 0, -1
        opened = kafka.ask(self.request(partitions=partitions))
        assert list(news_in(opened)) == list(partitions)
        self.id = opened.session_id
        assert self.id

    def request(self, offset=0, partitions=(), **options):
        self.epoch += 1
        options = {"session_id": self.id, "session_epoch": self.epoch} | options
        options.setdefault("version", self.version)
        return wire.fetch(self.key, offset, partitions=partitions, **options)

    def poll(self, *args, **options):
        response = self.kafka.ask(self.request(*args, **options))
        assert (response.error_code, response.session_id) == (0, self.id)
        return news_in(response)


def news_in(response):
    partitions = [partition for topic in response.responses for partition in topic.partitions]
    return {p.partition_index: p.error_code or records_in(p) for p in partitions}


@pytest.mark.parametrize("version", [7, 12, 18])
def test_a_session_answers_only_for_the_partitions_with_news(single, kafka, topic_name, version):
    single.create_topic(topic_name, 3)
    session = Session(kafka, topic_name, version, [0, 1])
    assert session.poll() == {}
    start_polling(kafka, request := session.request(max_wait_ms=FOREVER_MS))
    with Connection(single.brokers) as writer:
        writer.write(topic_name, batch(b"unasked"), partition=2)
        writer.write(topic_name, batch(b"a"), partition=1)
    assert news_in(kafka.receive(request)) == {1: [(0, b"a")]}
    assert session.poll() == {1: [(0, b"a")]}  # The client has not moved on.
    assert session.poll(1, [1]) == session.poll() == {}
    assert session.poll(0, [1]) == {1: [(0, b"a")]}
    forgotten = [wire.named(session.key, "topic") | {"partitions": [1]}]
    assert session.poll(0, [2], forgotten_topics_data=forgotten) == {2: [(0, b"unasked")]}
    assert session.poll(1, [2]) == {}
    kafka.write(topic_name, batch(b"b"), partition=1)
    assert session.poll() == {}
    single.admin.delete_topic(topic_name)
    gone = dict.fromkeys([0, 2], 3 if version < 13 else 100)
    assert session.poll(max_wait_ms=FOREVER_MS) == session.poll() == gone


def test_full_responses_take_the_partitions_in_turn(single, kafka, topic_name):
    single.create_topic(topic_name, 3)
    session = Session(kafka, topic_name, 18, [0, 1, 2])
    for partition in range(3):
        kafka.write(topic_name, batch(b"a"), partition=partition)
    polls = [session.poll(max_bytes=1) for _ in range(6)]
    served = [partition for news in polls for partition, records in news.items() if records]
    assert (sorted(served[:3]), served[3:]) == ([0, 1, 2], served[:3])


def test_a_request_that_does_not_fit_its_session_is_refused(single, kafka, topic):
    session = Session(kafka, topic, 12, [0])

    def code(connection=kafka, **options):
        return connection.ask(session.request(**{"session_epoch": 1} | options)).error_code

    with Connection(single.brokers) as other:
        assert code(other) == 70
    assert [code(session_id=session.id ^ 1), code(session_epoch=2), code(version=13)] == [
        70,
        71,
        106,
    ]
    assert [code(), code(), code(session_epoch=-1), code(session_epoch=2)] == [0, 71, 0, 70]


def accept(session, epoch, indexes):
    topics = [(b"", "t", [FetchPosition(index, None, 0, 1) for index in indexes])]
    return session.accept(FetchRequest(0, 1, 1, 0, session.id, epoch, topics, []), 12)


def test_a_session_cannot_grow_beyond_what_one_request_may_name():
    session = FetchSession(SessionQuota())
    assert accept(session, 0, range(20_001)) is None
    assert [accept(session, 0, range(19_999)), accept(session, 1, [0, 19_999])] == [0, 0]
    assert accept(session, 2, [20_000]) == 70


def test_a_node_holds_a_limited_number_of_partitions_in_sessions(monkeypatch):
    monkeypatch.setattr(fetch_sessions, "PARTITIONS_MAX", 3)
    quota, led = SessionQuota(), Mock()
    first, second = FetchSession(quota), FetchSession(quota)
    assert (accept(first, 0, [0, 1]), accept(second, 0, [0, 1])) == (0, None)
    next(iter(first.due)).watch(led)
    assert accept(first, 1, [2, 3]) == 70
    assert led.unwatch.call_args == led.watch.call_args
    assert (accept(second, 0, [0, 1]), quota.left) == (0, 1)


def test_an_offset_past_the_end_is_refused_once_a_response_has_room(single, kafka, topic_name):
    single.create_topic(topic_name, 2)
    session = Session(kafka, topic_name, 18, [0, 1])
    assert session.poll() == {}
    kafka.write(topic_name, batch(b"a"))
    assert session.poll(5, [1], max_bytes=1) == {0: [(0, b"a")]}
    assert session.poll(1, [0]) == {1: 1}
