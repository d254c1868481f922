"""Stores the manifest of each staged write, in a compacted topic with a key for each writer."""

import contextlib

import msgspec

from tinylog_raft.client.api import ALL_RECORDS
from tinylog_raft.errors import OffsetConflictError, OffsetOutOfRangeError, UnknownTopicError
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.records.runs import records_in
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.options import OWN_TOPICS

TOPIC = f"{OWN_TOPICS}ledger"
PARTITIONS = 4  # Keys are always spread over this many, even if the topic is given more.
SETTINGS = {"cleanup": "compact", "fsync": "always", "segment_bytes": "256KiB"}


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """The place of one record batch in the staging topic."""

    partition: int
    offset: int
    checksum: int  # The checksum covers the batch's records.


class Delivery(msgspec.Struct, frozen=True):
    """The chunks for one partition, in order."""

    topic: str
    partition: int
    floor: int  # No chunk can have been published at a lower offset.
    chunks: list[Chunk]


class Manifest(msgspec.Struct, frozen=True):
    batch_id: int = 0  # A stream sets this. Its earlier micro-batches are all published.
    topic_ids: dict[str, str] = {}  # A batch write sets this.
    producers: list[int] = []
    deliveries: list[Delivery] = []  # This is empty once all are published.


class Entry:
    """One writer's newest manifest, which changes only by compare-and-set."""

    def __init__(self, link: Link, key: str) -> None:
        self._link = link
        self._topic = link.access.prefix + TOPIC
        self._key = key.encode()
        self._partition = partition_for_key(self._key, PARTITIONS)
        self._end: int | None = None
        self._manifest: Manifest | None = None

    async def read(self) -> Manifest | None:
        with contextlib.suppress(UnknownTopicError):
            while not await self._read_on():
                pass
        return self._manifest

    async def replace(self, old: Manifest | None, new: Manifest) -> None:
        """Store `new`. Do nothing if another writer has replaced `old` first."""
        value = msgspec.json.encode(new)
        while await self.read() == old:
            with contextlib.suppress(OffsetConflictError):
                await self._link.client.append(
                    self._topic,
                    value,
                    key=self._key,
                    partition=self._partition,
                    expect_offset=self._end or 0,
                )
                return

    async def _read_on(self) -> bool:
        """Read the next page of the ledger, and return True at its end."""
        try:
            page = await self._link.api.fetch(self._topic, self._partition, self._end, ALL_RECORDS)
        except OffsetOutOfRangeError:  # Somebody has emptied the topic.
            self._end = self._manifest = None
            return False
        for record in records_in(page.batches, page.offset, ALL_RECORDS):
            if record.key == self._key:
                value = record.value
                self._manifest = msgspec.json.decode(value, type=Manifest) if value else None
        self._end = page.next_offset
        return page.next_offset >= page.high_watermark
