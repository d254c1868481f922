"""The first pass of `load`, which checks a file's rows and compares them with earlier loads."""

import hashlib
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from tinylog_raft.spark.pipeline import outgoing
from tinylog_raft.spark.pipeline.columns import decode_object
from tinylog_raft.spark.pipeline.files import read_rows
from tinylog_raft.spark.pipeline.files.json_lines import key_of
from tinylog_raft.spark.pipeline.files.rows import (
    FileError,
    Reading,
    Remark,
    Row,
    directory_columns,
    key_position,
)
from tinylog_raft.spark.pipeline.history import Portion
from tinylog_raft.spark.pipeline.outgoing import Findings, Outgoing
from tinylog_raft.spark.pipeline.storage import Source
from tinylog_raft.spark.pipeline.typed import Evidence, Typer, Typing

MARK_ROWS = 50_000  # The second pass can begin a task after every this many rows.
_SAMPLES = 4  # This many rows are sampled from each end of a file.
_SAMPLED_FIELDS = 100  # Wider rows would make the history too large.


class Mark(NamedTuple):
    """A place between two rows."""

    rows: int  # This many rows come before it.
    line: int  # The next row begins on this line.
    checksum: int  # This covers the rows before it.


@dataclass(frozen=True)
class File:
    name: str  # This is the name as the user gave it.
    path: Source
    reading: Reading
    typing: Typing
    limit: int
    dead_limit: int
    # Earlier runs loaded these from the same path, or from a file that began with the same row.
    earlier: list[Portion] = field(default_factory=list)
    inferred: Mapping[str, Any] = field(default_factory=dict)

    @property
    def stored_name(self) -> str:
        return str(self.path).encode(errors="backslashreplace").decode()

    def origin(self, row: Row) -> str:
        return f"{self.name}, {row.unit} {row.line}"

    def rows(self, remark: Remark = lambda _: None, from_line: int = 0) -> Iterator[Row]:
        """Yield the rows as the file has them. The history describes them in this form."""
        reading = replace(self.reading, from_line=from_line)
        if reading.format != "parquet" and reading.key in directory_columns(self.path):
            reading = replace(reading, key=None)
        try:
            yield from read_rows(self.path, reading, remark)
        except FileError as error:
            raise FileError(f"{self.name}: {error}") from None

    def may_repeat(self, portion: Portion) -> bool:
        """Tell whether equal rows would be repeats. Those of store=1/ and store=2/ are not."""
        ours, theirs = directory_columns(self.path), directory_columns(portion.name)
        return all(theirs.get(name, value) == value for name, value in ours.items())


class Recorder:
    """Makes a record of each row, with the columns of the file's path and with its types."""

    def __init__(self, file: File, topic: str = "") -> None:
        self._file = file
        self._topic = topic
        self._extra = (
            directory_columns(file.path) if file.reading.format in ("csv", "jsonl") else {}
        )
        is_typed = file.typing.changes_values or file.typing.timestamp
        self._typer = Typer(file.typing, file.inferred) if is_typed else None

    def untyped(self, row: Row) -> bytes:
        """Return the row's value, with the columns of the path that it does not have itself."""
        if not self._extra or not row.value.startswith(b"{"):
            return row.value
        fields = decode_object(row.value)
        extra = {name: text for name, text in self._extra.items() if name not in fields}
        comma = b"," if fields and extra else b""
        return row.value[:-1] + comma + msgspec.json.encode(extra)[1:]

    def record(self, row: Row) -> Outgoing:
        """Return the record, or raise ValueError if the row is bad."""
        if row.problem:
            raise ValueError(row.problem)
        key, value, timestamp = row.key, self.untyped(row), None
        if self._file.reading.key in self._extra:
            key = key_of(value, self._file.reading.key)
        if self._typer:
            value, timestamp = self._typer.apply(value)
        if problem := outgoing.too_large(key, value, None, self._file.limit):
            raise ValueError(problem)
        return Outgoing(self._topic, key, value, None, timestamp)


@dataclass
class Survey:
    portion: Portion  # These are the rows that no earlier load wrote.
    findings: Findings
    marks: list[Mark]  # The first is at the portion's start, and the last at its end.
    continued: Portion | None  # The file begins with all the rows of this earlier load.
    edited: Portion | None  # The file has only some rows of this one, or has them changed.
    remarks: list[str]
    columns: list[str]
    examples: dict[str, dict[str, str]]


def survey(file: File) -> Survey:
    digest, findings, remarks = hashlib.sha256(), Findings(), list[str]()
    prefixes = {(portion.end, portion.digest): portion for portion in file.earlier}
    ends = {end for end, _ in prefixes}
    recorder, evidence = Recorder(file), Evidence(file.typing)
    first: list[bytes] = []
    last: deque[bytes] = deque(maxlen=_SAMPLES)
    marks: list[Mark] = []
    columns = _Columns(file)
    continued, count, checksum = None, 0, 0
    for count, row in enumerate(file.rows(remarks.append), 1):
        if not marks or count - 1 - marks[-1].rows == MARK_ROWS:
            marks.append(Mark(count - 1, row.line, checksum))
        digest.update(framed := frame(row))
        checksum = zlib.crc32(framed, checksum)
        (first if count <= _SAMPLES else last).append(row.value)
        try:
            if not row.problem and not columns.is_complete:
                columns.add(recorder.untyped(row))
            recorder.record(row)
        except ValueError as problem:
            origin = file.origin(row)
            letter = outgoing.dead_letter("", Outgoing("", None, row.raw()), origin, str(problem))
            findings.reject(origin, str(problem), letter, file.dead_limit)
        else:
            findings.good += 1
        if file.typing.infer_types and not row.problem:
            evidence.add(recorder.untyped(row))
        if count in ends and (prefix := prefixes.get((count, digest.hexdigest()))):
            continued, findings, marks = prefix, Findings(), []
    columns.check()
    marks.append(Mark(count, 0, checksum))
    samples = [sample(value) for value in (*first, *last)]
    outer = first[:2] + [*first[2:], *last][-2:]
    cells = [dict(islice(_cells(value).items(), _SAMPLED_FIELDS)) for value in outer]
    portion = Portion(file.stored_name, marks[0].rows, count, digest.hexdigest(), samples, cells)
    edited = _find_edited(file, portion) if portion.start < portion.end else None
    return Survey(
        portion, findings, marks, continued, edited, remarks, list(columns.found), evidence.examples
    )


class _Columns:
    """Checks that the columns which the options name are in the file."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._wanted = dict.fromkeys(file.typing.schema, "--schema")
        if file.typing.timestamp:
            self._wanted[file.typing.timestamp] = "--timestamp"
        self.found: dict[str, None] = {}
        self.is_complete = file.reading.format == "text"

    def add(self, value: bytes) -> None:
        with suppress(ValueError):
            self.found |= dict.fromkeys(decode_object(value))
        names = set(map(str.casefold, self.found))
        self.is_complete = all(name.casefold() in names for name in self._wanted)
        if self._file.reading.format != "jsonl":  # Only in JSON can a later row have other fields.
            self.check()

    def check(self) -> None:
        try:
            for name, option in self._wanted.items() if self.found else ():
                key_position(name, list(self.found), option)
        except FileError as error:
            raise FileError(f"{self._file.name}: {error}") from None


def _find_edited(file: File, portion: Portion) -> Portion | None:
    """Return an earlier load whose rows the portion would write again."""
    alike = [earlier for earlier in file.earlier if earlier.samples[:1] == portion.samples[:1]]
    # The file may begin as one load did, and yet differ from a later load that went further.
    if portion.start:
        return next((earlier for earlier in alike if earlier.start == portion.start), None)
    own = [earlier for earlier in file.earlier if earlier.name == portion.name]
    anywhere = {mark: earlier for earlier in own for mark in earlier.samples}
    # Under another name, a file must also have one of the last sampled rows in its old place.
    in_place = {
        (earlier.end - back, mark): earlier
        for earlier in alike
        for back, mark in enumerate(reversed(earlier.samples[1:][-_SAMPLES:]))
    }
    # The newest load tells whether the same rows were exported again with other columns.
    reshaped = [cells for earlier in own[-1:] for cells in earlier.cells if cells]
    missing = reshaped
    for number, row in enumerate(file.rows() if own or in_place else (), 1):
        mark = sample(row.value)
        if found := anywhere.get(mark) or in_place.get((number, mark)):
            return found
        if reshaped:
            cells = _cells(row.value)
            missing = [old for old in missing if not _agrees(old, cells)]
            if 2 * len(missing) <= len(reshaped):
                return own[-1]
    return None


def _agrees(old: dict[str, int], new: dict[str, int]) -> bool:
    """Tell whether two rows share most of their columns, and are equal in all of those."""
    shared = old.keys() & new.keys()
    is_most = 2 * len(shared) > min(len(old), len(new))
    return is_most and all(old[name] == new[name] for name in shared)


def frame(row: Row) -> bytes:
    return b"%d:%b" % (len(row.value), row.value)


def sample(value: bytes) -> int:
    return len(value) << 32 | zlib.crc32(value)


def _cells(value: bytes) -> dict[str, int]:
    try:
        fields = decode_object(value)
    except ValueError:
        return {}
    return {name.casefold(): zlib.crc32(ascii(str(cell)).encode()) for name, cell in fields.items()}
