"""Gives the text in a file's rows its types, for `load`. It needs no Spark session."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec
from pyspark.sql import types

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.columns import MisfitError, converter, decode_object
from tinylog_raft.spark.pipeline.files.rows import excerpt
from tinylog_raft.spark.pipeline.times import (
    SECONDS,
    TimeError,
    milliseconds,
    parse_date,
    parse_time,
)

_ENCODE = msgspec.json.Encoder(decimal_format="number").encode
_REMEMBERED = 4096  # Each column remembers this many values, since real data repeats them.
_TYPES = {
    "STRING": types.StringType(),
    "BOOLEAN": types.BooleanType(),
    "TINYINT": types.ByteType(),
    "SMALLINT": types.ShortType(),
    "INT": types.IntegerType(),
    "INTEGER": types.IntegerType(),
    "BIGINT": types.LongType(),
    "LONG": types.LongType(),
    "FLOAT": types.FloatType(),
    "DOUBLE": types.DoubleType(),
    "DATE": types.DateType(),
    "TIMESTAMP": types.TimestampType(),
}
_COLUMN = re.compile(
    r"\s*(?:`((?:[^`]|``)+)`|([^\s,`]+))\s+(\w+)\s*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?\s*(?:,|$)"
)
# A leading zero or a plus sign marks a code, such as 007 or a telephone number.
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_FRACTION = re.compile(
    r"-?((0|[1-9][0-9]*)?\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?[eE][-+]?[0-9]{1,2})"
)
_GROUPED = {
    mark: re.compile(
        rf"(?=.*[0-9])-?([1-9][0-9]{{0,2}}([{other}' \xa0\u202f][0-9]{{3}})+|[0-9]*)"
        rf"([{mark}][0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_IN_DOUBT = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # The point could separate thousands.
_NUMBER = "number"  # An inferred column with fractions keeps each number's digits.
_DOUBTFUL = "doubtful"


@dataclass(frozen=True)
class Typing:
    """The user's choices of types. Without any, the rows are loaded as they are read."""

    schema: Mapping[str, Any] = field(default_factory=dict)
    infer_types: bool = False
    nulls: Sequence[str] = ()
    date_format: str | None = None
    timestamp: str | None = None
    decimal_mark: str | None = None

    @property
    def changes_values(self) -> bool:
        return bool(self.schema or self.infer_types or self.nulls)


def parse_schema(text: str) -> dict[str, Any]:
    """Parse flat columns in Spark's syntax. Spark's own parser would need its JVM."""
    columns, at = dict[str, Any](), 0
    while text[at:].strip() or not columns:
        found = _COLUMN.match(text, at)
        kind = found and _TYPES.get(found[3].upper())
        if found and found[3].upper() in ("DECIMAL", "NUMERIC"):
            digits, scale = int(found[4] or 10), int(found[5] or 0)
            kind = types.DecimalType(digits, scale) if scale <= digits and 0 < digits < 39 else None
        if not found or not kind:
            raise TinylogError(
                f"--schema: {excerpt(text[at:].strip())} is not a name and a type; "
                f"the types are {', '.join(_TYPES)} and DECIMAL(10,2)"
            )
        columns[found[2] or found[1].replace("``", "`")], at = kind, found.end()
    return columns


