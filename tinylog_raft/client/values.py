"""The values that a client takes and returns, besides `Record`."""

from collections.abc import Sequence

import msgspec

Data = bytes | str  # Text is stored as UTF-8.
Headers = Sequence[tuple[Data, Data | None]]


class Ack(msgspec.Struct, frozen=True, gc=False):
    """The partition and the offset at which a record was committed."""

    partition: int
    offset: int


class NewRecord(msgspec.Struct, frozen=True):
    """A record for `append_many` that has more than a value."""

    value: Data | None
    key: Data | None = None
    headers: Headers = ()
    timestamp: int | None = None  # This is in milliseconds since 1970. The default is now.
    partition: int | None = None
