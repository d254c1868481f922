"""A member that prints what it gets and what it has committed: BROKERS GROUP TOPIC.

After SIGUSR1 it freezes. When it is continued, it tries to rewind the partitions that it had.
"""

import os
import signal
import sys
import time

from confluent_kafka import Consumer, KafkaException, TopicPartition

# The coordinator was not reached, so these say nothing about fencing.
UNHEARD = {
    "NOT_COORDINATOR",
    "COORDINATOR_NOT_AVAILABLE",
    "COORDINATOR_LOAD_IN_PROGRESS",
    "_WAIT_COORD",
    "_TRANSPORT",
    "_TIMED_OUT",
}

brokers, group, topic = sys.argv[1:]
consumer = Consumer(
    {
        "bootstrap.servers": brokers,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "session.timeout.ms": 4000,
        "heartbeat.interval.ms": 200,
        "reconnect.backoff.max.ms": 500,
    }
)
positions = {}
signals = []


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def commit(offsets):
    places = [TopicPartition(topic, *item) for item in offsets.items()]
    try:
        outcomes = consumer.commit(offsets=places, asynchronous=False)
    except KafkaException as error:
        return error.args[0].name()
    for outcome in outcomes:
        if not outcome.error:
            say("committed", outcome.partition, outcome.offset)
    return "ACCEPTED"


def forget(*_):
    positions.clear()


signal.signal(signal.SIGUSR1, lambda *_: signals.append(True))
consumer.subscribe([topic], on_assign=forget, on_revoke=forget, on_lost=forget)
parent = os.getppid()
while os.getppid() == parent:
    for _ in range(50):
        message = consumer.poll(0.02)
        if message is None:
            break
        if not message.error():
            say("got", int(message.value()))
            positions[message.partition()] = message.offset() + 1
    if positions and commit(positions) == "ACCEPTED":
        positions.clear()
    if signals and (owned := consumer.assignment()):
        signals.clear()
        os.kill(os.getpid(), signal.SIGSTOP)
        while (outcome := commit({place.partition: 0 for place in owned})) in UNHEARD:
            time.sleep(0.1)
        say("rewind", outcome)
        positions.clear()
