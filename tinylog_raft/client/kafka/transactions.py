"""A transactional producer.

It speaks only transactions v2 (KIP-890). There every end raises the epoch, so a delayed request can
never become part of the next transaction.
"""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tinylog_raft import errors
from tinylog_raft.client.kafka import transaction_requests
from tinylog_raft.client.kafka.cluster import Cluster
from tinylog_raft.client.kafka.coordinators import EXPELLED, Coordinators, refused
from tinylog_raft.client.kafka.exchange import Exchange
from tinylog_raft.client.kafka.membership import Progress
from tinylog_raft.client.kafka.topic import Topic
from tinylog_raft.client.kafka.writer import COMMIT_TIMEOUT_MAX_S
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import TopicPartition
from tinylog_raft.protocol.transactions import TIMEOUT_MS_MAX, TOPIC, Producer
from tinylog_raft.records.batch import SEQUENCE_MASK, Buffer, in_transaction, read_header

_TOPIC_AGE_S = 10.0  # After a topic grows, its old number of partitions is used for this long.
_FENCED = (Code.PRODUCER_FENCED, Code.INVALID_PRODUCER_EPOCH)
# After these, the transaction cannot commit, but the next one might.
_ABORTS = (
    *_FENCED,
    Code.INVALID_PRODUCER_ID_MAPPING,
    Code.INVALID_TXN_STATE,
    Code.OUT_OF_ORDER_SEQUENCE_NUMBER,
    Code.UNKNOWN_PRODUCER_ID,
)
_REFUSALS: dict[int, str] = {
    Code.INVALID_TXN_STATE: "the transaction has timed out",
    Code.POLICY_VIOLATION: "it has as many transactional ids as it can hold",
}


class TransactionCoordinators(Coordinators):
    """The internal topic whose leaders coordinate the transactional ids."""

    topic_name = TOPIC
    key_type = 1
    client = "transaction"


