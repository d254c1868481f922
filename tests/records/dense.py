"""Batches that hold very many records or headers in few bytes."""

from tinylog_raft.records import _loops
from tinylog_raft.records.batch import read_header, seal
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.compression import ZSTD, compress


def varint(number):
    zigzag, out = number << 1, bytearray()
    while zigzag >= 0x80:
        out.append(zigzag & 0x7F | 0x80)
        zigzag >>= 7
    return bytes([*out, zigzag])


def batch_of(body, count, compression=ZSTD):
    """Its records' timestamps count from 1000."""
    header = read_header(encode_batch([Record(0, 1000, None, None, [])]))
    header = header._replace(
        attributes=compression, record_count=count, last_offset_delta=count - 1
    )
    return memoryview(seal(header, compress(compression, body)))


def with_headers(headers, key=b"k", delta=0):
    """The bytes of one record."""
    fields = b"\0\0" + varint(delta) + varint(len(key)) + key + b"\0" + varint(headers)
    return varint(len(fields) + 2 * headers) + fields + b"\0\1" * headers


def empty_records(count):
    return _loops.write_records([Record(0, 1000, None, None, [])] * count, 1000)
