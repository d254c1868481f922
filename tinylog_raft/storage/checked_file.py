"""Small files with a checksum: a CRC-32C, then MessagePack. A bad file counts as missing."""

from typing import TypeVar

import msgspec
from crc32c import crc32c

from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.file_reader import FileReader

T = TypeVar("T")


def save(disk: Disk, path: str, value: object) -> None:
    """Overwrite the file in place, without a sync. A crash may leave it unreadable."""
    body = msgspec.msgpack.encode(value)
    disk.write(path, 0, crc32c(body).to_bytes(4) + body)
    disk.truncate(path, 4 + len(body))


def load(disk: Disk | FileReader, path: str, kind: type[T]) -> T | None:
    """Return the file's value, or None if the file is missing or damaged."""
    size = disk.size(path)
    if size <= 4:
        return None
    data = disk.read(path, 0, size)
    if crc32c(data[4:]).to_bytes(4) != data[:4]:
        return None
    try:
        return msgspec.msgpack.decode(data[4:], type=kind)
    except msgspec.DecodeError:  # Erased flash reads as all ones, which can pass the checksum.
        return None
