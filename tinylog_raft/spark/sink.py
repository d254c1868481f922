"""The writers that Spark calls. `write` runs on executors, and `commit` on the driver."""

import itertools
import random
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from pyspark import TaskContext
from pyspark.sql.datasource import (
    DataSourceArrowWriter,
    DataSourceStreamArrowWriter,
    WriterCommitMessage,
)

from tinylog_raft.errors import InvalidRequestError, invariant
from tinylog_raft.records.batch import COMPRESSION_MASK, body_checksum, read_header
from tinylog_raft.records.compression import COMPRESSIONS, SNAPPY, with_compression
from tinylog_raft.spark import staging
from tinylog_raft.spark.ledger import Chunk
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.options import Options, Place
from tinylog_raft.spark.publishing import STAGING

_IN_FLIGHT_MAX = 8
_PACKED_SHARE_MAX = 0.75
_BYTES = ("string", "binary")
_COLUMN_TYPES = {
    "key": _BYTES,
    "value": _BYTES,
    "topic": ("string",),
    "partition": ("int", "bigint", "smallint", "tinyint"),
    "timestamp": ("timestamp",),
    "headers": tuple(f"array<struct<key:string,value:{kind}>>" for kind in reversed(_BYTES)),
}


@dataclass
class _TaskReport(WriterCommitMessage):  # type: ignore[misc]
    """The chunks that one task staged.

    Spark passes on the report of one attempt at each task, and the chunks of other attempts expire.
    """

    query_id: str | None
    staged: list[tuple[Place, Chunk]]


class _Writer:
    def __init__(self, options: Options, schema: Any, *, is_staged: bool) -> None:
        self._access = options.access()
        self._topic = options.text("topic")
        self._compression = options.choice("kafka.compression.type", *COMPRESSIONS)
        self._is_staged = is_staged
        _check_columns(schema, needs_topic=self._topic is None)

    def write(self, tables: Iterator[Any]) -> _TaskReport:
        from tinylog_raft.spark.encoding import encode

        report = _TaskReport(TaskContext.get().getLocalProperty("sql.streaming.queryId"), [])
        with Link(self._access) as link:
            batches = encode(
                tables,
                self._topic,
                lambda topic: link.run(link.api.new_producer(topic)),
                self._compression,
            )
            if self._is_staged:
                report.staged += _stage(link, batches)
            else:
                _send(link, batches)
        return report


class BatchWriter(_Writer, DataSourceArrowWriter):  # type: ignore[misc]
    def __init__(self, options: Options, schema: Any) -> None:
        self._write_id = options.text("writeId")
        super().__init__(options, schema, is_staged=self._write_id is not None)

    def commit(self, reports: list[_TaskReport]) -> None:
        if self._write_id is None:
            return
        staged = _by_place(reports)
        with Link(self._access) as link:
            topics = {self._topic} if self._topic else {topic for topic, _ in staged}
            link.run(staging.commit_write(link, self._topic, self._write_id, topics, staged))


class StreamWriter(_Writer, DataSourceStreamArrowWriter):  # type: ignore[misc]
    def __init__(self, options: Options, schema: Any) -> None:
        if options.text("writeId"):
            raise InvalidRequestError("a stream is exactly-once by its checkpoint; drop writeId")
        super().__init__(options, schema, is_staged=True)

    def commit(self, reports: list[_TaskReport], batch_id: int) -> None:
        query_id = next((report.query_id for report in reports), None)
        invariant(
            query_id is not None, "Spark runs a task for each micro-batch, and names its query"
        )
        staged = _by_place(reports)
        with Link(self._access) as link:
            link.run(staging.commit_micro_batch(link, self._topic, str(query_id), batch_id, staged))


def _send(link: Link, batches: Iterable[tuple[str, int, bytearray]]) -> None:
    sending: dict[Place, Future[int]] = {}
    for topic, partition, batch in batches:
        # Send one batch at a time to a partition, to keep its order.
        if (topic, partition) in sending:
            sending.pop((topic, partition)).result()
        elif len(sending) == _IN_FLIGHT_MAX:
            sending.pop(next(iter(sending))).result()
        sending[topic, partition] = link.start(link.client.append_batch(topic, partition, batch))
    for last in sending.values():
        last.result()


def _stage(
    link: Link, batches: Iterable[tuple[str, int, bytearray]]
) -> Iterator[tuple[Place, Chunk]]:
    async def upload(
        place: Place, batch: bytearray, index: int, is_packed: bool
    ) -> tuple[Place, Chunk]:
        offset = await link.client.append_batch(link.access.prefix + STAGING, index, batch)
        rows = read_header(batch).record_count
        return place, Chunk(index, offset, body_checksum(batch), rows, is_packed)

    link.run(staging.create_topics(link))
    turns = itertools.count(random.randrange(staging.PARTITIONS))
    sending: deque[Future[tuple[Place, Chunk]]] = deque()
    for topic, partition, batch in batches:
        if len(sending) == _IN_FLIGHT_MAX:
            yield sending.popleft().result()
        staging_partition = next(turns) % staging.PARTITIONS
        packed = _packed(batch)
        call = upload((topic, partition), packed or batch, staging_partition, bool(packed))
        sending.append(link.start(call))
    yield from (last.result() for last in sending)


def _packed(batch: bytearray) -> bytearray | None:
    """Compress a batch for staging, if that helps. It costs less than replicating and syncing."""
    if read_header(batch).attributes & COMPRESSION_MASK:
        return None
    packed = with_compression(batch, SNAPPY)
    return packed if len(packed) < _PACKED_SHARE_MAX * len(batch) else None


def _by_place(reports: list[_TaskReport]) -> dict[Place, list[Chunk]]:
    staged: dict[Place, list[Chunk]] = {}
    for report in reports:
        for place, chunk in report.staged:
            staged.setdefault(place, []).append(chunk)
    return staged


def _check_columns(schema: Any, needs_topic: bool) -> None:
    names = [field.name.lower() for field in schema.fields]
    if "value" not in names:
        raise InvalidRequestError(
            f"there is no column value among {', '.join(schema.names)}; "
            "make one, such as with to_json(struct(*)) AS value"
        )
    if needs_topic and "topic" not in names:
        raise InvalidRequestError("name the topic, with the option topic or a column topic")
    for name, field in zip(names, schema.fields, strict=True):
        if name not in _COLUMN_TYPES or (name == "topic" and not needs_topic):
            continue
        if names.count(name) > 1:
            raise InvalidRequestError(f"there are several columns {name}; keep one")
        kind = field.dataType.simpleString()
        if kind.partition(" collate")[0] not in (*_COLUMN_TYPES[name], "void"):
            wanted = " or ".join(_COLUMN_TYPES[name][:2])
            raise InvalidRequestError(f"the column {name} is {kind}; cast it to {wanted}")
