"""Reads Parquet. A row becomes a JSON object, with every digit that the file has."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tinylog_raft.spark.pipeline.files.json_lines import key_of
from tinylog_raft.spark.pipeline.files.rows import (
    FileError,
    Reading,
    Remark,
    Row,
    directory_columns,
    key_position,
)
from tinylog_raft.spark.pipeline.storage import Source

_BATCH_ROWS = 2048
# Spark writes these values with the same names.
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

Convert = Callable[[Any], Any]


def parquet_rows(path: Source, reading: Reading, remark: Remark) -> Iterator[Row]:
    encode = msgspec.json.Encoder(decimal_format="number").encode
    number = 0
    try:
        # In nanoseconds, the old timestamp type would wrap around outside the years 1677-2262.
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
            schema = file.schema_arrow
            extra = {k: v for k, v in directory_columns(path).items() if k not in schema.names}
            names = [*schema.names, *extra]
            plain, convert = _plan(pa.struct(list(schema)))
            key = None if reading.key is None else names[key_position(reading.key, names)]
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                skipped = min(max(reading.from_line - 1 - number, 0), len(batch))
                number += skipped
                for fields in batch.slice(skipped).to_struct_array().cast(plain).to_pylist():
                    number += 1
                    value = encode(convert(fields) | extra)
                    is_bytes = isinstance(fields.get(key), bytes)
                    its_key = fields[key] if is_bytes else key_of(value, key)
                    yield Row(number, its_key, value, unit="row")
    except (pa.ArrowException, UnicodeError) as error:
        raise FileError(f"it cannot be read as Parquet ({error})") from None


def _plan(kind: Any) -> tuple[Any, Convert]:
    """Return a type that Python holds without rounding, and a converter of its values to JSON."""
    if pa.types.is_struct(kind):
        plans = {field.name: _plan(field.type) for field in kind}
        if len(plans) < kind.num_fields:
            raise FileError("two of its columns have the same name; rename one")
        fields = pa.struct([(name, plain) for name, (plain, _) in plans.items()])
        return fields, _unless_null(lambda row: {n: plans[n][1](v) for n, v in row.items()})
    if pa.types.is_map(kind):
        (keys, key), (items, item) = _plan(kind.key_type), _plan(kind.item_type)
        return pa.map_(keys, items), _unless_null(
            lambda pairs: _object([(key(k), item(v)) for k, v in pairs])
        )
    if pa.types.is_nested(kind):
        items, item = _plan(kind.value_type)
        return pa.large_list(items), _unless_null(lambda values: list(map(item, values)))
    if pa.types.is_dictionary(kind):
        return _plan(kind.value_type)
    if pa.types.is_duration(kind):
        return pa.int64(), _unless_null(lambda count: f"{count}{kind.unit}")
    if pa.types.is_temporal(kind):
        return pa.string(), _unless_null(lambda text: text.replace(" ", "T"))
    if pa.types.is_float64(kind):
        return kind, _unless_null(lambda x: x if math.isfinite(x) else _NOT_FINITE[repr(x)])
    # Go through text. As a double, 0.1 would become 0.10000000149011612.
    if pa.types.is_floating(kind):
        return pa.string(), _unless_null(lambda text: _NOT_FINITE.get(text) or float(text))
    return kind, lambda value: value


def _object(pairs: list[tuple[Any, Any]]) -> Any:
    """Return the pairs as a dict, or unchanged if a JSON object could not hold them."""
    if all(isinstance(key, str) for key, _ in pairs) and len(dict(pairs)) == len(pairs):
        return dict(pairs)
    return pairs


def _unless_null(convert: Convert) -> Convert:
    return lambda value: None if value is None else convert(value)
