import os
from itertools import chain

import pytest

from tinylog_cli.streams import lines
from tinylog_cli.streams.encoding import UndecodableError
from tinylog_cli.streams.lines import read_lines


def split(tmp_path, data, longest=100, encoding=None):
    (tmp_path / "input").write_bytes(data)
    with (tmp_path / "input").open("rb") as file:
        return [line for group in read_lines(file.fileno(), longest, encoding) for line in group]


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


TEXT = "é:\N{WOOD}\r\nĊ:\ufeff\nlast"  # In UTF-16, the second key has the byte of a newline.


@pytest.mark.parametrize("chunk_bytes", [1, 3, 100])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_is_converted_to_utf8(tmp_path, monkeypatch, chunk_bytes, mark, encoding):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    found = split(tmp_path, (mark + TEXT).encode(encoding), encoding=encoding)
    assert found == TEXT.encode().splitlines()


@pytest.mark.parametrize("chunk_bytes", [1, 3, 100])
@pytest.mark.parametrize(
    ("encoding", "bad"),
    [("utf-8", b"\xc3(\n"), ("utf-8-sig", b"\xff"), ("utf-16", b"\xdc\xdc"), ("utf-16", b"x")],
)
def test_the_lines_before_a_bad_byte_are_kept(tmp_path, monkeypatch, chunk_bytes, encoding, bad):
    monkeypatch.setattr(lines, "CHUNK_BYTES", chunk_bytes)
    (tmp_path / "input").write_bytes("a\né\nc".encode(encoding) + bad)
    found = []
    with (tmp_path / "input").open("rb") as file, pytest.raises(UndecodableError, match=encoding):
        found.extend(chain.from_iterable(read_lines(file.fileno(), 100, encoding)))
    assert found == [b"a", "é".encode()]
