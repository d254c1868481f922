"""The readers that Spark calls.

A stream's offset is JSON in the Kafka source's form, {"orders": {"0": 23}}, with two more keys that
no topic can have as its name: "#ids" holds the topics' ids, and "#from" where the stream began.
"""

import functools
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pyspark.sql.datasource import DataSourceReader, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow

from tinylog_raft import errors
from tinylog_raft.client.admin import Json
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.options import Place, Reading
from tinylog_raft.spark.planning import Planner, Range, log, missing, removed, report_loss, split

# An idle stream pauses for this long. Spark would otherwise ask a hundred times a second.
_IDLE_PAUSE_S = 0.1


class Position(NamedTuple):
    offsets: dict[Place, int]
    ids: dict[str, str]

    @classmethod
    def parse(cls, offset: Json) -> "Position":
        topics = {name: part for name, part in offset.items() if not name.startswith("#")}
        offsets = {(name, int(p)): at for name, part in topics.items() for p, at in part.items()}
        return cls(offsets, offset.get("#ids", {}))

    def as_json(self) -> Json:
        """Return the offset as JSON.

        The keys are sorted, because Spark compares offsets as text.
        """
        offset: Json = {}
        for (topic, index), at in sorted(self.offsets.items()):
            offset.setdefault(topic, {})[str(index)] = at
        return offset | {"#ids": dict(sorted(self.ids.items()))}

    def topics(self) -> set[str]:
        return {topic for topic, _ in self.offsets}

    def lacks(self, topic: str, ids: dict[str, str]) -> bool:
        """Tell whether `ids` has no such topic, or has a recreated topic of the same name."""
        return topic not in ids or self.ids.get(topic, ids[topic]) != ids[topic]


class _Scanner:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def read(self, task: Any) -> Iterator[Any]:
        from tinylog_raft.spark.scanning import scan

        # Spark runs one task even when there is nothing to read.
        return scan(self._reading, task.value) if task and task.value else iter(())

    def _tasks(self, ranges: Iterable[Range]) -> list[Any]:
        return [InputPartition(part) for part in split(ranges, self._reading)]


class BatchReader(_Scanner, DataSourceReader):  # type: ignore[misc]
    def partitions(self) -> list[Any]:
        with Link(self._reading.access) as link:
            return self._tasks(Planner(link, self._reading).ranges())


