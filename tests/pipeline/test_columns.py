"""JSON values as columns. No JVM and no cluster."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from pyspark.sql import types as t

from tinylog_raft.spark.pipeline.columns import converter, decode_object
from tinylog_raft.spark.pipeline.inference import infer_columns


def column(kind, text, is_declared=False):
    convert = converter(t.StructType([t.StructField("x", kind)]), is_declared, False)
    return convert(decode_object(b'{"x": %s}' % text.encode()))["x"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "null"], "bigint"),
        (["1", "1.5", "0.10000000000000001"], "double"),
        (["12345678901234567890123"], "decimal(38,0)"),
        (["9007199254740993", "0.5"], "decimal(38,1)"),
        (["0.12345678901234567890123"], "decimal(38,23)"),
        (['"007"', '"2024-01-02"'], "string"),
        (["1", '"oops"', "2"], "bigint"),
        (['{"a": [1]}', '{"b": true}'], "struct<a:array<bigint>,b:boolean>"),
        (["null"], "string"),
    ],
)
def test_inference(values, expected):
    schema = infer_columns([decode_object(b'{"x": %s}' % value.encode()) for value in values])
    assert schema.simpleString() == f"struct<x:{expected}>"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (None, "no value"),
        (b"", "empty"),
        (b"{} {}", "trailing"),
        (b'{"x": "\xff"}', "UTF-8"),
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000, "too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_an_object(value, cause):
    with pytest.raises(ValueError, match=cause):
        decode_object(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (t.LongType(), "1.5"),
        (t.LongType(), str(2**63)),
        (t.LongType(), '"007"'),
        (t.LongType(), "true"),
        (t.LongType(), "1e999999999"),
        (t.DoubleType(), "9007199254740993"),
        (t.DoubleType(), "0.12345678901234567890123"),
        (t.DoubleType(), "1e999"),
        (t.FloatType(), "0.123456789012"),
        (t.DecimalType(5, 2), "1.234"),
        (t.DecimalType(5, 2), "1234"),
        (t.StringType(), "7"),
        (t.TimestampType(), '"01/02/2024"'),
        (t.TimestampType(), "1700000000"),
        (t.TimestampType(), "915148800"),
        (t.TimestampType(), '"915148800.5"'),
        (t.TimestampType(), "-315619200"),
        (t.TimestampType(), "46053"),
        (t.TimestampType(), "202601310900"),
        (t.TimestampType(), '"20260131090000"'),
        (t.TimestampType(), "1700000000123456"),
        (t.TimestampType(), str(10**18)),
        (t.ArrayType(t.LongType()), '[1, "a"]'),
    ],
)
def test_a_value_that_would_change_is_refused(kind, text):
    with pytest.raises(ValueError, match=r"^'x' is "):
        column(kind, text)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (t.IntegerType(), '"007"', 7),
        (t.IntegerType(), '""', None),
        (t.IntegerType(), "12.0", 12),
        (t.FloatType(), "0.5", 0.5),
        (t.DecimalType(5, 2), '"1.5"', Decimal("1.50")),
        (t.BooleanType(), '"TRUE"', True),
        (t.StringType(), '{"a": 1.10}', '{"a":1.10}'),
        (t.TimestampType(), '"2024-01-02 03:04:05+01:00"', datetime(2024, 1, 2, 2, 4, 5, 0, UTC)),
        (t.TimestampType(), '"2024-01-02T03:04"', datetime(2024, 1, 2, 3, 4, 0, 0, UTC)),
        (t.TimestampType(), "20260131", datetime(2026, 1, 31, tzinfo=UTC)),
        (t.TimestampType(), '"2012/1/2 03:04"', datetime(2012, 1, 2, 3, 4, tzinfo=UTC)),
        (t.DateType(), '"2012/01/02"', date(2012, 1, 2)),
        (t.TimestampType(), "1700000000123", datetime(2023, 11, 14, 22, 13, 20, 123000, UTC)),
    ],
)
def test_a_declared_type_converts(kind, text, expected):
    assert column(kind, text, is_declared=True) == expected


def test_case_matters_only_where_it_tells_two_fields_apart():
    inner = t.StructType().add("city", t.StringType())
    convert = converter(t.StructType().add("shop", inner), True, False)
    assert convert({"Shop": {"CITY": "a"}}) == {"shop": {"city": "a"}}
    assert convert({"SHOP": {}, "shop": None}) == {"shop": None}
    with pytest.raises(ValueError, match="'SHOP' is a second field for the column 'shop'"):
        convert({"Shop": {}, "SHOP": {}})
