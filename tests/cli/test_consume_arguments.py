import time

import pytest

from tinylog_cli.streams.offsets import parse_selection
from tinylog_cli.streams.template import Template
from tinylog_raft.client.kafka.offsets import Between, FromEnd, Since
from tinylog_raft.records.codec import Record


@pytest.mark.parametrize(
    ("text", "selection"),
    [
        ("start", Between()),
        ("end", FromEnd(0)),
        ("0", Between(0)),
        ("42", Between(42)),
        ("-5", FromEnd(5)),
        ("10:20", Between(10, 20)),
        ("@1970-01-01T00:00:01.001Z", Since(1001)),
        ("@1970-01-01T02:00+01:00", Since(3_600_000)),
        ("@1900-01-01T00:00Z", Since(0)),
    ],
)
def test_offsets(text, selection):
    assert parse_selection(text) == selection


def test_a_relative_time_counts_back_from_now(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 7200.0)
    assert parse_selection("@-1h") == Since(3_600_000)


@pytest.mark.parametrize(
    "text",
    ["", "strat", "4x", "1_0", "9" * 19, "20:10", "1:-1", "@", "@1h", "@-1y", "@17010110123"],
)
def test_a_mistyped_offset_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a|ends before"):
        parse_selection(text)


def test_a_template_prints_every_field_and_escape():
    records = [Record(7, 99, b"k", b"%s\xff", []), Record(8, 0, None, None, [])]
    template = Template(r"%t/%p@%o\t%T %k=%s 100%%\x00\\\n")
    assert template("t", 2, records) == b"t/2@7\t99 k=%s\xff 100%\0\\\nt/2@8\t0 = 100%\0\\\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-o", "strat"], "not an offset"),
        (["-f", "%x"], "not a field"),
        (["-f", "100%"], "not a field"),
        (["-f", r"\q"], "not an escape"),
        (["--json", "--raw"], "cannot be used together"),
        (["--json", "-f", "%s"], "cannot be used together"),
    ],
)
def test_bad_usage_exits_2(tinylog, arguments, complaint):
    assert complaint in tinylog.fails("consume", *arguments, returncode=2)
