"""Reading a partition as raw batches, a page at a time."""

import time
from collections.abc import AsyncIterator, Callable, Sized
from typing import TypeVar

from tinylog_raft.client.transport import Transport, segment
from tinylog_raft.errors import NoRecordError
from tinylog_raft.records.json_lines import parse_line
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import MEDIA_TYPE

T = TypeVar("T", bound=Sized)
Decode = Callable[[bytes, int, int], T]  # From batches, the first offset, and how many at most.

_POLL_S = 10.0
_ALL = 2**31 - 1
_HEADERS = {"Accept": MEDIA_TYPE}


async def pages(
    transport: Transport,
    decode: Decode[T],
    topic: str,
    partition: int,
    offset: int | None,
    max_records: int | None,
    wait_s: float | None,
) -> AsyncIterator[T]:
    """Up to the end as it was at the first record; or, with no `wait_s`, for ever."""
    if max_records is not None and max_records < 0:
        raise ValueError(f"max_records cannot be {max_records}")
    deadline = time.monotonic() + (float("inf") if wait_s is None else wait_s)
    end = None
    while max_records is None or max_records > 0:
        most = _ALL if max_records is None else min(max_records, _ALL)
        poll_s = 0 if end is not None else min(max(deadline - time.monotonic(), 0), _POLL_S)
        target = f"{_path(topic, partition)}/records?max={most}&wait={poll_s:.3f}"
        if offset is not None:
            target += f"&offset={offset}"
        reply = await transport.request(
            "GET", target, (topic, partition), headers=_HEADERS, wait_s=poll_s
        )
        offset = int(reply.headers["Tinylog-Next-Offset"])
        page = decode(reply.body, int(reply.headers["Tinylog-Offset"]), most)
        if len(page):
            yield page
            max_records = None if max_records is None else max_records - len(page)
        if wait_s is not None:
            if end is None and (len(page) or time.monotonic() >= deadline):
                end = int(reply.headers["Tinylog-High-Watermark"])
            if end is not None and (offset >= end or not reply.body):
                return


async def latest(transport: Transport, topic: str, partition: int) -> Record | None:
    try:
        target = f"{_path(topic, partition)}/latest"
        reply = await transport.request("GET", target, (topic, partition))
    except NoRecordError:
        return None
    record, _ = parse_line(reply.body, 0)
    record.offset = reply.json()["offset"]
    return record


def _path(topic: str, partition: int) -> str:
    return f"/v1/topics/{segment(topic)}/partitions/{partition}"
