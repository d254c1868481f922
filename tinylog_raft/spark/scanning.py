"""Reads one range of offsets on an executor, as Arrow batches with the Kafka source's columns."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tinylog_raft.client.api import Page
from tinylog_raft.errors import OffsetOutOfRangeError, UnknownTopicError
from tinylog_raft.records.arrow import columns_in
from tinylog_raft.records.record import Record
from tinylog_raft.records.runs import records_in
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.options import Place, Reading
from tinylog_raft.spark.planning import Range, missing, removed, report_loss

_HEADERS = pa.list_(pa.field("element", pa.struct([("key", pa.string()), ("value", pa.binary())])))
_TIME = pa.timestamp("us", "UTC")
MILLISECONDS_MAX = (2**63 - 1) // 1000  # Spark counts microseconds.
_CREATE_TIME = 0
_ROWS_MAX = 50_000  # A page of small or compressed records can hold millions of rows.


def scan(reading: Reading, wanted: Range) -> Iterator[Any]:
    with Link(reading.access) as link:
        for page in _pages(link, reading, wanted):
            for records, _ in tables_in(page, page.offset, wanted.end, reading.with_headers):
                if records.num_rows:
                    yield _as_rows(records, wanted, reading.with_headers)


def tables_in(
    page: Page, offset: int, end: int, with_headers: bool = True
) -> Iterator[tuple[Any, int]]:
    """Yield the page's records of `offset:end` in parts, each with the offset after it.

    A part is empty if its offsets have only markers or aborted records.
    """
    end = min(page.next_offset, end)
    while offset < end:
        most = min(end - offset, _ROWS_MAX)
        records = columns_in(page.batches, offset, most, with_headers)
        after = records["offset"][-1].as_py() + 1 if records.num_rows else end
        if after > end:  # There are fewer records than offsets.
            records = records.filter(pc.less(records["offset"], end))
        offset = min(after, end) if records.num_rows == most else end
        yield records, offset


def records_between(
    link: Link, place: Place, start: int, end: int, most: int, uncommitted: bool
) -> Iterator[Record]:
    """Yield the records of a range one by one, fetching up to `most` at a time."""
    while start < end:
        page = link.run(link.api.fetch(*place, start, min(end - start, most), 1, uncommitted))
        for record in records_in(page.batches, start, page.next_offset - start):
            if record.offset < min(page.next_offset, end):
                yield record
        if page.next_offset <= start:
            link.run(link.api.fetch(*place, end, 1))  # This raises if the log has become shorter.
        start = max(page.next_offset, start)


def _pages(link: Link, reading: Reading, wanted: Range) -> Iterator[Page]:
    """Yield the range's pages. Each is fetched while the one before it is decoded."""
    coming = link.start(_page(link, reading, wanted, wanted.start))
    while page := coming.result():
        coming = link.start(_page(link, reading, wanted, page.next_offset))
        yield page


async def _page(link: Link, reading: Reading, wanted: Range, offset: int) -> Page | None:
    place, end = (wanted.topic, wanted.partition), wanted.end
    while offset < end:
        try:
            page = await link.api.fetch(*place, offset, end - offset, 1, reading.uncommitted)
            if page.batches:
                return page
            if page.next_offset > offset:  # It has passed markers or aborted records.
                offset = page.next_offset
                continue
            # This raises an error if the log has become shorter.
            await link.api.fetch(*place, end, 1)
        except OffsetOutOfRangeError as error:
            start = error.log_start or 0
            if start <= offset:
                report_loss(reading, missing(place, error.high_watermark or 0, end))
                break
            report_loss(reading, removed(place, offset, min(start, end)))
            offset = start
        except UnknownTopicError:
            report_loss(reading, removed(place, offset, end))
            break
    return None


def _as_rows(records: Any, wanted: Range, with_headers: bool) -> Any:
    def constant(value: object, kind: Any) -> Any:
        return _repeated(value, kind).slice(0, records.num_rows)

    columns = {
        "key": records["key"].cast(pa.binary()),
        "value": records["value"].cast(pa.binary()),
        "topic": constant(wanted.topic, pa.string()),
        "partition": constant(wanted.partition, pa.int32()),
        "offset": records["offset"],
        "timestamp": _microseconds(records["timestamp"]),
        "timestampType": constant(_CREATE_TIME, pa.int32()),
    }
    if with_headers:
        headers = records["headers"]
        # As in the Kafka source, a record with no headers has null. A header's name keeps its
        # bytes, even if they are not UTF-8.
        is_bare = pc.equal(headers.value_lengths(), 0)
        entries = headers.values.view(_HEADERS.value_type)
        columns["headers"] = pa.ListArray.from_arrays(
            headers.offsets, entries, _HEADERS, mask=is_bare
        )
    return pa.record_batch(columns)


@functools.lru_cache(maxsize=4)
def _repeated(value: object, kind: Any) -> Any:
    return pa.repeat(pa.scalar(value, kind), _ROWS_MAX)


def _microseconds(times: Any) -> Any:
    try:
        return times.cast(_TIME)
    except pa.ArrowInvalid:
        # A timestamp that Spark cannot hold becomes null, so that the other records can still be
        # read.
        numbers = times.view(pa.int64())
        fits = pc.and_(pc.less(numbers, MILLISECONDS_MAX), pc.greater(numbers, -MILLISECONDS_MAX))
        return pc.if_else(fits, times, None).cast(_TIME)
