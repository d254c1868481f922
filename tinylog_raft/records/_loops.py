# cython: language_level=3, annotation_typing=False, wraparound=False, initializedcheck=False
"""The loops that run once per record, over the uncompressed body of a batch.

This is ordinary Python. `_loops.pxd` gives its variables C types, and Cython compiles the pair when
there is a compiler. Both forms must behave alike, so no arithmetic here may leave 64 bits.

A record is: length, attributes (one byte), timestamp delta, offset delta, key, value, header count,
then a name and a value per header. Numbers are zigzag varints; bytes follow their length, or -1.
"""

from collections.abc import Sequence

from tinylog_raft.errors import InvalidBatchError
from tinylog_raft.records.batch import Buffer
from tinylog_raft.records.record import Record

COMPILED = not __file__.endswith(".py")

_INT64_MAX = 0x7FFF_FFFF_FFFF_FFFF
_INT64_MIN = -_INT64_MAX - 1
_INT_BITS = 32
_LONG_BITS = 64


class _Reader:
    """A cursor that cannot pass `end`, the end of the record that it is in."""

    def __init__(self, body: Buffer) -> None:
        self.body = body
        self.at = 0
        self.end = self.size = len(body)
        self.index = 0
        self.attributes = 0

    def malformed(self, what: str) -> InvalidBatchError:
        return InvalidBatchError(f"record {self.index} of the batch is malformed: {what}")

    def varint(self, bits: int) -> int:
        zigzag = shift = 0
        while True:
            if self.at >= self.end:
                raise self.malformed("it ends early")
            byte = self.body[self.at]
            self.at += 1
            if bits - shift < 8 and byte >> (bits - shift):
                raise self.malformed("a number in it is too large")
            zigzag |= (byte & 0x7F) << shift
            if byte < 0x80:
                magnitude = zigzag >> 1
                return ~magnitude if zigzag & 1 else magnitude
            shift += 7

    def open_record(self, index: int, base_timestamp: int) -> int:
        """Read as far as the record's timestamp, and return that."""
        self.index = index
        self.end = self.size
        length = self.varint(_INT_BITS)
        if length < 1 or length > self.size - self.at:
            raise self.malformed("its length does not fit the batch")
        self.end = self.at + length
        self.attributes = self.body[self.at]
        self.at += 1
        delta = self.varint(_LONG_BITS)
        if (delta > 0 and base_timestamp > _INT64_MAX - delta) or (
            delta < 0 and base_timestamp < _INT64_MIN - delta
        ):
            raise self.malformed("its timestamp is out of range")
        return base_timestamp + delta

    def skip_bytes(self, shortest: int) -> int:
        """Pass a field and return its length. `shortest` is -1 where null is allowed."""
        length = self.varint(_INT_BITS)
        if length < shortest or length > self.end - self.at:
            raise self.malformed("a key, value or header does not fit in it")
        if length > 0:
            self.at += length
        return length

    def header_count(self) -> int:
        count = self.varint(_INT_BITS)
        if count < 0:
            raise self.malformed("its header count is negative")
        return count

    def nullable_bytes(self, source: bytes) -> bytes | None:
        length = self.skip_bytes(-1)
        return None if length < 0 else source[self.at - length : self.at]

    def close_record(self) -> None:
        if self.at != self.end:
            raise self.malformed("it is longer than its fields")

    def close_batch(self) -> None:
        if self.at != self.size:
            raise InvalidBatchError("the batch has bytes after its last record")


def check_records(body: Buffer, count: int, base_timestamp: int, is_new: bool = True) -> int:
    """Require exactly `count` sound records with dense offsets; return their highest timestamp."""
    reader = _Reader(body)
    max_timestamp = _INT64_MIN
    for index in range(count):
        timestamp = reader.open_record(index, base_timestamp)
        if timestamp > max_timestamp:
            max_timestamp = timestamp
        if reader.attributes >= 0x80 and is_new:  # Some clients read this byte as a varint.
            raise reader.malformed("its unused attributes byte is 0x80 or more")
        offset_delta = reader.varint(_INT_BITS)
        if offset_delta != index:
            raise InvalidBatchError(
                f"record {index} of the batch has offset delta {offset_delta}; "
                "deltas must count up from 0"
            )
        reader.skip_bytes(-1)
        reader.skip_bytes(-1)
        for _header in range(reader.header_count()):
            reader.skip_bytes(0)
            reader.skip_bytes(-1)
        reader.close_record()
    reader.close_batch()
    return max_timestamp


