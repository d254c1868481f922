"""Reading a partition as raw batches, a page at a time."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Callable, Sized
from typing import NamedTuple, TypeVar

from tinylog_raft.client.transport import Transport, segment
from tinylog_raft.errors import NoRecordError
from tinylog_raft.records.json_lines import parse_line
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import MEDIA_TYPE, records_in

T = TypeVar("T", bound=Sized)
Decode = Callable[[bytes, int, int], T]  # From batches, the first offset, and how many at most.

_POLL_S = 10.0
_ALL = 2**31 - 1
_HEADERS = {"Accept": MEDIA_TYPE}


class Page(NamedTuple):
    batches: bytes
    offset: int
    next_offset: int
    high_watermark: int


class Reader:
    def __init__(self, transport: Transport, topic: str, partition: int) -> None:
        self._transport = transport
        self._about = topic, partition
        self._path = f"/v1/topics/{segment(topic)}/partitions/{partition}"

    async def read(
        self, decode: Decode[T], offset: int | None, max_records: int | None, wait_s: float
    ) -> list[T]:
        """Up to the end as it was when the first record came."""
        left = sys.maxsize if max_records is None else max_records
        if left < 0:
            raise ValueError(f"max_records cannot be {max_records}")
        deadline = time.monotonic() + wait_s
        page = await self.fetch(offset, left, wait_s)
        while not page.batches and (wait_s := deadline - time.monotonic()) > 0:
            page = await self.fetch(page.next_offset, left, wait_s)
        end = page.high_watermark
        parts = []
        while page.batches and left:
            is_last = page.next_offset >= end
            following = None
            if is_last or page.next_offset - page.offset >= left:
                part = decode(page.batches, page.offset, min(left, _ALL))
            else:  # More is needed for certain, so it travels while this is decoded.
                part, following = await asyncio.gather(
                    asyncio.to_thread(decode, page.batches, page.offset, min(left, _ALL)),
                    self.fetch(page.next_offset, left, 0),
                )
            parts.append(part)
            left -= len(part)
            if is_last or not left:
                break
            page = following or await self.fetch(page.next_offset, left, 0)
        return parts

    async def follow(self, offset: int | None) -> AsyncIterator[list[Record]]:
        while True:
            page = await self.fetch(offset, _ALL, _POLL_S)
            offset = page.next_offset
            yield records_in(page.batches, page.offset, _ALL)

    async def latest(self) -> Record | None:
        try:
            reply = await self._transport.request("GET", f"{self._path}/latest", self._about)
        except NoRecordError:
            return None
        record, _ = parse_line(reply.body, 0)
        record.offset = reply.json()["offset"]
        return record

    async def fetch(self, offset: int | None, most: int, wait_s: float) -> Page:
        most, wait_s = min(max(most, 1), _ALL), min(wait_s, _POLL_S)
        target = f"{self._path}/records?max={most}&wait={wait_s:.3f}"
        if offset is not None:
            target += f"&offset={offset}"
        headers, body = await self._transport.request(
            "GET", target, self._about, headers=_HEADERS, wait_s=wait_s
        )
        names = "Tinylog-Offset", "Tinylog-Next-Offset", "Tinylog-High-Watermark"
        return Page(body, *(int(headers[name]) for name in names))
