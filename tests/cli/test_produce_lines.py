import os

import pytest

from tinylog_cli.streams import lines
from tinylog_cli.streams.lines import read_lines


def split(tmp_path, data, longest=100):
    (tmp_path / "input").write_bytes(data)
    with (tmp_path / "input").open("rb") as file:
        return [line for group in read_lines(file.fileno(), longest) for line in group]


@pytest.mark.parametrize("chunk_bytes", [1, 2, 3, 100])
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (b"\n", [b""]),
        (b"a\n\nb\n", [b"a", b"", b"b"]),
        (b"a\r\n\r\nb\r\n", [b"a", b"", b"b"]),
        (b"a\rb\r\r\n", [b"a\rb\r"]),
        (b"a\nlast", [b"a", b"last"]),
        (b"last\r", [b"last\r"]),
        (b"\x00\xff\x0b\x0c\x85\n", [b"\x00\xff\x0b\x0c\x85"]),
    ],
)
def test_lines_split_alike_wherever_a_read_ends(tmp_path, monkeypatch, chunk_bytes, data, expected):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    assert split(tmp_path, data) == expected


def test_a_line_of_the_greatest_length_may_end_in_crlf(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1)
    assert split(tmp_path, b"abc\r\nd\n", longest=3) == [b"abc", b"d"]


def test_an_endless_line_ends_the_input():
    with open("/dev/zero", "rb") as endless:
        [[line]] = read_lines(endless.fileno(), longest=1000)
    assert len(line) > 1000


def test_a_line_is_handed_over_before_more_input_comes():
    read_end, write_end = os.pipe()
    with open(read_end, "rb"), open(write_end, "wb", buffering=0) as writer:
        writer.write(b"one\ntw")
        assert next(read_lines(read_end, 100)) == [b"one"]
