"""A process that copies each input to the output exactly once, and aborts some of its attempts.

    python -m tinylog_raft.testing.worker BROKERS TOPIC TRANSACTIONAL_ID NAME

It prints an `Ended` event for each transaction whose outcome it learns, and exits 0 once it is
fenced.
"""

import itertools
import math
import random
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec

from tinylog_raft import errors
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.client.subscription import Subscription
from tinylog_raft.client.values import ConsumerRecord
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.testing.clients import record_in
from tinylog_raft.testing.history import Ended, Output
from tinylog_raft.testing.waiting import wait_for

OUTPUT = "verify-output"
GROUP = "verify-workers"
TRANSACTION_TIMEOUT_S = 5.0
SESSION_S = 3  # The group stands still for this long after each kill.
REQUEST_TIMEOUT_S = 10.0
INPUTS_MAX = 300
ABORT_SHARE = 0.2
OPEN_S_MAX = 0.1  # A transaction stays open for up to this long, so that faults find it open.

_PASSING = errors.UnavailableError, errors.UnknownOutcomeError


class Worker:
    """It uses the producer itself, since `Client.transaction` sends nothing that it will abort."""

    def __init__(self, cluster: Cluster, transactional_id: str, name: str) -> None:
        self._cluster = cluster
        self._producer = TransactionalProducer(transactional_id, cluster, TRANSACTION_TIMEOUT_S)
        self._names: Iterator[str] = (f"{name}/{number}" for number in itertools.count())

    def follow(self, topic: str) -> None:
        """Work until the cluster fails a request. The next call starts from the group's offsets."""
        self._producer.begin()
        subscription = Subscription(
            self._cluster, topic, GROUP, "earliest", False, "read_committed"
        )
        with subscription._open():
            while True:
                inputs = subscription.poll(INPUTS_MAX)
                if inputs and not self._transform(subscription, inputs):
                    subscription._rewind()

    def _transform(self, subscription: Subscription, inputs: list[ConsumerRecord]) -> bool:
        """Return whether the transaction committed."""
        name, producer = next(self._names), self._producer
        partitions = producer.topic(OUTPUT).partition_count
        outputs: defaultdict[int, list[Record]] = defaultdict(list)
        for each in inputs:
            output = Output(name, each.partition, each.offset, record_in(each.value))
            record = Record(0, each.timestamp, None, msgspec.json.encode(output), [])
            outputs[each.offset % partitions].append(record)
        is_committed = False
        with suppress(errors.TransactionAbortedError):
            producer.begin()
            producer.write(OUTPUT, {p: [encode_batch(its)] for p, its in outputs.items()})
            time.sleep(random.uniform(0, OPEN_S_MAX))
            with subscription._membership().committing() as progress:
                if random.random() < ABORT_SHARE:
                    producer._add_offsets(progress)
                    raise errors.TransactionAbortedError("on purpose")
                producer.commit(progress)
            is_committed = True
        print(msgspec.json.encode(Ended(name, is_committed, len(inputs))).decode(), flush=True)
        producer.abort()
        return is_committed


def main(brokers: str, topic: str, transactional_id: str, name: str) -> None:
    group_requests.SESSION_S = SESSION_S
    cluster = Cluster(AdminClient(brokers.split(","), REQUEST_TIMEOUT_S))
    worker = wait_for(lambda: Worker(cluster, transactional_id, name), "a node", math.inf)
    with suppress(errors.ProducerFencedError), closing(cluster):
        while True:
            try:
                worker.follow(topic)
            except _PASSING as error:
                print(f"{time.strftime('%H:%M:%S')} {name}: {error}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
