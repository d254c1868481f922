"""Small files that are either whole or ignored: a CRC-32C, then MessagePack."""

from typing import TypeVar

import msgspec
from crc32c import crc32c

from tinylog_raft.storage.disk import Disk

T = TypeVar("T")


def save(disk: Disk, path: str, value: object) -> None:
    """Overwrites in place and does not sync, so a crash may leave the file unreadable."""
    body = msgspec.msgpack.encode(value)
    disk.write(path, 0, crc32c(body).to_bytes(4) + body)
    disk.truncate(path, 4 + len(body))


def load(disk: Disk, path: str, kind: type[T]) -> T | None:
    size = disk.size(path)
    if size <= 4:
        return None
    data = disk.read(path, 0, size)
    if crc32c(data[4:]).to_bytes(4) != data[:4]:
        return None
    try:
        return msgspec.msgpack.decode(data[4:], type=kind)
    except msgspec.DecodeError:  # Erased flash, all ones, can pass the checksum.
        return None
