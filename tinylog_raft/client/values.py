"""The values that a client takes and returns, besides `Record`."""

from collections.abc import Iterable, Sequence

import msgspec

from tinylog_raft.records.record import Record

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


class ConsumerRecord(Record, gc=False):
    """A `Record` that also says where it is from."""

    topic: str
    partition: int


def placed(topic: str, partition: int, records: Iterable[Record]) -> list[ConsumerRecord]:
    return [
        ConsumerRecord(r.offset, r.timestamp, r.key, r.value, r.headers, topic, partition)
        for r in records
    ]
