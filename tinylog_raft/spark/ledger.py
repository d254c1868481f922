"""What was decided about each staged write. It lives in a compacted topic, a key per writer."""

import contextlib

import msgspec

from tinylog_raft.client.api import ALL_RECORDS
from tinylog_raft.errors import OffsetConflictError, OffsetOutOfRangeError, UnknownTopicError
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.records.runs import records_in
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.options import OWN_TOPICS

TOPIC = f"{OWN_TOPICS}ledger"
PARTITIONS = 4  # Keys are spread over this many for good, even if the topic is given more.
SETTINGS = {"cleanup": "compact", "fsync": "always", "segment_bytes": "256KiB"}


class Chunk(msgspec.Struct, frozen=True, array_like=True):
    """Where one record batch waits in the staging topic."""

    partition: int
    offset: int
    checksum: int  # Of its records.


class Delivery(msgspec.Struct, frozen=True):
    """The chunks for one partition, in order."""

    topic: str
    partition: int
    floor: int  # None of them can be at a lower offset.
    chunks: list[Chunk]


class Manifest(msgspec.Struct, frozen=True):
    batch_id: int = 0  # A stream's. Its earlier micro-batches are all published.
    topic_ids: dict[str, str] = {}  # A batch write's.
    producers: list[int] = []
    deliveries: list[Delivery] = []  # Empty once all are published.


class Entry:
    """One writer's newest manifest, which changes only by compare-and-set."""

    def __init__(self, link: Link, key: str) -> None:
        self._link = link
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
        """Does nothing if another has replaced `old` first."""
        value = msgspec.json.encode(new)
        while await self.read() == old:
            with contextlib.suppress(OffsetConflictError):
                await self._link.client.append(
                    TOPIC,
                    value,
                    key=self._key,
                    partition=self._partition,
                    expect_offset=self._end or 0,
                )
                return

    async def _read_on(self) -> bool:
        """True at the end."""
        try:
            page = await self._link.api.fetch(TOPIC, self._partition, self._end, ALL_RECORDS)
        except OffsetOutOfRangeError:  # Somebody has emptied it.
            self._end = self._manifest = None
            return False
        for record in records_in(page.batches, page.offset, ALL_RECORDS):
            if record.key == self._key:
                value = record.value
                self._manifest = msgspec.json.decode(value, type=Manifest) if value else None
        self._end = page.next_offset
        return page.next_offset >= page.high_watermark
