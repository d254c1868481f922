"""Checks a request's counts and lengths before kafka-python decodes it.

The library trusts them all. It would read a truncated string as a shorter one, which could be
another topic's name.
"""

import functools
from dataclasses import dataclass
from typing import Any

from tinylog_raft.protocol.layout import MalformedRequestError

# The limit for all of a request's arrays together. It is ample for every partition of a full
# cluster.
ITEMS_MAX = 100_000
# No served request has tagged fields, and the library copies the frame for each one.
TAGS_MAX = 100

_FIXED_BYTES = {"bool": 1, "int8": 1, "int16": 2, "int32": 4, "int64": 8, "uuid": 16}
_LENGTH_BYTES = {"string": 2, "bytes": 4}
_CLIENT_ID_AT = 8
_NULL = b"\xff"


@dataclass(frozen=True)
class _Nullable:
    steps: tuple["_Step", ...]


# A step is a number of bytes to skip, the name of a type that has a length, a structure that may be
# null, or the steps for each item of an array.
_Step = int | str | _Nullable | tuple["_Step", ...]


def check(kind: Any, version: int, frame: bytes) -> None:
    walk = _Walk(frame)
    walk.skip(("string",))
    if kind.flexible_version_q(version):
        walk.is_compact = True
        walk.skip(("tags",))
    walk.skip(_steps_of(kind, version))


@functools.cache
def _steps_of(kind: Any, version: int) -> tuple[_Step, ...]:
    ending = ("tags",) if kind.flexible_version_q(version) else ()

    def steps(fields: Any) -> tuple[_Step, ...]:
        present = (f for f in fields.values() if f.for_version_q(version))
        return *(step(field) for field in present if not field.tagged_field_q(version)), *ending

    def step(field: Any) -> _Step:
        if field.is_struct_array():
            return steps(field.fields)
        if field.is_array():
            return (step(field.array_of),)
        if field.is_struct():
            return _Nullable(steps(field.fields))
        name: str = "int32" if field.type_str == "bitfield" else field.type_str
        return name if name in _LENGTH_BYTES else _FIXED_BYTES[name]

    return steps(kind.fields)


class _Walk:
    def __init__(self, frame: bytes) -> None:
        self.is_compact = False
        self._frame = frame
        self._at = _CLIENT_ID_AT
        self._items = self._tags = 0

    def skip(self, steps: tuple[_Step, ...]) -> None:
        for step in steps:
            if isinstance(step, int):
                self._at += step
            elif isinstance(step, tuple):
                self._skip_array(step)
            elif isinstance(step, _Nullable):
                self._at += 1
                if self._frame[self._at - 1 : self._at] != _NULL:
                    self.skip(step.steps)
            elif step == "tags":
                self._skip_tags()
            else:
                size = self._length(_LENGTH_BYTES[step])
                self._at += size
        if self._at > len(self._frame):
            raise MalformedRequestError("it is cut short")

    def _skip_array(self, steps: tuple[_Step, ...]) -> None:
        count = self._length(4)
        self._items += count
        if self._items > ITEMS_MAX:
            raise MalformedRequestError(f"its arrays have over {ITEMS_MAX} items; split it")
        for _ in range(count):
            self.skip(steps)

    def _skip_tags(self) -> None:
        count = self._varint()
        self._tags += count
        if self._tags > TAGS_MAX:
            raise MalformedRequestError(f"it has over {TAGS_MAX} tagged fields")
        for _ in range(count):
            self._varint()
            size = self._varint()
            self._at += size

    def _length(self, size: int) -> int:
        """Read a length or a count. Null counts as 0."""
        if self.is_compact:
            return max(self._varint() - 1, 0)
        self._at += size
        return max(int.from_bytes(self._frame[self._at - size : self._at], signed=True), 0)

    def _varint(self) -> int:
        value = 0
        for place, byte in enumerate(self._frame[self._at : self._at + 5]):
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                self._at += place + 1
                return value
        raise MalformedRequestError("it is cut short")
