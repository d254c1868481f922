"""Reads a partition as raw batches, a page at a time."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sized
from functools import partial
from typing import TypeVar

from tinylog_raft.client.api import ALL_RECORDS, WAIT_MAX_S, Api
from tinylog_raft.client.kafka.isolation import Isolation, checked
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import records_in

T = TypeVar("T", bound=Sized)
# A Decode takes batches, the first offset to keep, and the most records to keep.
Decode = Callable[[bytes, int, int], T]


class Reader:
    """Reads one partition, and fetches as many pages as a read needs."""

    def __init__(
        self, api: Api, topic: str, partition: int, isolation: Isolation = "read_committed"
    ) -> None:
        uncommitted = checked(isolation) == "read_uncommitted"
        self._fetch = partial(api.fetch, topic, partition, uncommitted=uncommitted)

    async def read(
        self, decode: Decode[T], offset: int | None, max_records: int | None, wait_s: float
    ) -> list[T]:
        """Read and decode pages, up to the high watermark of the first page that has records."""
        left = sys.maxsize if max_records is None else max_records
        if left < 0:
            raise ValueError(f"max_records cannot be {max_records}")
        deadline = time.monotonic() + wait_s
        page = await self._fetch(offset, left, wait_s)
        while not page.batches and (wait_s := deadline - time.monotonic()) > 0:
            page = await self._fetch(page.next_offset, left, wait_s)
        end = page.high_watermark
        parts = []
        while page.batches and left:
            is_last = page.next_offset >= end
            following = None
            if is_last or page.next_offset - page.offset >= left:
                part = decode(page.batches, page.offset, min(left, ALL_RECORDS))
            else:  # Another page is certainly needed, so fetch it while this one is decoded.
                part, following = await asyncio.gather(
                    asyncio.to_thread(decode, page.batches, page.offset, min(left, ALL_RECORDS)),
                    self._fetch(page.next_offset, left, 0),
                )
            parts.append(part)
            left -= len(part)
            if is_last or not left:
                break
            page = following or await self._fetch(page.next_offset, left, 0)
        return parts

    async def follow(self, offset: int | None) -> AsyncIterator[list[Record]]:
        while True:
            page = await self._fetch(offset, ALL_RECORDS, WAIT_MAX_S)
            offset = page.next_offset
            yield records_in(page.batches, page.offset, ALL_RECORDS)