class Evidence:
    """Finds the narrowest type that holds all the text of each column."""

    def __init__(self, typing: Typing) -> None:
        self._typing = typing
        self._seen: dict[str, set[str]] = {}
        # For each column, this has the first value of each type.
        self.examples: dict[str, dict[str, str]] = {}

    def add(self, value: bytes) -> None:
        for name, text in msgspec.json.decode(value).items():
            seen = self._seen.get(name)
            if seen is None or len(seen) > _REMEMBERED:
                seen = self._seen[name] = {"", *self._typing.nulls}
            if text not in seen:
                seen.add(text)
                if (bare := text.strip()) and bare not in self._typing.nulls:
                    self.examples.setdefault(name, {}).setdefault(self._type_of(bare), bare)

    def _type_of(self, text: str) -> str:
        form = self._typing.date_format
        number = _plain_number(text, self._typing.decimal_mark) or ""
        is_number = _WHOLE.fullmatch(number) or _FRACTION.fullmatch(number)
        # A number is a time only if the format says so, and has all the digits of that format.
        if is_number and not (form and form != SECONDS and len(text) >= 8 and _fits(text, form)):
            if not self._typing.decimal_mark and _IN_DOUBT.fullmatch(text):
                return _DOUBTFUL
            return "BIGINT" if _WHOLE.fullmatch(number) else _NUMBER
        if text.lower() in ("true", "false"):
            return "BOOLEAN"
        if re.search(r":[0-9]{2}[.,][0-9]{7}", text):
            return "STRING"  # A timestamp would lose what is finer than microseconds.
        if is_number or re.match(r"[0-9]{4}[-/][0-9]", text) or (form and _fits(text, form)):
            for name, parse in (("DATE", parse_date), ("TIMESTAMP", parse_time)):
                with suppress(TimeError, OverflowError):
                    parse(text, form)
                    return name
        return "STRING"


def infer(
    examples: Iterable[dict[str, dict[str, str]]], typing: Typing, remark: Callable[[str], None]
) -> dict[str, Any]:
    """Choose the types from the evidence of all files, and say which they are."""
    merged: dict[str, dict[str, str]] = {}
    for of_file in examples:
        for name, found in of_file.items():
            merged[name] = found | merged.get(name, {})
    declared, chosen = set(map(str.casefold, typing.schema)), {}
    for name, found in merged.items():
        if name.casefold() in declared:
            continue
        chosen[name] = _common_type(set(found))
        text = found.get("STRING") or found.get(_DOUBTFUL, "")
        stays = f"{excerpt(name)} stays text"
        if re.match(r"[0-9]{1,2}[-/. ]([0-9]{1,2}|[A-Za-z]+)[-/. ][0-9]{2}([0-9]{2})?\b", text):
            remark(f"{stays}; if {excerpt(text)} is a date, pass --date-format")
        elif (
            chosen[name] in (None, "STRING")
            and not text.isdigit()
            and any(form.fullmatch(text) for form in _GROUPED.values() if text)
        ):
            remark(f"{stays}; if {excerpt(text)} is a number, pass --decimal-mark")
        elif not chosen[name]:
            shown = " and ".join(map(excerpt, found.values()))
            remark(f"{stays}, since it has {shown}; see --null and --schema")
    if chosen:
        names = {name: "DOUBLE" if kind == _NUMBER else kind for name, kind in chosen.items()}
        remark("types: " + ", ".join(f"{name} {kind or 'STRING'}" for name, kind in names.items()))
    return {name: _TYPES.get(kind, kind) for name, kind in chosen.items() if kind}


def _common_type(kinds: set[str]) -> str | None:
    if _NUMBER in kinds and kinds <= {_NUMBER, _DOUBTFUL, "BIGINT"}:
        return _NUMBER
    if kinds == {"DATE", "TIMESTAMP"}:
        return "TIMESTAMP"
    return kinds.pop() if len(kinds) == 1 and _DOUBTFUL not in kinds else None


def _plain_number(text: str, mark: str | None) -> str | None:
    """Drop the separators of thousands, and make the decimal mark a point.

    Return None if the text has a point that is neither.
    """
    if mark and _GROUPED[mark].fullmatch(text):
        return re.sub(f"[^-0-9{mark}]", "", text).replace(mark, ".")
    return None if mark == "," and "." in text else text


