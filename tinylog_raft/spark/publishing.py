"""Publishes a manifest without a transaction, exactly once however many publishers try.

This is for a cluster that has no transactions yet, a write that declines them, and a manifest from
an earlier release. The driver copies the chunks itself, which nodes of any release allow.

Chunk n of a delivery is sent as the first batch of producer epoch n. So a partition treats a repeat
of the newest chunk as a duplicate, and refuses older chunks. A partition that has since forgotten
the producer still accepts the next chunk.
"""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable

from tinylog_raft.client.api import ALL_RECORDS
from tinylog_raft.errors import OffsetOutOfRangeError, StaleProducerError, UnknownTopicError
from tinylog_raft.records.batch import HEADER_BYTES, body_checksum, seal
from tinylog_raft.records.compression import NONE, with_compression
from tinylog_raft.records.runs import batches_in
from tinylog_raft.spark.ledger import Delivery, Manifest
from tinylog_raft.spark.link import CALLS_AT_ONCE, Link
from tinylog_raft.spark.options import OWN_TOPICS
from tinylog_raft.spark.planning import DataLossError
from tinylog_raft.util.concurrency import gather_limited

STAGING = f"{OWN_TOPICS}staging"
EPOCHS = 1 << 15  # After that many chunks, the manifest's next producer takes over.


async def publish(
    link: Link,
    manifest: Manifest,
    is_skipped: Callable[[str], Awaitable[bool]],
    *,
    is_resumed: bool,
) -> Counter[str]:
    """Publish the chunks that are still due, and return their number of rows for each topic."""
    rows = Counter[str]()

    async def deliver(delivery: Delivery) -> None:
        done = await _count_published(link, manifest, delivery) if is_resumed else 0
        for number in range(done, len(delivery.chunks)):
            if await is_skipped(delivery.topic):
                return
            batch = await _signed_chunk(link, manifest, delivery, number)
            with contextlib.suppress(StaleProducerError):  # Another publisher is ahead of us.
                await link.append_signed(delivery.topic, delivery.partition, batch)
                rows[delivery.topic] += sum(header.record_count for header, _ in batches_in(batch))

    await gather_limited(map(deliver, manifest.deliveries), CALLS_AT_ONCE)
    return rows


async def _count_published(link: Link, manifest: Manifest, delivery: Delivery) -> int:
    """Count the chunks that are already published.

    It reads the log itself, because a partition remembers only its last 4,096 producers. It reads
    past open transactions of other producers, since chunks may follow them.
    """
    count = 0
    uncommitted = (await link.api.new_producer(link.access.prefix + STAGING)).has_transactions
    offset: int | None = delivery.floor
    while True:
        try:
            page = await link.api.fetch(
                delivery.topic, delivery.partition, offset, ALL_RECORDS, uncommitted=uncommitted
            )
        except OffsetOutOfRangeError:
            offset = None
            continue
        except UnknownTopicError:
            return 0
        for header, _ in batches_in(page.batches):
            if header.producer_id in manifest.producers:
                number = EPOCHS * manifest.producers.index(header.producer_id)
                count = max(count, number + header.producer_epoch + 1)
        offset = page.next_offset
        if offset >= page.high_watermark or count == len(delivery.chunks):
            return count


async def _signed_chunk(
    link: Link, manifest: Manifest, delivery: Delivery, number: int
) -> bytearray:
    chunk, staging = delivery.chunks[number], link.access.prefix + STAGING
    with contextlib.suppress(OffsetOutOfRangeError, UnknownTopicError):
        page = await link.api.fetch(staging, chunk.partition, chunk.offset, 1, wait_s=10)
        for header, batch in batches_in(page.batches):
            if header.base_offset == chunk.offset and body_checksum(batch) == chunk.checksum:
                header = header._replace(
                    base_offset=0,
                    epoch=-1,
                    producer_id=manifest.producers[number // EPOCHS],
                    producer_epoch=number % EPOCHS,
                    base_sequence=0,
                )
                signed = seal(header, batch[HEADER_BYTES:])
                return with_compression(signed, NONE) if chunk.decompress else signed
    raise chunks_are_gone(link, delivery)


def chunks_are_gone(link: Link, delivery: Delivery) -> DataLossError:
    return DataLossError(
        f"rows for {delivery.topic}-{delivery.partition} are gone from {link.access.prefix}"
        f"{STAGING} before they were published; the topic may have a part of the write, from "
        f"offset {delivery.floor} on; check that, then run it with a new checkpoint or writeId"
    )
