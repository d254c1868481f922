"""What a client takes and returns, besides `Record`."""

from collections.abc import Sequence

import msgspec

Data = bytes | str  # Text is stored as UTF-8.
Headers = Sequence[tuple[Data, Data | None]]


class Ack(msgspec.Struct, frozen=True, gc=False):
    """Where a record was committed."""

    partition: int
    offset: int


class NewRecord(msgspec.Struct, frozen=True):
    """For `append_many`, when a record has more than a value."""

    value: Data | None
    key: Data | None = None
    headers: Headers = ()
    timestamp: int | None = None  # Milliseconds since 1970; by default, now.
    partition: int | None = None
