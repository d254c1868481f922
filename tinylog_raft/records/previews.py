"""The beginning of a record as JSON, with its sizes, for lists that show many records."""

from typing import Any

import msgspec

from tinylog_raft.records.json_lines import as_json
from tinylog_raft.records.record import Record

HEADERS_SHOWN = 10

_CHARACTER_BYTES_MAX = 4


def preview_json(
    topic: str, partition: int, record: Record, header_count: int, most: int
) -> dict[str, Any]:
    """Cut the key, the value and each of the first few headers to `most` bytes."""

    def cut(field: bytes) -> bytes:
        # Half a character would make the text look like other bytes, so the cut moves back.
        end = most
        while (
            end > max(most - _CHARACTER_BYTES_MAX + 1, 0)
            and b"\x80" <= field[end : end + 1] < b"\xc0"
        ):
            end -= 1
        return field[:end]

    key, value = record.key, record.value
    headers = [(cut(name), text and cut(text)) for name, text in record.headers[:HEADERS_SHOWN]]
    short = Record(record.offset, record.timestamp, key and cut(key), value and cut(value), headers)
    fields: dict[str, Any] = msgspec.to_builtins(next(as_json(topic, partition, [short])))
    return fields | {
        "key_size": None if key is None else len(key),
        "value_size": None if value is None else len(value),
        "header_count": header_count,
    }
