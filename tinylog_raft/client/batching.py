"""Turns what a caller appends into batches. Bad input is refused before any batch is sent."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeGuard, cast

from tinylog_raft.client.values import Data, NewRecord
from tinylog_raft.errors import BatchTooLargeError, InvalidRequestError, UnknownTopicError
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.records.partitioning import partition_for_key

_BATCH_BYTES = 2 << 20
_FIRST_COUNT = 64
_OVERHEAD_BYTES = 100  # A batch adds at most this much to one bare value.

Item = Data | NewRecord


def listed(records: Iterable[Item]) -> list[Item]:
    if isinstance(records, Data):  # Otherwise each character would become a record.
        raise TypeError("append_many takes a list of records; for one, use append")
    return list(records)


def are_plain(items: Sequence[Item], limit: int) -> TypeGuard[Sequence[bytes]]:
    """Tell whether all items are bare values that are sure to fit in a batch.

    If so, the first batch can be sent before the rest are encoded.
    """
    if set(map(type, items)) != {bytes}:
        return False
    return max(map(len, cast(Sequence[bytes], items))) + _OVERHEAD_BYTES <= limit


def plain_batches(values: Sequence[bytes], limit: int) -> Iterator[bytearray]:
    now_ms = time.time_ns() // 1_000_000
    none: list[tuple[bytes, bytes | None]] = []

    def records(part: slice) -> list[Record]:
        return [Record(0, now_ms, None, value, none) for value in values[part]]

    return _encode(records, len(values), limit, as_one=False)


def sort_out(
    items: Sequence[Item], partition: int | None, partitions: int, keyless: int
) -> tuple[dict[int, list[Record]], list[int] | None]:
    """Group the items' records by partition.

    If there are several partitions, also return the partition of each item.
    """
    now_ms = time.time_ns() // 1_000_000
    by_partition: dict[int, list[Record]] = {}
    order = []
    for item in items:
        new = item if isinstance(item, NewRecord) else NewRecord(_bytes(item))
        record = _record(new, now_ms)
        index = new.partition if partition is None else partition
        if index is None:
            index = keyless if record.key is None else partition_for_key(record.key, partitions)
        by_partition.setdefault(index, []).append(record)
        order.append(index)
    for index in by_partition:
        if not 0 <= index < partitions:
            raise UnknownTopicError(f"the topic has partitions 0 to {partitions - 1}, not {index}")
    return by_partition, order if len(by_partition) > 1 else None


def encode(records: list[Record], limit: int, as_one: bool) -> Iterator[bytearray]:
    return _encode(records.__getitem__, len(records), limit, as_one)


def _encode(
    records: Callable[[slice], list[Record]], total: int, limit: int, as_one: bool
) -> Iterator[bytearray]:
    """Yield batches of at most `limit` bytes.

    It finds their sizes by trying, which is cheaper than measuring each record.
    """
    target = limit if as_one else min(limit, _BATCH_BYTES)
    at, count = 0, total if as_one else _FIRST_COUNT
    while at < total:
        part = records(slice(at, at + count))
        try:
            batch = encode_batch(part)
        except ValueError as error:
            raise InvalidRequestError(str(error)) from None
        if len(batch) <= limit:
            at += len(part)
            yield batch
        elif as_one or len(part) == 1:
            what = "the record is" if len(part) == 1 else "with expect_offset, the one batch is"
            raise BatchTooLargeError(
                f"{what} {len(batch)} bytes, and the topic takes {limit}; see max_batch_bytes"
            )
        count = max(int(0.9 * len(part) * target / len(batch)), 1)


def _record(new: NewRecord, now_ms: int) -> Record:
    if not isinstance(new.timestamp, int | None):
        raise TypeError(f"a timestamp is whole milliseconds since 1970, not {new.timestamp!r}")
    return Record(
        0,
        now_ms if new.timestamp is None else new.timestamp,
        None if new.key is None else _bytes(new.key),
        None if new.value is None else _bytes(new.value),
        [_header(header) for header in new.headers],
    )


def _header(header: tuple[Data, Data | None]) -> tuple[bytes, bytes | None]:
    if isinstance(header, Data):  # A string of two characters would unpack into a name and a value.
        raise TypeError("headers are (name, value) pairs; of a dict, pass list(d.items())")
    name, value = header
    return _bytes(name), None if value is None else _bytes(value)


def _bytes(data: object) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(f"a key, value or header is bytes or str, not {type(data).__name__}")
