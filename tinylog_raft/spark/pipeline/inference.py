"""Infers column types from a sample of JSON values."""

import re
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pyspark.sql import types

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.columns import fits_double
from tinylog_raft.spark.pipeline.times import parse_date, parse_time

_FIELDS_MAX = 1000
_DEPTH_MAX = 20
_DIGITS_MAX = 38
# A time with more than six decimals stays text, because a timestamp would lose them.
_TIME = re.compile(r"[0-9]{4}([-/][0-9]{1,2}){2}([T ][0-9:]{5,8}(\.[0-9]{1,6})?(Z|[-+][0-9:]+)?)?")


def infer_columns(objects: list[dict[str, Any]], *, with_times: bool = False) -> Any:
    """Return a StructType for decoded JSON objects.

    With `with_times`, a top-level field whose values all are dates or times gets such a type.
    """
    schema = _struct(objects, 0)
    for field in schema if with_times else ():
        if isinstance(field.dataType, types.StringType):
            values = (fields.get(field.name) for fields in objects)
            field.dataType = _text_type({text for text in values if isinstance(text, str)})
    return schema


def _text_type(texts: set[str]) -> Any:
    if texts and all(map(_TIME.fullmatch, texts)):
        for parse, kind in [(parse_date, types.DateType), (parse_time, types.TimestampType)]:
            with suppress(ValueError, OverflowError):
                if all(map(parse, texts)):
                    return kind()
    return types.StringType()


def _struct(objects: list[dict[str, Any]], depth: int) -> Any:
    columns = defaultdict(list)
    for fields in objects:
        for name, value in fields.items():
            columns[name].append(value)
    if len(columns) > _FIELDS_MAX:
        raise TinylogError(f"the values have over {_FIELDS_MAX} different fields; pass --schema")
    return types.StructType(
        [types.StructField(name, _type_of(values, depth + 1)) for name, values in columns.items()]
    )


def _type_of(values: list[Any], depth: int) -> Any:
    """Return the type of most values.

    The other values count as bad records, and do not turn the column into text.
    """
    kinds = defaultdict(list)
    for value in values:
        if value is not None:
            kinds[int if isinstance(value, Decimal) else type(value)].append(value)
    kind, alike = max(kinds.items(), key=lambda pair: len(pair[1]), default=(str, []))
    if kind is str or depth > _DEPTH_MAX:
        return types.StringType()
    if kind is bool:
        return types.BooleanType()
    if kind is list:
        return types.ArrayType(_type_of([item for items in alike for item in items], depth + 1))
    if kind is dict:
        text = types.StringType()
        return _struct(alike, depth) if any(alike) else types.MapType(text, text)
    return _number_type(alike)


def _number_type(numbers: list[Any]) -> Any:
    if all(isinstance(number, int) for number in numbers):
        is_long = all(-(2**63) <= number < 2**63 for number in numbers)
        return types.LongType() if is_long else types.DecimalType(_DIGITS_MAX, 0)
    with suppress(OverflowError):
        if all(map(fits_double, numbers)):
            return types.DoubleType()
    decimals = list(map(Decimal, numbers))
    scale = max(0, *(-int(number.as_tuple().exponent) for number in decimals))
    if max(0, *(number.adjusted() + 1 for number in decimals)) + scale <= _DIGITS_MAX:
        return types.DecimalType(_DIGITS_MAX, scale)
    return types.DoubleType()
