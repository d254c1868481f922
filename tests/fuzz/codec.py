"""The compiled loops do exactly what their source does as plain Python, and stay in bounds."""

import inspect
import struct
from array import array
from contextlib import nullcontext
from itertools import accumulate

from tests.fuzz import sanitizer
from tests.fuzz.batches import RECORDS
from tinylog_raft.errors import InvalidBatchError
from tinylog_raft.records import _loops
from tinylog_raft.records.slices import integers

_ARGUMENTS = struct.Struct(">BbBq")  # Count, first offset delta, most records, base timestamp.
_TIMESTAMPS = range(-1, 2**63 - 1)  # What the writers are ever given.


def seeds():
    for count in range(1, len(RECORDS) + 1):
        for timestamp in (0, 2**63 - 2):
            body = _loops.write_records(RECORDS[:count], timestamp)
            yield _ARGUMENTS.pack(count, 1, 2, timestamp) + body


def checker(compiled=_loops, instrument=None):
    plain = sanitizer.import_file(sanitizer.SOURCE)
    assert compiled.COMPILED
    assert not plain.COMPILED
    if instrument:
        for owner in (plain, plain._Reader, plain.Draft, plain.Column):
            for function in filter(inspect.isfunction, vars(owner).values()):
                instrument(function)

    def check(data):
        if len(data) >= _ARGUMENTS.size:
            # An array ends where its block of memory does; bytes have a spare zero there.
            body = memoryview(array("B", list(data[_ARGUMENTS.size :])))
            arguments = body, *_ARGUMENTS.unpack_from(data)
            assert list(_results(compiled, *arguments)) == list(_results(plain, *arguments))

    return nullcontext(check)


def _outcome(function, *arguments):
    try:
        return function(*arguments)
    except InvalidBatchError as error:
        return str(error)


def _results(loops, body, count, first, most, timestamp):
    yield loops.murmur2(bytes(body))
    yield _outcome(loops.check_records, body, count, timestamp)
    yield _outcome(loops.find_records, body, count, first, most)
    columns, edges = integers(4 * count), integers(4 * count + 1)
    headers = _outcome(loops.index_records, body, count, 7, timestamp, 3, 0, columns, edges)
    yield headers if isinstance(headers, str) else (headers, columns.tolist(), edges.tolist())
    yield (records := _outcome(loops.read_records, bytes(body), count, 7, timestamp))
    if isinstance(records, list) and records and all(r.timestamp in _TIMESTAMPS for r in records):
        written = loops.write_records(records, records[0].timestamp)
        assert _written_from_columns(loops, records) == written
        yield written


def _written_from_columns(loops, records):
    def numbers(values):
        return memoryview(array("q", list(values)))

    def column(fields):
        data = array("B", list(b"".join(field or b"" for field in fields)))
        edges = numbers(accumulate((len(field or b"") for field in fields), initial=0))
        return loops.Column(memoryview(data), edges, bytes(field is None for field in fields))

    headers = [header for record in records for header in record.headers]
    rows = loops.Rows(
        numbers(record.timestamp for record in records),
        column([record.key for record in records]),
        column([record.value for record in records]),
        numbers(accumulate((len(record.headers) for record in records), initial=0)),
        column([name for name, _ in headers]),
        column([value for _, value in headers]),
    )
    draft = loops.Draft()
    assert loops.write_rows(rows, 0, integers(len(records)), [draft], 1 << 20) == len(records)
    return bytes(draft.out[: draft.size])
