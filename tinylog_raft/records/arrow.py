"""Decodes batches into Arrow columns. It makes an object per record only if some have headers."""

from typing import Any

from tinylog_raft.records import _loops
from tinylog_raft.records.batch import Buffer
from tinylog_raft.records.runs import batches_in, integers, records_in, select
from tinylog_raft.records.slices import apply_append_time

try:
    import pyarrow as pa
except ImportError:
    raise ImportError("reading into Arrow needs pyarrow; run `pip install pyarrow`") from None

_HEADERS = pa.list_(pa.struct([("name", pa.binary()), ("value", pa.binary())]))
SCHEMA = pa.schema(
    [
        ("offset", pa.int64()),
        ("timestamp", pa.timestamp("ms", "UTC")),
        ("key", pa.large_binary()),
        ("value", pa.large_binary()),
        ("headers", _HEADERS),
    ]
)


def columns_in(run: Buffer, offset: int, most: int, with_headers: bool = True) -> Any:
    """Return a pyarrow.RecordBatch of the first `most` records from `offset` on."""
    parts = []
    rows = 0
    for header, batch in batches_in(run):
        if header.record_count and rows < most:
            body, count = select(batch, offset, most - rows)
            parts.append((header, body, count))
            rows += count
    columns, edges = integers(4 * rows), integers(4 * rows + 1)
    row = shift = headers = 0
    for header, body, count in parts:
        headers += _loops.index_records(
            body, count, header.base_offset, header.base_timestamp, shift, row, columns, edges
        )
        apply_append_time(header, columns[rows + row : rows + row + count])
        row, shift = row + count, shift + len(body)

    all_but_first = b"\xfe" + b"\xff" * (rows // 2)
    bodies = b"".join(body for _, body, _ in parts)
    spans = _array(pa.large_binary(), 4 * rows, all_but_first, edges, bodies)
    numbers = _array(pa.int64(), 4 * rows, None, columns)
    offsets, timestamps, keys, values = (numbers.slice(n * rows, rows) for n in range(4))
    if headers and with_headers:
        lists = pa.array([record.headers for record in records_in(run, offset, most)], _HEADERS)
    else:
        no_entries = pa.array([], _HEADERS.value_type)
        lists = pa.ListArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), rows + 1), no_entries)
    timestamps = timestamps.view(SCHEMA.field("timestamp").type)
    return pa.record_batch(
        [offsets, timestamps, spans.take(keys), spans.take(values), lists], schema=SCHEMA
    )


def table_of(batches: list[Any]) -> Any:
    return pa.Table.from_batches(batches, SCHEMA)


def _array(kind: Any, length: int, *buffers: Buffer | None) -> Any:
    wrapped = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    return pa.Array.from_buffers(kind, length, wrapped)