class Typer:
    """Rewrites a row's JSON object with its types, and finds the row's timestamp."""

    def __init__(self, typing: Typing, inferred: Mapping[str, Any]) -> None:
        self._typing = typing
        self._inferred = inferred
        self._declared = {name.casefold(): kind for name, kind in typing.schema.items()}
        self._converters: dict[str, Any] = {}

    def apply(self, value: bytes) -> tuple[bytes, int | None]:
        """Return the value and the timestamp, or raise ValueError."""
        fields, name = decode_object(value), ""
        timestamp = self._timestamp(fields) if self._typing.timestamp else None
        if not self._typing.changes_values:
            return value, timestamp
        try:
            for name, cell in fields.items():
                convert = self._converters.get(name) or self._converter(name)
                # Only text is remembered, since 1, 1.0 and true are equal as keys.
                fields[name] = (convert if type(cell) is str else convert.__wrapped__)(cell)
        except MisfitError as misfit:
            misfit.path.insert(0, name)
            raise
        return _ENCODE(fields), timestamp

    def _timestamp(self, fields: dict[str, Any]) -> int:
        name = self._typing.timestamp or ""
        alike = (cell for other, cell in fields.items() if other.casefold() == name.casefold())
        cell = fields[name] if name in fields else next(alike, None)
        if cell in (None, "", *self._typing.nulls):
            raise ValueError(f"no {name!r} for --timestamp")
        try:
            found = milliseconds(parse_time(cell, self._typing.date_format))
        except (TimeError, OverflowError) as error:
            raise ValueError(
                f"{name!r} is {excerpt(str(cell))}, {error} (see --date-format)"
            ) from None
        if found < 0:
            raise ValueError(f"{name!r} is before 1970, which a record's timestamp cannot be")
        return found

    def _converter(self, name: str) -> Any:
        kind = self._declared.get(name.casefold()) or self._inferred.get(name)
        is_text = kind is None or isinstance(kind, types.StringType)
        nulls = {*self._typing.nulls, *(() if is_text else [""])}
        typed = _to_json(kind, self._typing.date_format)
        is_number = kind == _NUMBER or isinstance(kind, types.NumericType)

        @functools.lru_cache(_REMEMBERED)
        def convert(cell: Any) -> Any:
            if cell is None or (
                isinstance(cell, str | int | Decimal) and str(cell).strip() in nulls
            ):
                return None
            if is_text or not isinstance(cell, str):
                return typed(cell)
            if not is_number:
                return typed(cell.strip())
            if (number := _plain_number(cell.strip(), self._typing.decimal_mark)) is None:
                raise MisfitError(f"is {excerpt(cell)}, but --decimal-mark is a comma")
            return typed(number)

        self._converters[name] = convert
        return convert


def _to_json(kind: Any, form: str | None) -> Callable[[Any], Any]:
    if kind is None:
        return lambda cell: cell
    if kind == _NUMBER:
        # A whole number gets a fraction, so that any sample of the topic shows the column's type.
        return lambda text: Decimal(f"{text}.0" if _WHOLE.fullmatch(text) else text)
    if isinstance(kind, types.DateType | types.TimestampType):
        return functools.partial(_time_as_text, isinstance(kind, types.DateType), form)
    convert = converter(kind, is_declared=True, is_closed=False)
    if isinstance(kind, types.DoubleType | types.FloatType):
        # JSON has no such numbers, so they stay text, as Spark writes them.
        return lambda cell: cell if cell in ("NaN", "Infinity", "-Infinity") else convert(cell)
    return convert


def _time_as_text(is_date: bool, form: str | None, cell: Any) -> str:
    try:
        if is_date:
            return parse_date(cell, form).isoformat()
        # All times have the same length, so that their order as text is their order in time.
        return parse_time(cell, form).isoformat(timespec="microseconds").replace("+00:00", "Z")
    except (TimeError, OverflowError) as error:
        raise MisfitError(f"is {excerpt(str(cell))}, {error} (see --date-format)") from None


def _fits(text: str, form: str) -> bool:
    with suppress(ValueError):
        return bool(datetime.strptime(text, form))
    return False
