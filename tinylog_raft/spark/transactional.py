"""Publishes a manifest in a transaction, so that a `read_committed` reader sees all of it or none.

The same transaction stores what is left of the manifest in the ledger, so the ledger always tells
whether it has committed. A publisher first takes over the transactional id, which ends the earlier
transaction. It then names its producer in the manifest, by compare-and-set. So a transaction can
commit only while its manifest is the newest.

The manifest fixes each chunk's sequence. Any publisher can therefore continue an open transaction,
and several may do so at once.
"""

import asyncio
import contextlib
import random
import time
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tinylog_raft import errors
from tinylog_raft.client.api import StoredBatch
from tinylog_raft.client.kafka.transactions import TransactionalProducer
from tinylog_raft.protocol.transactions import TIMEOUT_MS_MAX, Producer
from tinylog_raft.records.batch import next_sequence
from tinylog_raft.spark.ledger import Delivery, Entry, Manifest, Transaction
from tinylog_raft.spark.link import CALLS_AT_ONCE, Link
from tinylog_raft.spark.publishing import STAGING, chunks_are_gone
from tinylog_raft.util.concurrency import gather_limited

# A dead driver holds readers back until the timeout, so that grows with the size of the write.
TIMEOUT_S_MIN = 60.0
TIMEOUT_S_PER_CHUNK = 0.25
TIMEOUT_S_MAX = TIMEOUT_MS_MAX / 1000
CHUNKS_MAX = 20_000  # A larger write takes several transactions.
PARTITIONS_MAX = 3999  # The ledger's partition is in the transaction too.
_ABORTS_MAX = 20
_PAUSE_S, _PAUSE_S_MAX = 0.1, 5.0

_ENDED = (
    errors.StaleProducerError,
    errors.ConflictError,  # It was fenced or aborted, or its target was recreated.
    # After these, the partition has lost some of the transaction's batches.
    errors.OutOfSequenceError,
    errors.UnknownProducerError,
)


