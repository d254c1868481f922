import json

import pytest
from hypothesis import given

from tests.records.strategies import quick, record_lists
from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.records.codec import Record
from tinylog_raft.records.json_lines import format_lines, parse_line


@quick
@given(record_lists())
def test_records_come_back_exactly(records):
    lines = format_lines("topic", 3, records).splitlines()
    assert [parse_line(line, now_ms=7) for line in lines] == [
        (Record(0, r.timestamp, r.key, r.value, r.headers), 3) for r in records
    ]


def test_the_shape_of_a_line():
    record = Record(5, 0, None, b"\xff", [("é".encode(), b""), (b"\xfe", None)])
    assert json.loads(format_lines("orders", 1, [record])) == {
        "topic": "orders",
        "partition": 1,
        "offset": 5,
        "timestamp": 0,
        "key": None,
        "value": {"base64": "/w=="},
        "headers": [["é", ""], [{"base64": "/g=="}, None]],
    }


def test_absent_fields_take_defaults():
    assert parse_line(b"{}", now_ms=7) == (Record(0, 7, None, None, []), None)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b'{"valeu": "x"}', "unknown field `valeu`"),
        (b'{"value": 5}', "got `int`"),
        (b'{"value": {"id": 5}}', "unknown field `id`"),
        (b'{"value": {"base64": "not base64!"}}', "base64"),
        (b'{"headers": [[null, "x"]]}', "headers"),
        (b'{"timestamp": -2}', "timestamp"),
        (b'{"partition": -1}', "partition"),
        (b'{"value": "\xff"}', "not UTF-8"),
        (b'{"value": "\\ud800"}', "not JSON"),
        (b'{"value": "x"} junk', "not JSON"),
        pytest.param(b'{"topic": ' + b"[" * 100_000, "not JSON", id="deep nesting"),
    ],
)
def test_a_bad_line_is_refused(line, complaint):
    with pytest.raises(InvalidRequestError, match=complaint):
        parse_line(line, now_ms=0)
