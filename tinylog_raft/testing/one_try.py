"""A producer that sends each record exactly once, so that an error is the outcome of its only try.

librdkafka cannot do that. Even with `retries=0`, it sends a batch again if the node rejects it as
not the leader, or if the metadata stops listing the node while the batch is in flight.
"""

import queue
import struct
import threading
import time
from collections import defaultdict
from contextlib import suppress

from tinylog_raft.client.kafka.connections import Connections
from tinylog_raft.client.kafka.leaders import Leaders
from tinylog_raft.client.kafka.requests import Produce
from tinylog_raft.protocol.codes import Code
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.security.credentials import NO_CREDENTIALS
from tinylog_raft.testing.clients import value_of
from tinylog_raft.testing.history import Acknowledged, Failed, HistoryWriter

ACKS_ALL = -1
COMMIT_TIMEOUT_S = 3.0
# Unless there is an error, leaders are refreshed seldom, so that some writes go to a deposed one.
REFRESH_S = 2.0

# A node answers with these only when it wrote nothing.
_NOT_WRITTEN = {Code.NOT_ENOUGH_REPLICAS, Code.NOT_LEADER_OR_FOLLOWER, Code.MESSAGE_TOO_LARGE}

_Route = tuple[int, str]  # A partition, and the address of its leader.


class OneTryProducer:
    """Keeps one batch in flight on each route, and records each outcome."""

    def __init__(self, name: str, topic: str, brokers: list[str], history: HistoryWriter) -> None:
        self.name = name
        self.acknowledged = 0
        self.unanswered = 0
        self._topic = topic
        self._history = history
        self._connections = Connections(NO_CREDENTIALS)
        self._leaders = Leaders(topic, brokers, self._connections)
        self._refresh_at = 0.0
        self._unsent: defaultdict[int, list[int]] = defaultdict(list)
        self._in_flight: dict[_Route, list[int]] = {}
        # Each has the error code and the offset. The code is None if no answer came.
        self._outcomes: queue.SimpleQueue[tuple[_Route, int | None, int]] = queue.SimpleQueue()

    def send(self, partition: int) -> None:
        self._unsent[partition].append(self._history.add_sent(self.name, partition, ordered=False))
        self.unanswered += 1

    def poll(self) -> None:
        while not self._outcomes.empty():
            self._record(*self._outcomes.get())
        if time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + REFRESH_S
            self._leaders.refresh()
        for partition in list(self._unsent):
            address = self._leaders.of(partition).address
            if address and (route := (partition, address)) not in self._in_flight:
                records = self._in_flight[route] = self._unsent.pop(partition)
                threading.Thread(target=self._try, args=(route, records), daemon=True).start()

    def close(self) -> None:
        self._unsent.clear()

    def _try(self, route: _Route, records: list[int]) -> None:
        (partition, address), now_ms = route, time.time_ns() // 1_000_000
        batch = encode_batch([Record(0, now_ms, None, value_of(each), []) for each in records])
        request = Produce({partition: batch}, ACKS_ALL, COMMIT_TIMEOUT_S)
        code, offset = None, -1
        with suppress(OSError, struct.error):
            reply = self._connections.call(address, request.encode(self._topic, [partition]))
            next(iter(reply.partitions()))
            _, code, offset = reply.numbers("ihq")
        self._outcomes.put((route, code, offset))

    def _record(self, route: _Route, code: int | None, offset: int) -> None:
        records = self._in_flight.pop(route)
        self.unanswered -= len(records)
        if code == Code.NONE:
            self.acknowledged += len(records)
            for at, record in enumerate(records, offset):
                self._history.add(Acknowledged(record, route[0], at))
            return
        self._refresh_at = 0.0
        error = "no answer" if code is None else Code(code).name
        for record in records:
            self._history.add(Failed(record, error, definite=code in _NOT_WRITTEN))