def measure_records(body: Buffer, count: int, base_timestamp: int) -> tuple[int, int]:
    """Return the lowest timestamp other than -1, and the length of the longest record."""
    reader = _Reader(body)
    oldest = _INT64_MAX
    longest = 0
    for index in range(count):
        start = reader.at
        timestamp = reader.open_record(index, base_timestamp)
        if timestamp < oldest and timestamp != -1:
            oldest = timestamp
        reader.at = start
        longest = max(longest, reader.varint(_INT_BITS))
        reader.at = reader.end
    return oldest, longest


def read_records(body: bytes, count: int, base_offset: int, base_timestamp: int) -> list[Record]:
    reader = _Reader(body)
    records = []
    for index in range(count):
        timestamp = reader.open_record(index, base_timestamp)
        offset = base_offset + reader.varint(_INT_BITS)
        key = reader.nullable_bytes(body)
        value = reader.nullable_bytes(body)
        headers = []
        for _header in range(reader.header_count()):
            name_length = reader.skip_bytes(0)
            name = body[reader.at - name_length : reader.at]
            headers.append((name, reader.nullable_bytes(body)))
        reader.close_record()
        records.append(Record(offset, timestamp, key, value, headers))
    reader.close_batch()
    return records


def find_records(body: Buffer, count: int, first_delta: int, most: int) -> tuple[int, int, int]:
    """Return the start, end and number of the first `most` records from that offset delta on."""
    reader = _Reader(body)
    start = found = 0
    for index in range(count):
        if found == most:
            break
        reader.open_record(index, 0)
        if reader.varint(_INT_BITS) < first_delta and not found:
            start = reader.end
        else:
            found += 1
        reader.at = reader.end
    return start, reader.at, found


def index_records(
    body: Buffer,
    count: int,
    base_offset: int,
    base_timestamp: int,
    shift: int,
    row: int,
    columns: memoryview,
    edges: memoryview,
) -> int:
    """Note where keys and values lie, without copying them. Returns the number of headers.

    `columns` is four runs of equal length, filled from `row` on: offset, timestamp, and the spans
    of key and value. Span n is `edges[n]` to `edges[n + 1]`, in a buffer that has `body` at
    `shift`. Span 0 stands for null.
    """
    reader = _Reader(body)
    rows = len(columns) // 4
    headers = 0
    for index in range(count):
        columns[rows + row] = reader.open_record(index, base_timestamp)
        columns[row] = base_offset + reader.varint(_INT_BITS)
        for field in range(2):
            span = 1 + 4 * row + 2 * field
            length = reader.skip_bytes(-1)
            columns[(2 + field) * rows + row] = 0 if length < 0 else span
            edges[span] = shift + reader.at - max(length, 0)
            edges[span + 1] = shift + reader.at
        headers += reader.header_count()
        reader.at = reader.end
        row += 1
    reader.close_batch()
    return headers


def _write_varint(out: bytearray, number: int) -> None:
    zigzag = ~number if number < 0 else number
    zigzag = zigzag << 1 | (number < 0)
    while zigzag >= 0x80:
        out.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    out.append(zigzag)


def _varint_size(number: int) -> int:
    rest = (~number if number < 0 else number) >> 6
    size = 1
    while rest:
        rest >>= 7
        size += 1
    return size


def _write_bytes(out: bytearray, field: bytes | None) -> None:
    if field is None:
        _write_varint(out, -1)
    else:
        _write_varint(out, len(field))
        out += field


def _bytes_size(field: bytes | None) -> int:
    return 1 if field is None else _varint_size(len(field)) + len(field)


def write_records(
    records: Sequence[Record], base_timestamp: int, base_offset: int | None = None
) -> bytearray:
    """Encode the body of a batch. With no `base_offset`, the records are numbered from 0."""
    out = bytearray()
    for index, record in enumerate(records):
        timestamp_delta = record.timestamp - base_timestamp
        offset_delta = index if base_offset is None else record.offset - base_offset
        key, value, headers = record.key, record.value, record.headers
        length = 1 + _varint_size(timestamp_delta) + _varint_size(offset_delta)
        length += _bytes_size(key) + _bytes_size(value) + _varint_size(len(headers))
        for name, header_value in headers:
            length += _bytes_size(name) + _bytes_size(header_value)

        _write_varint(out, length)
        out.append(0)
        _write_varint(out, timestamp_delta)
        _write_varint(out, offset_delta)
        _write_bytes(out, key)
        _write_bytes(out, value)
        _write_varint(out, len(headers))
        for name, header_value in headers:
            _write_bytes(out, name)
            _write_bytes(out, header_value)
    return out


class Column:
    """Byte strings as Arrow holds them: row n is `data[edges[n] : edges[n + 1]]`, unless null."""

    def __init__(self, data: memoryview, edges: memoryview, is_null: Buffer) -> None:
        self.data = data
        self.edges = edges
        self.is_null = is_null

    def length(self, row: int) -> int:
        return -1 if self.is_null[row] else self.edges[row + 1] - self.edges[row]

    def encoded_size(self, row: int) -> int:
        length = self.length(row)
        return _varint_size(length) + max(length, 0)


