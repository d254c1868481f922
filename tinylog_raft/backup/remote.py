"""What backup and restore ask of a cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar

import msgspec

from tinylog_raft.backup.files import Batch, Position
from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.client.transport import Transport, segment
from tinylog_raft.errors import UnknownGroupError
from tinylog_raft.records.runs import MEDIA_TYPE, batches_in
from tinylog_raft.records.validate import check_frame

T = TypeVar("T")

_PARTITIONS_AT_ONCE = 8
_POSITIONS_AT_ONCE = 5000
_AS_MANY_AS_FIT = 2**31 - 1


class Page(NamedTuple):
    batches: list[Batch]  # Only those that hold records.
    next_offset: int
    high_watermark: int


class Remote:
    def __init__(self, admin: AdminClient) -> None:
        self.admin = admin
        self._transport = Transport(admin)

    async def aclose(self) -> None:
        await self._transport.close()

    async def read(self, topic: str, partition: int, offset: int) -> Page:
        target = f"{_path(topic, partition)}/records?offset={offset}&max={_AS_MANY_AS_FIT}"
        reply = await self._transport.request(
            "GET", target, (topic, partition), headers={"Accept": MEDIA_TYPE}
        )
        batches = [
            (check_frame(batch), bytes(batch))
            for header, batch in batches_in(reply.body)
            if header.record_count
        ]
        names = "Next-Offset", "High-Watermark"
        return Page(batches, *(int(reply.headers[f"Tinylog-{name}"]) for name in names))

    async def append(self, topic: str, partition: int, batches: bytes, end: int) -> int:
        """At the batches' own offsets, with a gap from the last up to `end`."""
        reply = await self._transport.request(
            "POST",
            f"{_path(topic, partition)}/restore?end={end}",
            (topic, partition),
            body=batches,
            headers={"Content-Type": MEDIA_TYPE},
        )
        return int(reply.json()["end"])

    async def groups(self) -> list[Json]:
        return list((await self._transport.request("GET", "/v1/groups")).json()["groups"])

    async def positions(self, group: str) -> list[Position]:
        try:
            reply = await self._transport.request("GET", f"/v1/groups/{segment(group)}", group)
        except UnknownGroupError:
            return []
        return msgspec.convert(reply.json()["offsets"], list[Position])

    async def commit(self, group: str, positions: list[Position]) -> None:
        for first in range(0, len(positions), _POSITIONS_AT_ONCE):
            body = msgspec.json.encode({"offsets": positions[first : first + _POSITIONS_AT_ONCE]})
            target = f"/v1/groups/{segment(group)}/offsets"
            await self._transport.request("POST", target, group, body=body)


def _path(topic: str, partition: int) -> str:
    return f"/v1/topics/{segment(topic)}/partitions/{partition}"


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
    """A few at a time. The first failure ends the others, and is raised as it is."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(_PARTITIONS_AT_ONCE):
                workers.create_task(worker())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
