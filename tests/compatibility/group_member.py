"""A consumer that prints what happens to it until stdin ends: TOPIC-OR-^PATTERN SETTING=VALUE..."""

import select
import sys

from confluent_kafka import Consumer, KafkaException


def say(event):
    return lambda _, places: [print(event, place.partition, flush=True) for place in places]


def commit(message):
    """Java's commitSync also tries again while the coordinator is being replaced."""
    for _ in range(100):
        try:
            return consumer.commit(message, asynchronous=False)
        except KafkaException as error:
            refusal = error
    raise refusal


consumer = Consumer(dict(pair.split("=") for pair in sys.argv[2:]))
consumer.subscribe(sys.argv[1:2], on_assign=say("assigned"), on_revoke=say("revoked"))
while not select.select([sys.stdin], [], [], 0)[0]:
    if (message := consumer.poll(0.1)) is not None and not message.error():
        print("got", message.value().decode(), flush=True)
        commit(message)
consumer.close()