class Rows:
    """Records as columns. Row n has the headers from `header_edges[n]` to the next edge."""

    def __init__(
        self,
        timestamps: memoryview,
        keys: Column,
        values: Column,
        header_edges: memoryview,
        header_names: Column,
        header_values: Column,
    ) -> None:
        self.timestamps = timestamps
        self.keys = keys
        self.values = values
        self.header_edges = header_edges
        self.header_names = header_names
        self.header_values = header_values


class Draft:
    """The body of a batch that is being built. It is the first `size` bytes of `out`."""

    def __init__(self) -> None:
        self.out = memoryview(bytearray(1))
        self.size = self.count = self.base_timestamp = self.max_timestamp = 0

    def add(self, rows: Rows, row: int, limit: int) -> bool:
        """Add a row, or return False if the body would pass `limit`.

        The first row is added whatever its size.
        """
        timestamp = rows.timestamps[row]
        if not self.count:
            self.base_timestamp = self.max_timestamp = timestamp
        first, last = rows.header_edges[row], rows.header_edges[row + 1]
        length = 1 + _varint_size(timestamp - self.base_timestamp) + _varint_size(self.count)
        length += rows.keys.encoded_size(row) + rows.values.encoded_size(row)
        length += _varint_size(last - first)
        for header in range(first, last):
            length += rows.header_names.encoded_size(header)
            length += rows.header_values.encoded_size(header)
        end = self.size + _varint_size(length) + length
        if end > limit and self.count:
            return False
        if end > len(self.out):
            self.grow(max(min(4 * end, limit), end))

        self.put_varint(length)
        self.put_varint(0)  # The attributes byte is unused.
        self.put_varint(timestamp - self.base_timestamp)
        self.put_varint(self.count)
        self.put_field(rows.keys, row)
        self.put_field(rows.values, row)
        self.put_varint(last - first)
        for header in range(first, last):
            self.put_field(rows.header_names, header)
            self.put_field(rows.header_values, header)
        self.max_timestamp = max(self.max_timestamp, timestamp)
        self.count += 1
        return True

    def grow(self, capacity: int) -> None:
        larger = memoryview(bytearray(capacity))
        larger[: self.size] = self.out[: self.size]
        self.out = larger

    def put_varint(self, number: int) -> None:
        zigzag = ~number if number < 0 else number
        zigzag = zigzag << 1 | (number < 0)
        while zigzag >= 0x80:
            self.out[self.size] = zigzag & 0x7F | 0x80
            self.size += 1
            zigzag >>= 7
        self.out[self.size] = zigzag
        self.size += 1

    def put_field(self, column: Column, row: int) -> None:
        length = column.length(row)
        self.put_varint(length)
        if length > 0:
            start = column.edges[row]
            self.out[self.size : self.size + length] = column.data[start : start + length]
            self.size += length


def write_rows(
    rows: Rows, start: int, partitions: memoryview, drafts: list[Draft], limit: int
) -> int:
    """Add each row to its partition's draft. Returns the first row whose draft is full."""
    for row in range(start, len(partitions)):
        draft = drafts[partitions[row]]
        if not draft.add(rows, row, limit):
            return row
    return len(partitions)


def place_rows(keys: Column, partitions: memoryview, count: int, keyless: int) -> None:
    """Give a partition to each row that has -1 for one."""
    for row in range(len(partitions)):
        if partitions[row] < 0:
            if keys.is_null[row]:
                partitions[row] = keyless
            else:
                hashed = _murmur2(keys.data, keys.edges[row], keys.edges[row + 1])
                partitions[row] = (hashed & 0x7FFFFFFF) % count


def murmur2(key: bytes) -> int:
    """Return the hash that Kafka's Java client gives a key, as an unsigned 32-bit number."""
    return _murmur2(key, 0, len(key))


def _murmur2(key: Buffer, start: int, end: int) -> int:
    multiplier = 0x5BD1E995
    mask = 0xFFFFFFFF
    size = end - start
    whole = end - size % 4
    state = (0x9747B28C ^ size) & mask
    for at in range(start, whole, 4):
        word = key[at + 3]
        word = word << 24 | key[at + 2] << 16 | key[at + 1] << 8 | key[at]
        word = word * multiplier & mask
        word = (word ^ word >> 24) * multiplier & mask
        state = (state * multiplier & mask) ^ word
    if whole < end:
        for at in range(whole, end):
            state ^= key[at] << 8 * (at - whole)
        state = state * multiplier & mask
    state = (state ^ state >> 13) * multiplier & mask
    return state ^ state >> 15
