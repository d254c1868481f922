"""Encodes Spark's rows into record batches for their partitions. This runs on an executor."""

import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tinylog_raft.client.api import Layout
from tinylog_raft.errors import BatchTooLargeError, InvalidRequestError
from tinylog_raft.records import _loops
from tinylog_raft.records.batch import HEADER_BYTES, MAGIC, NO_PRODUCER, NO_TIMESTAMP, Header, seal
from tinylog_raft.records.compression import COMPRESSIONS, compress

_BATCH_BYTES = 1 << 20
_HELD_BYTES_MAX = 32 << 20  # The unfinished batches of all partitions may hold this much.


class Encoded(NamedTuple):
    topic: str
    partition: int
    batch: bytearray


def encode(
    tables: Iterable[Any], topic: str | None, layout_of: Callable[[str], Layout], compression: str
) -> Iterator[Encoded]:
    """Encode Arrow batches of rows. Each partition's batches come in the order of their rows."""
    encoders: dict[str, _TopicEncoder] = {}
    for table in tables:
        if not table.num_rows:
            continue
        for name, its_rows in [(topic, table)] if topic else _by_topic(table):
            if name not in encoders:
                encoders[name] = _TopicEncoder(name, layout_of(name), compression)
            yield from encoders[name].add(its_rows)
        if sum(encoder.held_bytes() for encoder in encoders.values()) > _HELD_BYTES_MAX:
            for encoder in encoders.values():
                yield from encoder.flush()
    for encoder in encoders.values():
        yield from encoder.flush()


class _TopicEncoder:
    """Builds one batch for each partition of a topic, and yields a batch when it is full."""

    def __init__(self, topic: str, layout: Layout, compression: str) -> None:
        self._topic = topic
        self._layout = layout
        self._attributes = COMPRESSIONS.index(compression)
        self._limit = min(_BATCH_BYTES, layout.max_batch_bytes - HEADER_BYTES)
        self._drafts = [_loops.Draft() for _ in range(layout.partitions)]
        self._turns = itertools.count(random.randrange(layout.partitions))

    def add(self, table: Any) -> Iterator[Encoded]:
        keys = _strings(_column(table, "key", pa.large_binary()))
        values = _strings(_column(table, "value", pa.large_binary()))
        rows = _loops.Rows(_timestamps(table), keys, values, *_headers(table))
        partitions = self._chosen_partitions(table)
        count = self._layout.partitions
        _loops.place_rows(keys, partitions, count, next(self._turns) % count)
        row = 0
        while True:
            row = _loops.write_rows(rows, row, partitions, self._drafts, self._limit)
            if row == table.num_rows:
                return
            yield self._finish(partitions[row])

    def held_bytes(self) -> int:
        return sum(draft.size for draft in self._drafts)

    def flush(self) -> Iterator[Encoded]:
        return (self._finish(index) for index, draft in enumerate(self._drafts) if draft.count)

    def _chosen_partitions(self, table: Any) -> memoryview:
        chosen, count = _column(table, "partition", pa.int64()), self._layout.partitions
        for index in pc.min_max(chosen).as_py().values():
            if index is not None and not 0 <= index < count:
                raise InvalidRequestError(
                    f"a row is for partition {index}, and {self._topic!r} has 0 to {count - 1}; "
                    "drop the column partition to let the keys decide"
                )
        return _integers(chosen.fill_null(-1))

    def _finish(self, index: int) -> Encoded:
        draft, self._drafts[index] = self._drafts[index], _loops.Draft()
        header = Header(
            base_offset=0,
            length=0,
            epoch=-1,
            magic=MAGIC,
            checksum=0,
            attributes=0,
            last_offset_delta=draft.count - 1,
            base_timestamp=draft.base_timestamp,
            max_timestamp=draft.max_timestamp,
            producer_id=NO_PRODUCER,
            producer_epoch=-1,
            base_sequence=-1,
            record_count=draft.count,
        )
        body = memoryview(draft.out)[: draft.size]
        # Compress only if that helps. Other data would grow, perhaps past the topic's limit.
        if self._attributes and len(packed := compress(self._attributes, body)) < len(body):
            header, body = header._replace(attributes=self._attributes), memoryview(packed)
        if (size := HEADER_BYTES + len(body)) > self._layout.max_batch_bytes:
            raise BatchTooLargeError(
                f"a row is {size} bytes, and {self._topic!r} takes "
                f"{self._layout.max_batch_bytes}; see max_batch_bytes"
            )
        return Encoded(self._topic, index, seal(header, body))


def _by_topic(table: Any) -> Iterator[tuple[str, Any]]:
    topics = _column(table, "topic", pa.large_string())
    if topics.null_count:
        raise InvalidRequestError("a row's topic is null; fill it in, or set the option topic")
    for topic in topics.unique():
        yield topic.as_py(), table.filter(pc.equal(topics, topic))


def _column(table: Any, name: str, kind: Any = None) -> Any:
    """Return the column, or all nulls if the table lacks it."""
    names = [name.lower() for name in table.schema.names]
    column = table.column(names.index(name)) if name in names else pa.nulls(table.num_rows)
    return column.cast(kind) if kind else column


def _timestamps(table: Any) -> memoryview:
    micros = _column(table, "timestamp", pa.int64())
    if (pc.min(micros).as_py() or 0) < 1000 * NO_TIMESTAMP:
        raise InvalidRequestError("a row's timestamp is before 1970, which a record's cannot be")
    return _integers(pc.divide(micros, 1000).fill_null(time.time_ns() // 1_000_000))


def _headers(table: Any) -> tuple[memoryview, _loops.Column, _loops.Column]:
    lists = _column(table, "headers")
    if lists.null_count == len(lists):
        none = _strings(pa.nulls(0, pa.large_binary()))
        return memoryview(bytes(8 * len(lists) + 8)).cast("q"), none, none
    names, values = (part.cast(pa.large_binary()) for part in lists.flatten().flatten())
    if names.null_count:
        raise InvalidRequestError("a header's key is null; only its value may be")
    ends = pc.cumulative_sum(lists.value_lengths().fill_null(0).cast(pa.int64()))
    edges = pa.concat_arrays([pa.repeat(0, 1), ends])
    return _integers(edges), _strings(names), _strings(values)


def _strings(array: Any) -> _loops.Column:
    _, edges, data = array.buffers()
    is_null = array.is_null().cast(pa.uint8()).buffers()[1]
    edges = _bytes(edges)[8 * array.offset :][: 8 * len(array) + 8]
    return _loops.Column(_bytes(data), edges.cast("q"), _bytes(is_null))


def _integers(array: Any) -> memoryview:
    """Return a copy of the integers, which the caller may change."""
    data = _bytes(array.buffers()[1])[8 * array.offset :][: 8 * len(array)]
    return memoryview(bytearray(data)).cast("q")


def _bytes(buffer: Any) -> memoryview:
    return memoryview(buffer or b"").cast("B")
