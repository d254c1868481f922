"""Converts JSON values to typed columns. It refuses a value that its column would change.

Spark's `from_json` is not used: it lets through empty values, trailing junk and invalid UTF-8, and
rounds what does not fit.
"""

import re
import struct
from collections.abc import Callable
from decimal import Context, Decimal
from typing import Any

import msgspec
from pyspark.sql import types

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.files.json_lines import not_json
from tinylog_raft.spark.pipeline.files.rows import excerpt
from tinylog_raft.spark.pipeline.times import TimeError, parse_date, parse_time

Convert = Callable[[Any], Any]

_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_NUMBER = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?\s*")
_BITS = {"byte": 8, "short": 16, "integer": 32, "long": 64}
# Most values already have their column's type, so they skip its converter.
_PLAIN = {"long": int, "string": str, "boolean": bool}


class MisfitError(ValueError):
    """A value that its column cannot hold."""

    def __init__(self, complaint: str) -> None:
        super().__init__(complaint)
        self.path: list[str] = []

    def __str__(self) -> str:
        return f"{excerpt('.'.join(self.path))} {self.args[0]}"


def decode_object(value: bytes | None) -> dict[str, Any]:
    """Decode a JSON object, with fractions as Decimal, or raise ValueError."""
    if value is None:
        raise ValueError("no value")
    try:
        fields = _DECODER.decode(value.removeprefix(b"\xef\xbb\xbf"))
    except UnicodeError:
        raise ValueError("not UTF-8") from None
    except (msgspec.DecodeError, RecursionError, ArithmeticError) as error:
        raise ValueError(not_json(value, error)) from None
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object")
    return fields


def converter(kind: Any, is_declared: bool, is_closed: bool) -> Convert:
    """Return a function that converts a decoded value to what Arrow takes for this Spark type.

    The function raises MisfitError. It converts between text and numbers only if the user declared
    the type (`is_declared`). With `is_closed`, it also refuses a field that has no column.
    """
    if isinstance(kind, types.StructType):
        parts = {f.name: converter(f.dataType, is_declared, is_closed) for f in kind.fields}
        plain = {f.name: _PLAIN.get(f.dataType.typeName()) for f in kind.fields}
        convert = _object(parts, plain, is_closed)
    elif isinstance(kind, types.ArrayType):
        item = converter(kind.elementType, is_declared, is_closed)
        convert = lambda value: list(map(item, _of(list, value)))  # noqa: E731
    elif isinstance(kind, types.MapType) and isinstance(kind.keyType, types.StringType):
        item = converter(kind.valueType, is_declared, is_closed)
        convert = lambda value: [(k, item(v)) for k, v in _of(dict, value).items()]  # noqa: E731
    else:
        convert = _scalar(kind, is_declared)
    is_text = isinstance(kind, types.StringType)
    name = "an object" if isinstance(kind, types.StructType) else kind.simpleString().upper()

    def checked(value: Any) -> Any:
        # An empty string in a declared column is an empty CSV cell.
        if value is None or (is_declared and value == "" and not is_text):
            return None
        try:
            return convert(value)
        except MisfitError:
            raise
        except (ValueError, ArithmeticError) as error:
            shown = _ENCODER.encode(value).decode()
            shown = shown if len(shown) <= 60 else shown[:57] + "..."
            cause = f"which does not fit {name} (see --schema)"
            raise MisfitError(
                f"is {shown}, {error if isinstance(error, TimeError) else cause}"
            ) from None

    return checked


def fits_double(number: int | Decimal) -> bool:
    """Tell whether a double keeps all of the number's digits."""
    return _has_digits_of(float(number), number)


def _has_digits_of(rounded: float, number: int | Decimal) -> bool:
    if isinstance(number, int):
        return rounded == number
    if Decimal(repr(rounded)) == number:
        return True
    return Context(prec=len(number.as_tuple().digits)).create_decimal(rounded) == number


def _object(parts: dict[str, Convert], plain: dict[str, type | None], is_closed: bool) -> Convert:
    """Match fields to columns. As in SQL, case matters only where it tells two names apart."""
    folded = {name.casefold(): name for name in parts}

    def convert(value: Any) -> dict[str, Any]:
        fields, row, name = _of(dict, value), {}, ""
        try:
            for name, field in fields.items():
                kind = type(field)
                if kind is plain.get(name) and (kind is not int or -(2**63) <= field < 2**63):
                    row[name] = field
                elif part := parts.get(name):
                    row[name] = part(field)
                elif (column := folded.get(name.casefold())) and column not in fields:
                    if column in row:
                        raise MisfitError(f"is a second field for the column {excerpt(column)}")
                    row[column] = parts[column](field)
                elif is_closed and field is not None:
                    raise MisfitError("is a new field, which has no column (see --schema)")
        except MisfitError as misfit:
            misfit.path.insert(0, name)
            raise
        return row

    return convert


def _scalar(kind: Any, is_declared: bool) -> Convert:
    def number(value: Any) -> Any:
        if is_declared and isinstance(value, str) and _NUMBER.fullmatch(value):
            return Decimal(value)
        return value if isinstance(value, Decimal) else _of(int, value)

    def text(value: Any) -> Any:
        if is_declared and not isinstance(value, str):
            return _ENCODER.encode(value).decode()
        return _of(str, value)

    def truth(value: Any) -> Any:
        if is_declared and isinstance(value, str):
            value = {"true": True, "false": False}.get(value.lower())
        return _of(bool, value)

    def whole(value: Any) -> int:
        found = number(value)
        _require(-limit <= found < limit and found == int(found))
        return int(found)

    def exact(value: Any) -> Decimal:
        found = Decimal(number(value))
        fitted = Context(prec=kind.precision).quantize(found, Decimal(1).scaleb(-kind.scale))
        _require(fitted == found)
        return fitted

    def floating(value: Any) -> float:
        if is_declared and value in ("NaN", "Infinity", "-Infinity"):
            return float(value)
        found = number(value)
        rounded = float(found)
        if name == "float":
            (rounded,) = struct.unpack("f", struct.pack("f", rounded))
        _require(_has_digits_of(rounded, found))
        return rounded

    name = kind.typeName()
    if name in _BITS:
        limit = 1 << (_BITS[name] - 1)
        return whole
    converters: dict[str, Convert] = {
        "string": text,
        "boolean": truth,
        "decimal": exact,
        "double": floating,
        "float": floating,
        "timestamp": parse_time,
        "date": parse_date,
    }
    if name not in converters:
        raise TinylogError(
            f"JSON cannot be read as {kind.simpleString().upper()}; "
            "give STRING in --schema, and convert it in the query"
        )
    return converters[name]


def _of(kind: type, value: Any) -> Any:
    _require(type(value) is kind)
    return value


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError
