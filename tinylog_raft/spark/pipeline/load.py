"""Loads files into a topic.

Each file is read twice. The first pass checks it and compares it with earlier loads. The second
pass writes it.
"""

import hashlib
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline import outgoing
from tinylog_raft.spark.pipeline.files import find_files, format_of, read_rows
from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, Remark, Row
from tinylog_raft.spark.pipeline.history import History, Portion
from tinylog_raft.spark.pipeline.job import DEFAULT_BATCH_BYTES, Job
from tinylog_raft.spark.pipeline.outgoing import Findings, OnBad, Outgoing

_SAMPLES = 4  # This many rows are sampled from each end of a file.
_AGAIN = "pass a new --id to load all of it"


@dataclass(frozen=True)
class _File:
    name: str  # This is the name as the user gave it.
    path: Path
    reading: Reading
    earlier: list[Portion]  # Earlier runs loaded these from the same path.
    limit: int
    dead_limit: int

    def origin(self, row: Row) -> str:
        unit = "row" if self.reading.format == "parquet" else "line"
        return f"{self.name}, {unit} {row.line}"

    def rows(self, remark: Remark = lambda _: None) -> Iterator[Row]:
        try:
            yield from read_rows(self.path, self.reading, remark)
        except FileError as error:
            raise FileError(f"{self.name}: {error}") from None

    def problem_with(self, row: Row) -> str | None:
        return row.problem or outgoing.too_large(row.key, row.value, None, self.limit)


@dataclass
class _Survey:
    portion: Portion  # These are the rows that no earlier load of this path wrote.
    findings: Findings
    is_edited: bool = False
    remarks: list[str] = field(default_factory=list)


def load(
    job: Job, paths: Sequence[Path], topic: str, reading: Reading, on_bad: OnBad, label: str = ""
) -> None:
    named = {str(path.resolve()): path for path in find_files(paths)}
    target, dead_letters = job.find_topic(topic), on_bad.dead_letters(topic)
    history = History(job, target.id if target else None, label)
    earlier: dict[str, list[Portion]] = {_name(path): [] for path in named}
    for portion in history.published(lambda portion: portion.name in earlier):
        earlier[portion.name].append(portion)
    limit = target.max_batch_bytes if target else DEFAULT_BATCH_BYTES
    dead_limit = outgoing.dead_letter_limit(job, dead_letters)
    files = [
        _File(
            str(path),
            Path(real),
            _with_format(path, reading),
            earlier[_name(real)],
            limit,
            dead_limit,
        )
        for real, path in named.items()
    ]
    due = _due(job, history, list(zip(files, job.on_executors(_survey, files), strict=True)))
    outgoing.judge(job, [survey.findings for _, survey in due], on_bad)
    good = sum(survey.findings.good for _, survey in due)
    bad = sum(survey.findings.bad for _, survey in due)
    target = target or job.target(topic)
    if dead_letters and bad:
        outgoing.create_dead_letters(job, dead_letters)
    if good or (bad and dead_letters):

        def tables(item: tuple[_File, Portion]) -> Iterator[Any]:
            return outgoing.tables_of(_records(*item, topic, dead_letters))

        items = [(file, survey.portion) for file, survey in due]
        history.write(target.id, [portion for _, portion in items], tables, items)
    job.counts.written, job.counts.rejected = good, bad


def _due(
    job: Job, history: History, surveys: list[tuple[_File, _Survey]]
) -> list[tuple[_File, _Survey]]:
    """Return the files that have rows which the topic has not been given yet."""
    digests = {survey.portion.digest for _, survey in surveys}
    known = {p.digest: p.name for p in history.published(lambda p: p.digest in digests)}
    due = []
    for file, survey in surveys:
        portion = survey.portion
        job.counts.read += portion.end
        if not portion.end:
            job.remark(f"{file.name} has no rows")
        elif twin := known.get(portion.digest):
            what = "is loaded already" if twin == portion.name else f"has the same rows as {twin}"
            job.remark(f"{file.name} {what}, and is left out; {_AGAIN}")
        elif survey.is_edited:
            raise TinylogError(
                f"{file.name} has changed since it was loaded, and some rows would be doubled; "
                f"put the new rows in a file of their own, or {_AGAIN}"
            )
        else:
            if portion.start:
                job.remark(f"{file.name} has grown; {portion.start:,} rows are loaded already")
            for remark in survey.remarks:
                job.remark(f"{file.name}: {remark}")
            known[portion.digest] = portion.name
            due.append((file, survey))
    return due


def _survey(file: _File) -> _Survey:
    digest, findings, remarks = hashlib.sha256(), Findings(), list[str]()
    prefixes = {(portion.end, portion.digest) for portion in file.earlier}
    ends = {end for end, _ in prefixes}
    familiar = {sample for portion in file.earlier for sample in portion.samples}
    first: list[bytes] = []
    last: deque[bytes] = deque(maxlen=_SAMPLES)
    start = count = 0
    is_edited = False
    for count, row in enumerate(file.rows(remarks.append), 1):
        digest.update(_framed(row))
        (first if count <= _SAMPLES else last).append(row.value)
        if problem := file.problem_with(row):
            origin = file.origin(row)
            letter = outgoing.dead_letter("", Outgoing("", None, row.raw()), origin, problem)
            findings.reject(origin, problem, letter, file.dead_limit)
        else:
            findings.good += 1
        if familiar and not start and _sample(row.value) in familiar:
            is_edited = True
        if count in ends and (count, digest.hexdigest()) in prefixes:
            start, findings, is_edited = count, Findings(), False
    # The file may begin as one load did, and yet differ from a later load that went further.
    is_edited |= start > 0 and any(portion.start == start for portion in file.earlier)
    samples = [_sample(value) for value in (*first, *last)]
    portion = Portion(_name(str(file.path)), start, count, digest.hexdigest(), samples)
    return _Survey(portion, findings, is_edited, remarks)


def _records(
    file: _File, portion: Portion, topic: str, dead_letters: str | None
) -> Iterator[Outgoing]:
    digest = hashlib.sha256()
    for number, row in enumerate(islice(file.rows(), portion.end)):
        digest.update(_framed(row))
        if number < portion.start:
            continue
        if not (problem := file.problem_with(row)):
            yield Outgoing(topic, row.key, row.value)
        elif dead_letters:
            raw = Outgoing(topic, None, row.raw())
            yield outgoing.dead_letter(dead_letters, raw, file.origin(row), problem)
    if digest.hexdigest() != portion.digest:
        raise FileError(f"{file.name} changed while it was read; nothing was written; try again")


def _with_format(path: Path, reading: Reading) -> Reading:
    """Choose the format by the name that the user gave, which may be that of a symbolic link."""
    try:
        return replace(reading, format=format_of(path, reading))
    except FileError as error:
        raise FileError(f"{path}: {error}") from None


def _name(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


def _framed(row: Row) -> bytes:
    return b"%d:%b" % (len(row.value), row.value)


def _sample(value: bytes) -> int:
    return len(value) << 32 | zlib.crc32(value)
