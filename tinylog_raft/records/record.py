"""One record, as readers and writers see it."""

import msgspec


class Record(msgspec.Struct, gc=False):
    offset: int
    timestamp: int  # This is in milliseconds since 1970.
    key: bytes | None
    value: bytes | None
    headers: list[tuple[bytes, bytes | None]]