class TransactionalProducer:
    """Runs one transaction at a time: `begin`, any number of `write`s, and `commit` or `abort`.

    The first `begin` takes over the transactional id, and aborts what its last owner left open.
    If a call raises, go on with `abort` or `begin`. The transaction took no effect, unless the
    error is UnknownOutcomeError. After ProducerFencedError, every `begin` raises that error too.
    """

    def __init__(self, name: str, cluster: Cluster, timeout_s: float | None = None) -> None:
        """The coordinator aborts a transaction that stays open for longer than `timeout_s`."""
        self._name = name
        self._cluster = cluster
        self._timeout_s = min(timeout_s or 2 * cluster.admin.timeout_s, TIMEOUT_MS_MAX / 1000)
        self._coordinators = cluster.coordinators(TransactionCoordinators)
        self._topics: dict[str, tuple[Topic, float]] = {}
        self._producer = Producer(-1, -1)
        self._committed: Producer | None = None
        self._sent: Counter[TopicPartition] = Counter()  # The records sent in this epoch.
        self._is_open = False  # The coordinator may have an open transaction in this epoch.

    def topic(self, name: str) -> Topic:
        """Look up a topic. Like any write, this creates a missing one if the cluster may."""
        if name not in self._topics or self._topics[name][1] < time.monotonic():
            topic = self._cluster.topic(name, create=True)
            self._topics[name] = topic, time.monotonic() + _TOPIC_AGE_S
        return self._topics[name][0]

    def begin(self, last_owner: Producer | None = None) -> None:
        """With `last_owner`, take over the id only if no other producer has done so since."""
        if self._producer.id < 0:
            self._init(last_owner)
        self.abort()

    @property
    def identity(self) -> Producer:
        """The producer id and the epoch of the current transaction."""
        return self._producer

    def resume(self, identity: Producer) -> None:
        """In place of `begin`, go on with a transaction that another process may have begun."""
        self._start_epoch(identity)
        self._is_open = True

    def write(self, topic_name: str, batches: Mapping[int, Iterable[Buffer]]) -> None:
        """Append each partition's batches in order. They need no producer id or sequence."""
        topic = self.topic(topic_name)
        waiting = {partition: iter(its_batches) for partition, its_batches in batches.items()}
        sending: dict[int, Buffer] = {}

        def load_next(partition: int) -> bool:
            if batch := next(waiting[partition], None):
                sending[partition] = self._signed(TopicPartition(topic_name, partition), batch)
            return bool(batch)

        commit_timeout_s = min(topic.timeout_s / 2, COMMIT_TIMEOUT_MAX_S)
        request = transaction_requests.Produce(self._name, sending, commit_timeout_s)
        exchange = Exchange(topic, request, list(filter(load_next, waiting)))
        for partition, error, explanation in exchange:
            if error:
                raise self._aborted(error, topic.refused(partition, error, explanation))
            if not load_next(partition):
                exchange.finish(partition)

    def commit(self, progress: Progress | None = None) -> None:
        """Commit what was written, together with the offsets of a group's member."""
        if progress and progress.offsets:
            self._add_offsets(progress)
        if not self._is_open:
            return
        request = transaction_requests.end(self._name, self._producer, is_commit=True)
        try:
            _, error, following = self._coordinators.ask(self._name, request)
        except errors.UnavailableError as failure:
            raise self._unknown_outcome(failure) from None
        if error and request.attempts > 1:  # An attempt whose answer was lost may have committed.
            raise self._unknown_outcome(self._refused(error))
        if error:
            raise self._aborted(error, self._refused(error))
        self._committed = self._producer
        self._start_epoch(following)

    def wait_for_markers(self) -> None:
        """Wait until every partition shows the last commit. `commit` waits only for a second.

        A coordinator answers InitProducerId only then, and changes nothing if it is from a
        producer that has ended its transaction.
        """
        request = transaction_requests.init(self._name, self._timeout_s, self._committed)
        if self._committed:
            self._coordinators.ask(self._name, request)

    def abort(self) -> None:
        """Abort the open transaction, if there is one. One that has committed stays committed."""
        if self._is_open:
            self._topics.clear()  # A topic that has changed may be the cause.
            request = transaction_requests.end(self._name, self._producer, is_commit=False)
            _, error, following = self._coordinators.ask(self._name, request)
            if error:
                self._init(self._producer)
            else:
                self._start_epoch(following)

    def _init(self, known: Producer | None) -> None:
        request = transaction_requests.init(self._name, self._timeout_s, known)
        _, error, producer = self._coordinators.ask(self._name, request)
        if error:
            raise self._refused(error)
        self._start_epoch(producer)

    def _start_epoch(self, producer: Producer) -> None:
        self._producer, self._is_open = producer, False
        self._sent.clear()

    def _signed(self, place: TopicPartition, batch: Buffer) -> bytearray:
        signed = in_transaction(batch, *self._producer, self._sent[place] & SEQUENCE_MASK)
        self._sent[place] += read_header(batch).record_count
        self._is_open = True
        return signed

    def _add_offsets(self, progress: Progress) -> None:
        member, caller, offsets = progress
        self._is_open = True
        request = transaction_requests.commit_offsets(
            self._name, self._producer, member.group, caller, offsets
        )
        if error := member.coordinators.ask(member.group, request).error:
            raise self._aborted(error, refused(member.group, error, is_member=True))

    def _aborted(self, error: int, refusal: errors.TinylogError) -> errors.TinylogError:
        """Abort after a refusal, and return the error to raise. Raise if the producer is fenced."""
        with suppress(errors.UnavailableError):  # The next `begin` tries again.
            self.abort()
        if error not in (*_ABORTS, *EXPELLED):
            return refusal
        return errors.TransactionAbortedError(f"transaction {self._name!r} was aborted: {refusal}")

    def _unknown_outcome(self, cause: errors.TinylogError) -> errors.UnknownOutcomeError:
        return errors.UnknownOutcomeError(
            f"transaction {self._name!r} may have committed, in whole or not at all: {cause}"
        )

    def _refused(self, error: int) -> errors.TinylogError:
        if error in _FENCED:
            return errors.ProducerFencedError(
                f"another producer has taken over the transactional id {self._name!r}, so this "
                "one has to stop; give each worker its own id"
            )
        if error == Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            return errors.AccessDeniedError(f"this user may not write as {self._name!r}")
        why = _REFUSALS.get(error, f"Kafka error {error}")
        return errors.TinylogError(f"the coordinator of {self._name!r} refused: {why}")
