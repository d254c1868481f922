"""Plans a read on the driver: it finds the offsets to read, and splits them among tasks."""

import functools
import logging
import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from tinylog_raft.client.admin import Json
from tinylog_raft.errors import (
    InvalidRequestError,
    OffsetOutOfRangeError,
    TinylogError,
    UnknownTopicError,
)
from tinylog_raft.spark.link import CALLS_AT_ONCE, Link
from tinylog_raft.spark.options import EARLIEST, LATEST, Edge, Place, Reading
from tinylog_raft.util.concurrency import gather_limited

if TYPE_CHECKING:
    from tinylog_raft.spark.lookups import Lookups

log = logging.getLogger("tinylog_raft.spark")


class DataLossError(TinylogError):
    """Records that a job was to read are gone."""

    code = "data_loss"


class Span(NamedTuple):
    start: int
    end: int


class Range(NamedTuple):
    topic: str
    partition: int
    start: int
    end: int


def report_loss(reading: Reading, what: str) -> None:
    if reading.fail_on_loss:
        raise DataLossError(f"{what}; to go on without them, set failOnDataLoss=false")
    log.warning("%s", what)


def removed(place: Place, start: int, end: int) -> str:
    return (
        f"offsets {start} to {end - 1} of {place[0]}-{place[1]} were removed, "
        "by retention or a deletion, before they were read"
    )


def missing(place: Place, start: int, end: int) -> str:
    return (
        f"offsets {start} to {end - 1} of {place[0]}-{place[1]} do not exist: "
        f"the partition ends at {start}"
    )


class Planner:
    """Finds the offsets that the subscribed partitions hold, and where a query starts and ends."""

    def __init__(self, link: Link, reading: Reading) -> None:
        self._link = link
        self._reading = reading

    @functools.cached_property
    def lookups(self) -> "Lookups":
        # Import this late, because most tasks do not need librdkafka.
        from tinylog_raft.spark.lookups import Lookups

        return Lookups(self._reading.access)

    def spans(self, may_be_gone: Iterable[str] = ()) -> dict[Place, Span]:
        """Return the offsets that each subscribed partition holds now."""
        return self._link.run(self._spans(set(may_be_gone)))

    def offsets(self, edge: Edge, spans: dict[Place, Span]) -> dict[Place, int]:
        numbers = edge.numbers
        if isinstance(numbers, int):
            numbers = dict.fromkeys(spans, numbers)
        for topic, index in sorted(numbers.keys() ^ spans.keys()):
            fault = "lacks" if (topic, index) in spans else "has"
            raise InvalidRequestError(
                f"{edge.option} {fault} {topic}-{index}; name exactly the partitions that are read"
            )
        if not edge.is_time:
            return {
                at: {EARLIEST: span.start, LATEST: span.end}.get(numbers[at], numbers[at])
                for at, span in spans.items()
            }
        found = self.lookups.offsets_at(numbers)
        if edge is self._reading.start and self._reading.needs_record_at_start:
            for topic, index in sorted(spans.keys() - found.keys()):
                raise InvalidRequestError(
                    f"{topic}-{index} has no record as late as {edge.option}; to start at its "
                    "end, set startingOffsetsByTimestampStrategy=latest"
                )
        return {at: min(found.get(at, span.end), span.end) for at, span in spans.items()}

    def ranges(self) -> list[Range]:
        """Return the range that a batch query reads from each partition."""
        reading, spans = self._reading, self.spans()
        starts, ends = self.offsets(reading.start, spans), self.offsets(reading.end, spans)
        ranges = []
        for at, span in spans.items():
            start, end = starts[at], ends[at]
            if start > end:
                raise InvalidRequestError(
                    f"{at[0]}-{at[1]} would be read from offset {start} back to {end}; "
                    f"check {reading.start.option} and {reading.end.option}"
                )
            if start < min(span.start, end):
                report_loss(reading, removed(at, start, min(span.start, end)))
            if end > max(span.end, start):
                report_loss(reading, missing(at, span.end, end))
            ranges.append(Range(*at, max(start, span.start), min(end, span.end)))
        return ranges

    async def _spans(self, may_be_gone: set[str]) -> dict[Place, Span]:
        wanted = self._reading.subscription
        topics = list(wanted.topics) or list(
            filter(wanted.matches, await self._link.api.topic_names())
        )

        async def of_topic(topic: str) -> dict[Place, Span]:
            try:
                partitions = await self._link.api.partitions(topic)
                described = {(topic, p["partition"]): p for p in partitions}
                places = [at for at in described if not wanted.assigned or at in wanted.assigned]
                for name, index in sorted(wanted.assigned - described.keys()):
                    if name == topic:
                        raise UnknownTopicError(f"{topic!r} has no partition {index} to assign")
                asking = (self._span(at, described[at]) for at in places)
                spans = await gather_limited(asking, CALLS_AT_ONCE)
            except UnknownTopicError:
                if topic in may_be_gone or wanted.pattern:
                    return {}
                raise
            return dict(zip(places, spans, strict=True))

        parts = await gather_limited(map(of_topic, sorted(topics)), CALLS_AT_ONCE)
        return {at: span for part in parts for at, span in part.items()}

    async def _span(self, place: Place, described: Json) -> Span:
        """Confirm a partition's offsets with a fetch.

        A new leader can describe too low an end, but it answers a fetch only once it knows the true
        end. For a reader of committed records, that is the last stable offset.
        """
        fetch = functools.partial(self._link.api.fetch, uncommitted=self._reading.uncommitted)
        # A fetch passes over gaps, so it shows the log start only by refusing a lower offset.
        start, offset = described["log_start"] or 0, described["high_watermark"] or 0
        while True:
            try:
                page = await fetch(*place, offset, 1)
            except OffsetOutOfRangeError as error:
                start = offset = error.log_start or 0
            else:
                return Span(start, page.high_watermark)


def split(ranges: Iterable[Range], reading: Reading) -> Iterator[Range]:
    """Yield a range for each task. Large ranges are split, to honour minPartitions."""
    ranges = [whole for whole in ranges if whole.start < whole.end]
    total = sum(whole.end - whole.start for whole in ranges)
    for whole in ranges:
        size = whole.end - whole.start
        parts = (
            math.ceil(size * reading.min_tasks / total) if reading.min_tasks > len(ranges) else 1
        )
        parts = min(max(parts, math.ceil(size / (reading.max_per_task or size))), size)
        for start, end in pairwise(whole.start + size * n // parts for n in range(parts + 1)):
            yield whole._replace(start=start, end=end)
