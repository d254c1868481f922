"""Stores the manifest of each staged write, in a compacted topic with a key for each writer."""

import contextlib
import itertools
import time

import msgspec
from msgspec import structs

from tinylog_raft.client.api import ALL_RECORDS
from tinylog_raft.errors import (
    OffsetConflictError,
    OffsetOutOfRangeError,
    UnknownOutcomeError,
    UnknownTopicError,
)
from tinylog_raft.protocol.transactions import TIMEOUT_MS_MAX, Producer
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.records.runs import records_in
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.options import OWN_TOPICS

TOPIC = f"{OWN_TOPICS}ledger"
PARTITIONS = 4  # Keys are always spread over this many, even if the topic is given more.
SETTINGS = {"cleanup": "compact", "fsync": "always", "segment_bytes": "256KiB"}
_WAIT_S = 1.0
_HELD_BACK_S_MAX = TIMEOUT_MS_MAX / 1000 + 60


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """The place of one record batch in the staging topic."""

    partition: int
    offset: int
    checksum: int  # The checksum covers the batch's records.
    rows: int = 0  # Only a transaction needs this.
    decompress: bool = False  # It was compressed only for staging.


class Delivery(msgspec.Struct, frozen=True):
    """The chunks for one partition, in order."""

    topic: str
    partition: int
    floor: int  # No chunk can have been published at a lower offset.
    chunks: list[Chunk]


class Transaction(msgspec.Struct, frozen=True):
    """The transaction that publishes a manifest, or the next part of it."""

    depth: int  # It takes this many chunks of each delivery.
    timeout_s: float
    # This chooses the transactional id. No two manifests of one ledger partition share a slot, and
    # a finished one gives it up. So the number of ids does not grow with the number of writes.
    slot: int | None = None
    producer: Producer | None = None


class Manifest(msgspec.Struct, frozen=True):
    batch_id: int = 0  # A stream sets this. Its earlier micro-batches are all published.
    topic_ids: dict[str, str] = {}  # A batch write sets this.
    producers: list[int] = []  # These publish it, unless a transaction does.
    deliveries: list[Delivery] = []  # This is empty once all are published.
    transaction: Transaction | None = None


class _SlotOnly(msgspec.Struct):
    """Decodes quickly what a writer needs of another writer's manifest."""

    transaction: Transaction | None = None


class Entry:
    """One writer's newest manifest, which changes by compare-and-set, or in its transaction."""

    def __init__(self, link: Link, key: str) -> None:
        self._link = link
        self._topic = link.access.prefix + TOPIC
        self._key = key.encode()
        self._partition = partition_for_key(self._key, PARTITIONS)
        self._end: int | None = None
        self._manifest: Manifest | None = None
        self._taken_slots: dict[bytes | None, int | None] = {}  # By the other writers' keys.
        self._left_slots: set[int | None] = set()
        self.id_prefix = link.access.prefix + OWN_TOPICS

    def transactional_id(self, transaction: Transaction) -> str:
        return f"{self.id_prefix}{self._partition}.{transaction.slot}"

    async def read(self) -> Manifest | None:
        with contextlib.suppress(UnknownTopicError):
            while not await self._read_on():
                pass
        return self._manifest

    async def replace(self, old: Manifest | None, new: Manifest) -> None:
        """Store `new`. Do nothing if another writer has replaced `old` first."""
        while await self.read() == old:
            value = msgspec.json.encode(self._with_slot(new))
            try:
                await self._link.client.append(
                    self._topic,
                    value,
                    key=self._key,
                    partition=self._partition,
                    expect_offset=self._end or 0,
                )
                return
            except OffsetConflictError:
                # A conflict with no new record means that a transaction is open here.
                await self._read_on(_WAIT_S)

    async def change_slot(self, old: Manifest) -> None:
        """Give a manifest that names no producer a slot that this entry has not left before."""
        assert old.transaction
        self._left_slots.add(old.transaction.slot)
        transaction = structs.replace(old.transaction, slot=None)
        await self.replace(old, structs.replace(old, transaction=transaction))

    async def wait_for_change(self, old: Manifest) -> None:
        """Wait for a committed change, which another writer's open transaction may hold back."""
        deadline = time.monotonic() + _HELD_BACK_S_MAX
        while await self.read() == old:
            if time.monotonic() > deadline:
                raise UnknownOutcomeError(f"{self._topic} does not show that the write committed")
            await self._read_on(_WAIT_S)

    def as_batch(self, new: Manifest) -> tuple[str, int, bytearray]:
        """Return the topic, the partition and the batch with which a transaction stores `new`."""
        record = Record(0, time.time_ns() // 1_000_000, self._key, msgspec.json.encode(new), [])
        return self._topic, self._partition, encode_batch([record])

    def _with_slot(self, manifest: Manifest) -> Manifest:
        transaction, taken = manifest.transaction, {*self._taken_slots.values(), *self._left_slots}
        if transaction is None or transaction.slot is not None:
            return manifest
        slot = next(slot for slot in itertools.count() if slot not in taken)
        return structs.replace(manifest, transaction=structs.replace(transaction, slot=slot))

    async def _read_on(self, wait_s: float = 0) -> bool:
        """Read the next page of the ledger, and return True at its end."""
        try:
            page = await self._link.api.fetch(
                self._topic, self._partition, self._end, ALL_RECORDS, wait_s
            )
        except OffsetOutOfRangeError:  # Somebody has emptied the topic.
            self._end = self._manifest = None
            self._taken_slots.clear()
            return False
        for record in records_in(page.batches, page.offset, ALL_RECORDS):
            value = record.value
            if record.key == self._key:
                self._manifest = msgspec.json.decode(value, type=Manifest) if value else None
            elif value and (other := msgspec.json.decode(value, type=_SlotOnly).transaction):
                self._taken_slots[record.key] = other.slot
            else:
                self._taken_slots.pop(record.key, None)
        self._end = page.next_offset
        return page.next_offset >= page.high_watermark