class StreamReader(_Scanner, DataSourceStreamReader, SupportsTriggerAvailableNow):  # type: ignore[misc]
    """Chooses the offsets of each micro-batch, and reports records that were lost.

    Every method but `read` runs in one process on the driver, which lasts as long as the query.
    """

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._is_bounded = False
        self._bound: Position | None = None
        self._newest: Position | None = None
        self._published: Position | None = None
        self._is_idle = False

    @functools.cached_property
    def _link(self) -> Link:
        return Link(self._reading.access)

    @functools.cached_property
    def _planner(self) -> Planner:
        return Planner(self._link, self._reading)

    @functools.cached_property
    def _origin(self) -> Position:
        spans = self._planner.spans()
        ids = self._planner.lookups.topic_ids({topic for topic, _ in spans})
        return Position(self._planner.offsets(self._reading.start, spans), ids)

    def initialOffset(self) -> Json:
        return self._origin.as_json() | {"#initial": True}

    def prepareForTriggerAvailableNow(self) -> None:
        self._is_bounded = True

    def latestOffset(self, start: Json, limit: Any) -> Json:
        """Return the end of the next micro-batch.

        Spark calls this only when all records before `start` are processed.
        """
        position = Position.parse(start)
        self._publish(position)
        if self._is_idle:
            time.sleep(_IDLE_PAUSE_S)
        end = self._step(position)
        self._is_idle = end == position
        if "#initial" in start:
            # Store the start with the end. Spark does not save the initial offset, and after a
            # restart "latest" would mean another offset.
            return end.as_json() | {"#from": position.as_json()}
        return start if self._is_idle else end.as_json()

    def reportLatestOffset(self) -> Json | None:
        return self._newest.as_json() if self._newest else None

    def partitions(self, start: Json, end: Json) -> list[Any]:
        first = Position.parse(end.get("#from", start) if "#initial" in start else start)
        last = Position.parse(end)
        ids = self._planner.lookups.topic_ids(last.topics())
        ranges = []
        for (topic, index), offset in sorted(last.offsets.items()):
            begin = (
                0 if first.lacks(topic, last.ids or ids) else first.offsets.get((topic, index), 0)
            )
            if begin < offset and last.lacks(topic, ids):
                report_loss(self._reading, _deleted(topic, ids))
            else:
                ranges.append(Range(topic, index, begin, offset))
        return self._tasks(ranges)

    def stop(self) -> None:
        if "_link" in vars(self):
            self._link.close()

    def _step(self, position: Position) -> Position:
        """Return the position at which the next micro-batch ends."""
        reading = self._reading
        spans = self._planner.spans(may_be_gone=position.topics())
        ids = self._planner.lookups.topic_ids({topic for topic, _ in spans})
        spans = {at: span for at, span in spans.items() if at[0] in ids}
        self._newest = Position({at: span.end for at, span in spans.items()}, ids)
        if self._is_bounded:
            self._bound = self._bound or self._newest
        for topic in sorted(position.topics()):
            if not reading.subscription.matches(topic):
                report_loss(reading, f"the checkpoint is for {topic!r}, whose records are not read")
            elif position.lacks(topic, ids):
                report_loss(reading, _deleted(topic, ids))

        starts, backlog = {}, {}
        for at, span in spans.items():
            start = 0 if position.lacks(at[0], ids) else position.offsets.get(at, 0)
            if start < span.start:
                report_loss(reading, removed(at, start, span.start))
                start = span.start
            elif start > span.end and self._is_past_the_end(at, start):
                report_loss(reading, missing(at, span.end, start))
                start = span.end
            end = min(span.end, self._bound.offsets.get(at, 0)) if self._bound else span.end
            starts[at], backlog[at] = start, max(end - start, 0)
        limit = reading.max_per_trigger
        quotas = backlog
        if limit and sum(backlog.values()) > limit:
            quotas = self.divide(limit, starts, backlog)
        # Keep the known offsets. A node that is behind may not list a new partition, which would
        # then be read again.
        known = {at: to for at, to in position.offsets.items() if not position.lacks(at[0], ids)}
        return Position(known | {at: starts[at] + quotas[at] for at in spans}, ids)

    def divide(
        self, limit: int, starts: dict[Place, int], backlog: dict[Place, int]
    ) -> dict[Place, int]:
        """Divide `limit` in proportion to the backlogs, so that the partitions advance together."""
        total = sum(backlog.values())
        quotas = {at: size * limit // total for at, size in backlog.items()}
        # What rounding left over goes to the partitions that got least. Otherwise a small backlog
        # would never be read.
        waiting = sorted((at for at in backlog if backlog[at]), key=quotas.__getitem__)
        for at in waiting[: limit - sum(quotas.values())]:
            quotas[at] += 1
        return quotas

    def _is_past_the_end(self, place: Place, offset: int) -> bool:
        """Check with a fetch that the offset is past the log end.

        A deposed leader may report too low an end, but it cannot refuse an offset.
        """
        try:
            self._link.run(self._link.api.fetch(*place, offset, 1))
        except errors.OffsetOutOfRangeError:
            return True
        return False

    def _publish(self, position: Position) -> None:
        """Commit the position as the group's offsets.

        This is not done in `commit`, because Spark calls that one micro-batch late, and never for
        the last one.
        """
        if self._reading.group is None or position == self._published:
            return
        try:
            for topic in sorted(position.topics()):
                offsets = {p: at for (name, p), at in position.offsets.items() if name == topic}
                self._link.run(
                    self._link.client.commit_offsets(self._reading.group, topic, offsets)
                )
            self._published = position
        except (errors.UnavailableError, errors.UnknownOutcomeError, errors.UnknownTopicError) as e:
            log.warning("the group %r is behind the query: %s", self._reading.group, e)


def _deleted(topic: str, ids: dict[str, str]) -> str:
    how = "deleted and created anew" if topic in ids else "deleted"
    return f"the topic {topic!r} was {how}, so its unread records are gone"
