"""Sends a request to the leaders of some partitions, and retries it through any failover."""

import queue
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tinylog_raft.client.kafka.leaders import Leader
from tinylog_raft.client.kafka.requests import RETRIABLE, Answer, Request
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.errors import UnknownTopicError

T = TypeVar("T")

PAUSE_MIN_S = 0.02
PAUSE_MAX_S = 0.25
# After this much unexpected silence, we ask whether the leader was replaced.
SUSPECT_AFTER_S = 0.25
# Refresh the leaders this often even when all looks well. A leader that is cut off from its cluster
# may go on answering "nothing new".
REFRESH_S = 5.0


@dataclass
class _Wait:
    """One partition's wait for an answer."""

    since: float
    retry_at: float = 0.0
    trouble: str = ""


@dataclass(eq=False)
class _Call(Generic[T]):
    address: str
    leaders: dict[int, Leader]
    answers: list[Answer[T]] = field(default_factory=list)
    failure: str = ""


class Exchange(Generic[T]):
    """Yields each partition's answer, and asks again until the caller calls `finish` for it.

    Retriable errors never reach the caller. If they last for `topic.timeout_s`, the exchange raises
    UnavailableError. A partition is in one request at a time, and each request is built after the
    caller has handled the partition's last answer.
    """

    def __init__(self, topic: Topic, request: Request[T], partitions: list[int]) -> None:
        self._topic = topic
        self._request = request
        self._waits = {partition: _Wait(since=0.0) for partition in partitions}
        self._calls: dict[str, _Call[T]] = {}
        self._ended: queue.SimpleQueue[_Call[T]] = queue.SimpleQueue()
        self._refreshed_at = 0.0
        # This clock runs only while we wait for the cluster, so that a slow pipe cannot cause a
        # timeout.
        self._clock = 0.0

    def finish(self, partition: int) -> None:
        del self._waits[partition]

    def __iter__(self) -> Iterator[Answer[T]]:
        while self._waits:
            self._abandon_deposed()
            self._send_due()
            call = self._next_ended(PAUSE_MIN_S if self._look_into_trouble() else PAUSE_MAX_S)
            if call and self._calls.get(call.address) is call:
                del self._calls[call.address]
                yield from self._settle(call)

    def _abandon_deposed(self) -> None:
        """Drop the calls to leaders that have been replaced.

        A paused or cut-off leader never answers, not even to say that it was replaced.
        """
        for call in list(self._calls.values()):
            if any(self._topic.leaders.of(p) > leader for p, leader in call.leaders.items()):
                del self._calls[call.address]

    def _send_due(self) -> None:
        asked = {partition for call in self._calls.values() for partition in call.leaders}
        due: defaultdict[str, dict[int, Leader]] = defaultdict(dict)
        for partition, wait in self._waits.items():
            if partition not in asked and wait.retry_at <= self._clock:
                leader = self._topic.leaders.of(partition)
                if not leader.address:
                    wait.trouble = "it has no leader"
                elif leader.address not in self._calls:
                    due[leader.address][partition] = leader
        for address, leaders in due.items():
            self._calls[address] = _Call(address, leaders)
            self._start(self._calls[address])

    def _start(self, call: _Call[T]) -> None:
        partitions = list(call.leaders)
        message = self._request.encode(self._topic.name, partitions)

        def run() -> None:
            try:
                reply = self._topic.connections.call(call.address, message)
                call.answers = list(self._request.decode(reply, partitions))
            except OSError as error:
                call.failure = (error.strerror or "no answer").lower()
            except struct.error:
                call.failure = "not a Kafka reply"
            self._ended.put(call)

        threading.Thread(target=run, daemon=True).start()

    def _look_into_trouble(self) -> bool:
        suspect_since = self._clock - self._request.idle_s - SUSPECT_AFTER_S
        troubled = [
            (wait.since, partition)
            for partition, wait in self._waits.items()
            if wait.trouble or wait.since < suspect_since
        ]
        if not troubled:
            self._refresh_leaders(every_s=REFRESH_S)
            return False
        since, partition = min(troubled)
        if self._topic.leaders.topic_is_unknown():
            raise UnknownTopicError(f"topic {self._topic.name!r} was deleted")
        if self._clock - since > self._topic.timeout_s:
            silence = f"its leader {self._topic.leaders.of(partition).address} does not answer"
            raise self._topic.timed_out(partition, self._waits[partition].trouble or silence)
        self._refresh_leaders(every_s=self._pause_s(since))
        return True

    def _refresh_leaders(self, every_s: float) -> None:
        if self._clock - self._refreshed_at >= every_s:
            self._topic.leaders.refresh()
            self._refreshed_at = self._clock

    def _next_ended(self, wait_s: float) -> _Call[T] | None:
        started = time.monotonic()
        try:
            return self._ended.get(timeout=wait_s)
        except queue.Empty:
            return None
        finally:
            # A wait much longer than we asked for means that this process was suspended.
            self._clock += min(time.monotonic() - started, 2 * wait_s)

    def _settle(self, call: _Call[T]) -> Iterator[Answer[T]]:
        answers = {answer.partition: answer for answer in call.answers}
        for partition in call.leaders:
            answer = answers.get(partition)
            if answer and answer.error not in RETRIABLE:
                self._waits[partition] = _Wait(since=self._clock)
                yield answer
                continue
            wait = self._waits[partition]
            wait.retry_at = self._clock + self._pause_s(wait.since)
            wait.trouble = (
                RETRIABLE[answer.error]
                if answer
                else f"its leader {call.address} failed ({call.failure or 'no answer'})"
            )

    def _pause_s(self, troubled_since: float) -> float:
        """Return the pause before a retry.

        It is short at first, so that the client adds little to the time that a failover takes.
        """
        return min(max((self._clock - troubled_since) / 20, PAUSE_MIN_S), PAUSE_MAX_S)


def ask_once(topic: Topic, request: Request[T], partitions: list[int]) -> dict[int, T]:
    values = {}
    exchange = Exchange(topic, request, partitions)
    for partition, error, value in exchange:
        if error:
            raise topic.refused(partition, error)
        values[partition] = value
        exchange.finish(partition)
    return values
