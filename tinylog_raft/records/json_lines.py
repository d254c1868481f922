"""A record as one line of JSON. Bytes are a string if valid UTF-8, else {"base64": "..."}."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.records.batch import NO_TIMESTAMP
from tinylog_raft.records.codec import MAX_TIMESTAMP, Record


class _Binary(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    base64: bytes


# A misspelt field must not turn into a record that silently lacks it.
class _Line(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    topic: object = None
    partition: Annotated[int, msgspec.Meta(ge=0)] | None = None
    offset: object = None
    timestamp: Annotated[int, msgspec.Meta(ge=NO_TIMESTAMP, le=MAX_TIMESTAMP)] | None = None
    key: str | _Binary | None = None
    value: str | _Binary | None = None
    headers: list[tuple[str | _Binary, str | _Binary | None]] | None = None


_BAD_FIELD = re.compile(r" - at `\$\.(key|value)`$")
_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(_Line)


def format_lines(topic: str, partition: int, records: Iterable[Record]) -> bytes:
    return _ENCODER.encode_lines(as_json(topic, partition, records))


def as_json(topic: str, partition: int, records: Iterable[Record]) -> Iterator[object]:
    """Return the records as objects that msgspec can encode."""
    return (
        _Line(
            topic,
            partition,
            record.offset,
            record.timestamp,
            None if record.key is None else _to_json(record.key),
            None if record.value is None else _to_json(record.value),
            [
                (_to_json(name), None if value is None else _to_json(value))
                for name, value in record.headers
            ],
        )
        for record in records
    )


def parse_line(text: bytes, now_ms: int) -> tuple[Record, int | None]:
    """Return the record, and its partition if the line names one. Ignore topic and offset."""
    try:
        line = _DECODER.decode(text)
    except msgspec.ValidationError as error:
        if field := _BAD_FIELD.search(str(error)):
            raise InvalidRequestError(
                f'the {field[1]} must be a string, null or {{"base64": "..."}} ({error}); to store '
                f'JSON, write it as a string, like "{field[1]}": "{{\\"n\\": 1}}"'
            ) from None
        example = '{"key": "k", "value": "text", "headers": [["name", "text"]]}'
        raise InvalidRequestError(f"not a record ({error}); write it like {example}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if isinstance(_to_json(text), _Binary):
            raise InvalidRequestError('not UTF-8; write other bytes as {"base64": "..."}') from None
        raise InvalidRequestError(f"not JSON ({error}); put one whole object on a line") from None
    record = Record(
        0,
        now_ms if line.timestamp is None else line.timestamp,
        None if line.key is None else _to_bytes(line.key),
        None if line.value is None else _to_bytes(line.value),
        [
            (_to_bytes(name), None if value is None else _to_bytes(value))
            for name, value in line.headers or ()
        ],
    )
    return record, line.partition


def _to_json(field: bytes) -> str | _Binary:
    try:
        return field.decode()
    except UnicodeDecodeError:
        return _Binary(field)


def _to_bytes(field: str | _Binary) -> bytes:
    return field.encode() if isinstance(field, str) else field.base64
