"""Reads JSON lines or a JSON array. Each value is passed on as it is, so no number changes."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import msgspec

from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, Remark, Row, listing
from tinylog_raft.spark.pipeline.files.text import Text, open_text
from tinylog_raft.spark.pipeline.storage import Source

_ANY = msgspec.json.Decoder(msgspec.Raw)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
# Files that were joined by `cat` have a byte-order mark where each one began.
_AROUND = " \t\r\n\ufeff"


def json_rows(path: Source, reading: Reading, remark: Remark) -> Iterator[Row]:
    with open_text(path, reading.encoding) as text:
        lines = ((number, line) for number, line in text if line.strip(_AROUND))
        head = list(islice(lines, 2))
        if _is_one_array([line.strip(_AROUND) for _, line in head]):
            yield from _items(text, "".join(line for _, line in chain(head, lines)), reading)
            return
        for number, line in chain(head, lines):
            if number < reading.from_line:
                continue
            problem = text.problem_in(line)
            if problem is None:
                value = line.strip(_AROUND).encode()
                try:
                    row = text.good(number, line, key_of(value, reading.key), value)
                except ValueError as error:
                    problem = str(error)
            yield row if problem is None else text.bad(number, line, problem)


def _items(text: Text, document: str, reading: Reading) -> Iterator[Row]:
    if problem := text.problem_in(document):
        raise FileError(f"it is {problem}")
    content = document.strip(_AROUND).encode()
    try:
        items = msgspec.json.decode(content, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise FileError(f"it begins as a JSON array, but is {not_json(content, error)}") from None
    for number, item in islice(enumerate(items, 1), max(reading.from_line - 1, 0), None):
        value = msgspec.json.format(bytes(item), indent=-1)
        try:
            row = Row(number, key_of(value, reading.key), value, unit="item")
        except ValueError as error:
            row = Row(number, None, value, str(error), unit="item")
        yield row


def key_of(value: bytes, field: str | None) -> bytes | None:
    """Check the JSON and return its key field, or raise ValueError.

    The key is a string's text, or any other value as it is written.
    """
    try:
        if field is None:
            _ANY.decode(value)
            return None
        fields = _FIELDS.decode(value)
    except msgspec.ValidationError:
        raise ValueError(f"not a JSON object, so it has no {field!r} for --key") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(not_json(value, error)) from None
    if field not in fields:
        raise ValueError(f"no field {field!r} for --key (it has {listing(list(fields))})")
    key = bytes(fields[field])
    if key.startswith(b'"'):
        return msgspec.json.decode(key, type=str).encode()
    return None if key == b"null" else key


def not_json(value: bytes, error: Exception) -> str:
    value = value.strip()
    if isinstance(error, RecursionError):
        return "JSON that is nested too deeply"
    if not value:
        return "empty, not JSON"
    if value.startswith(b"```"):
        return "a Markdown code fence, not JSON"
    if value.startswith((b"//", b"/*", b"#")):
        return "a comment, which JSON does not allow"
    if value.endswith(b"},"):
        return "not JSON (a comma follows the object)"
    if re.search(rb"[:,\[]\s*(NaN|-?Infinity)\s*[,}\]]", value):
        return "not JSON (it has no NaN or Infinity; write null, or a string)"
    return f"not JSON ({str(error).removeprefix('JSON is malformed: ')})"


def _is_one_array(head: list[str]) -> bool:
    first = head[0] if head else ""
    if first == "{":
        raise FileError(
            "its JSON is spread over lines, not a value a line; convert it with `jq -c .`"
        )
    is_of_objects = first.startswith("[") and first[1:].lstrip().startswith("{")
    return first == "[" or (is_of_objects and (len(head) == 1 or not first.endswith("]")))