def plan(deliveries: list[Delivery]) -> Transaction:
    """Size a transaction for the first chunks of these deliveries, which usually is all of them."""
    lengths = [len(delivery.chunks) for delivery in deliveries[:PARTITIONS_MAX]]
    depth = max(lengths) if sum(lengths) <= CHUNKS_MAX else max(CHUNKS_MAX // len(lengths), 1)
    timeout_s = TIMEOUT_S_MIN + TIMEOUT_S_PER_CHUNK * sum(lengths)
    return Transaction(depth, min(timeout_s, TIMEOUT_S_MAX))


class Publisher:
    """Takes one writer's manifest a step further with each call of `advance`."""

    def __init__(self, link: Link, entry: Entry) -> None:
        self._link = link
        self._entry = entry
        self._ended: Producer | None = None  # This producer can commit nothing more.
        self._began: tuple[Producer, float] | None = None
        self._aborts = 0

    async def advance(
        self, manifest: Manifest, topic_ids: Mapping[str, str], skipped: Collection[str]
    ) -> Counter[str]:
        """Begin a transaction, or finish one and return its number of rows for each topic."""
        transaction = manifest.transaction
        assert transaction
        name = self._entry.transactional_id(transaction)
        # Another publisher's transaction may hold rows for a topic that this one would skip.
        is_ours = self._began and self._began[0] == transaction.producer
        if transaction.producer in (None, self._ended) or (skipped and not is_ours):
            await self._begin(manifest, name, self._after_timeout(transaction))
            return Counter()
        producer = await asyncio.to_thread(self._link.client.producer, name, transaction.timeout_s)
        assert transaction.producer
        producer.resume(transaction.producer)
        due, rest = _split(manifest, transaction)
        due = [delivery for delivery in due if delivery.topic not in skipped]
        try:
            copies = (
                self._copy(each, topic_ids[each.topic], name, transaction.producer) for each in due
            )
            await gather_limited(copies, CALLS_AT_ONCE)
            await asyncio.to_thread(self._commit, producer, rest)
        except _ENDED as error:
            self._ended, self._aborts = transaction.producer, self._aborts + 1
            if self._aborts > _ABORTS_MAX:
                raise errors.TransactionAbortedError(
                    f"the write's transaction was aborted {_ABORTS_MAX} times, last because "
                    f"{error}; run the write again"
                ) from None
            # Rivals would otherwise keep taking the id from each other. The first to wake begins
            # the next transaction, and the others join it.
            await asyncio.sleep(random.uniform(0, min(_PAUSE_S * 2**self._aborts, _PAUSE_S_MAX)))
            return Counter()
        except (errors.UnavailableError, errors.UnknownOutcomeError):
            raise  # The transaction stays open for a rerun, which then repeats no row.
        except errors.TinylogError:
            with contextlib.suppress(errors.TinylogError):
                await asyncio.to_thread(producer.abort)
            raise
        self._aborts = 0
        await self._entry.wait_for_change(manifest)
        rows = Counter[str]()
        for delivery in due:
            rows[delivery.topic] += sum(chunk.rows for chunk in delivery.chunks)
        return rows

    async def _begin(self, manifest: Manifest, name: str, transaction: Transaction) -> None:
        producer = await asyncio.to_thread(self._link.client.producer, name, transaction.timeout_s)
        last_owner = None
        with contextlib.suppress(errors.UnknownTransactionError, errors.AccessDeniedError):
            found = await self._link.api.transaction(name)
            last_owner = Producer(found["producer_id"], found["epoch"])
            # An earlier transaction keeps the id for as long as one of its partitions is offline.
            if transaction.producer is None and found["state"].startswith("Prepare"):
                await self._entry.change_slot(manifest)
                return
        if await self._entry.read() != manifest:  # A rival has begun one meanwhile.
            return
        try:
            await asyncio.to_thread(producer.begin, last_owner)
        except errors.ProducerFencedError:  # A rival was faster, and its transaction goes on.
            return
        except errors.AccessDeniedError as error:
            raise errors.AccessDeniedError(
                f"{error}; have an admin run `tinylog acl allow {self._link.access.user} write "
                f"--transactional-id '{self._entry.id_prefix}*'`"
            ) from None
        self._began = producer.identity, time.monotonic()
        transaction = replace(transaction, producer=producer.identity)
        await self._entry.replace(manifest, replace(manifest, transaction=transaction))

    def _after_timeout(self, transaction: Transaction) -> Transaction:
        """If our own transaction ran out of time, give the next one more time, or less work."""
        producer, began_at = self._began or (None, time.monotonic())
        if producer != transaction.producer or time.monotonic() - began_at < transaction.timeout_s:
            return transaction
        if transaction.timeout_s < TIMEOUT_S_MAX:
            return replace(transaction, timeout_s=TIMEOUT_S_MAX)
        return replace(transaction, depth=max(transaction.depth // 2, 1))

    async def _copy(self, delivery: Delivery, topic_id: str, name: str, producer: Producer) -> None:
        link, staging, sequence = self._link, self._link.access.prefix + STAGING, 0
        for chunk in delivery.chunks:
            source = StoredBatch(
                staging, chunk.partition, chunk.offset, chunk.checksum, chunk.decompress
            )
            try:
                await link.api.copy(
                    delivery.topic, delivery.partition, topic_id, source, name, producer, sequence
                )
            except errors.NoRecordError:
                raise chunks_are_gone(link, delivery) from None
            except errors.OutOfSequenceError:
                # Another publisher may have come further. A partition takes the last chunk only
                # after all the others, so that one decides.
                if chunk is delivery.chunks[-1]:
                    raise
            sequence = next_sequence(sequence, chunk.rows)

    def _commit(self, producer: TransactionalProducer, rest: Manifest) -> None:
        """The ledger comes last, because other writers wait while a transaction is open there."""
        topic, partition, batch = self._entry.as_batch(rest)
        producer.write(topic, {partition: [batch]})
        producer.commit()
        producer.wait_for_markers()


def _split(manifest: Manifest, transaction: Transaction) -> tuple[list[Delivery], Manifest]:
    """Return what the transaction publishes, and the manifest that is left once it commits."""
    now, later = manifest.deliveries[:PARTITIONS_MAX], manifest.deliveries[PARTITIONS_MAX:]
    depth = transaction.depth
    due = [replace(each, chunks=each.chunks[:depth]) for each in now]
    left = [replace(each, chunks=each.chunks[depth:]) for each in now if each.chunks[depth:]]
    following = replace(transaction, producer=None) if left or later else None
    return due, replace(manifest, deliveries=left + later, transaction=following)
