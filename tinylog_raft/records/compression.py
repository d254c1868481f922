"""The four compressions of a batch's body, framed the way Kafka clients frame them."""

import struct
from collections.abc import Generator

import cramjam

from tinylog_raft.errors import BatchTooLargeError, InvalidBatchError
from tinylog_raft.records.batch import COMPRESSION_MASK, HEADER_BYTES, Buffer, read_header, seal

# Each name's index is its number in a batch's `attributes`.
COMPRESSIONS = ("none", "gzip", "snappy", "lz4", "zstd")
NONE, GZIP, SNAPPY, LZ4, ZSTD = range(len(COMPRESSIONS))

# A few kilobytes can expand to gigabytes, and a leader expands every batch to check it.
MAX_EXPANDED_BYTES = 64 << 20

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER = _XERIAL_MAGIC + struct.pack(">ii", 1, 1)
_XERIAL_BLOCK_BYTES = 32 << 10
_GZIP_STEP_BYTES = 256 << 10
_LZ4_MAGIC = b"\x04\x22\x4d\x18"
_LZ4_DICTIONARY, _LZ4_CONTENT_CHECKSUM, _LZ4_CONTENT_SIZE = 0x01, 0x04, 0x08
_LZ4_BLOCK_CHECKSUMS, _LZ4_INDEPENDENT_BLOCKS = 0x10, 0x20
_LZ4_BLOCKS_MAX = 65_536  # The largest batch needs 1,024.


def compress(compression: int, body: Buffer) -> Buffer:
    if compression == NONE:
        return body
    if len(body) > MAX_EXPANDED_BYTES:
        raise _expands_too_far(MAX_EXPANDED_BYTES)
    if compression == GZIP:
        return memoryview(cramjam.gzip.compress(body))
    if compression == SNAPPY:
        return _compress_xerial(memoryview(body))
    if compression == LZ4:
        # The Java client cannot read linked blocks.
        frame = cramjam.lz4.Compressor(level=0, content_checksum=False, block_linked=False)
        frame.compress(bytes(body))
        return memoryview(frame.finish())
    return memoryview(cramjam.zstd.compress(body))


def compress_in_steps(compression: int, body: Buffer, unit: int) -> Generator[int, None, Buffer]:
    """Compress in steps, and yield the work of each step in `unit`s of bytes.

    Only gzip is slow enough to need steps.
    """
    if compression != GZIP or len(body) <= _GZIP_STEP_BYTES:
        return compress(compression, body)
    stream = cramjam.gzip.Compressor()
    for at in range(0, len(body), _GZIP_STEP_BYTES):
        yield stream.compress(bytes(body[at : at + _GZIP_STEP_BYTES])) // unit
    return memoryview(stream.finish())


def decompress(compression: int, body: memoryview, most: int = MAX_EXPANDED_BYTES) -> memoryview:
    if compression == NONE:
        return body
    if compression >= len(COMPRESSIONS):
        raise InvalidBatchError(
            f"the batch uses unknown compression {compression}; use gzip, snappy, lz4 or zstd"
        )
    try:
        if compression == SNAPPY and body[: len(_XERIAL_MAGIC)] == _XERIAL_MAGIC:
            return _decompress_xerial(body, most)
        expand = {
            GZIP: cramjam.gzip.decompress,
            SNAPPY: cramjam.snappy.decompress_raw,  # librdkafka and sarama write no framing.
            LZ4: cramjam.lz4.decompress,
            ZSTD: cramjam.zstd.decompress,
        }[compression]
        return memoryview(expand(body, max_output_size=most))
    except cramjam.OutputLimitExceededError:
        raise _expands_too_far(most) from None
    except cramjam.DecompressionError as error:
        name = COMPRESSIONS[compression]
        raise InvalidBatchError(f"the batch's {name} data is broken: {error}") from None


def with_compression(batch: Buffer, compression: int, most: int = MAX_EXPANDED_BYTES) -> bytearray:
    """Return the same records in another compression. They may expand to `most` bytes."""
    header = read_header(batch)
    body = decompress(header.attributes & COMPRESSION_MASK, memoryview(batch)[HEADER_BYTES:], most)
    attributes = header.attributes & ~COMPRESSION_MASK | compression
    return seal(header._replace(attributes=attributes), compress(compression, body))


def check_lz4_framing(body: memoryview) -> None:
    """Require one frame of independent blocks, which is all that some clients can read."""
    flags = int.from_bytes(body[4:5])
    if body[:4] != _LZ4_MAGIC or not flags & _LZ4_INDEPENDENT_BLOCKS:
        raise InvalidBatchError("the batch's lz4 data must be a frame of independent blocks")
    at = 7 + 8 * bool(flags & _LZ4_CONTENT_SIZE)
    per_block = 4 + 4 * bool(flags & _LZ4_BLOCK_CHECKSUMS)
    for _ in range(_LZ4_BLOCKS_MAX):
        size = int.from_bytes(body[at : at + 4], "little")
        if not size:
            break
        at += per_block + (size & 0x7FFFFFFF)  # The top bit marks a block that is not compressed.
    end = at + 4 + 4 * bool(flags & _LZ4_CONTENT_CHECKSUM)
    if size or end != len(body) or flags & _LZ4_DICTIONARY:
        raise InvalidBatchError(
            f"the batch's lz4 data must be exactly one frame, of under {_LZ4_BLOCKS_MAX:,} blocks "
            "and with no dictionary"
        )


def _expands_too_far(most: int) -> BatchTooLargeError:
    return BatchTooLargeError(
        f"a compressed batch may hold at most {most / (1 << 20):.3g} MiB of records; "
        "send smaller batches"
    )


def _compress_xerial(body: memoryview) -> bytearray:
    framed = bytearray(_XERIAL_HEADER)
    for at in range(0, len(body), _XERIAL_BLOCK_BYTES):
        block = cramjam.snappy.compress_raw(body[at : at + _XERIAL_BLOCK_BYTES])
        framed += len(block).to_bytes(4)
        framed += memoryview(block)
    return framed


def _decompress_xerial(framed: memoryview, most: int) -> memoryview:
    """Decompress the Java client's framing, which is a header and then length-prefixed blocks."""
    body = bytearray()
    at = len(_XERIAL_HEADER)
    while at < len(framed):
        end = at + 4 + int.from_bytes(framed[at : at + 4])
        if end > len(framed):
            raise cramjam.DecompressionError("a block ends early")
        bytes_left = most - len(body)
        body += memoryview(
            cramjam.snappy.decompress_raw(framed[at + 4 : end], max_output_size=bytes_left)
        )
        at = end
    return memoryview(body)
