"""Loads files into a topic.

Each file is read twice. The first pass checks it and compares it with earlier loads. The second
pass writes it, and several tasks can share a file.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

from msgspec import structs

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline import outgoing
from tinylog_raft.spark.pipeline.files import find_files, format_of
from tinylog_raft.spark.pipeline.files.rows import FileError, Reading, listing
from tinylog_raft.spark.pipeline.history import AGAIN, History, Portion
from tinylog_raft.spark.pipeline.job import DEFAULT_BATCH_BYTES, Job
from tinylog_raft.spark.pipeline.outgoing import OnBad, Outgoing
from tinylog_raft.spark.pipeline.storage import Place, Source, size_of
from tinylog_raft.spark.pipeline.survey import File, Mark, Recorder, Survey, frame, sample, survey
from tinylog_raft.spark.pipeline.typed import Typing, infer

# The driver checks this much by itself, so that a bad row is refused before Spark starts.
_DRIVER_BYTES = 32 << 20
_DETAILED_FILES = 2000  # The fields' checksums of more files might not fit in one note of history.

_Surveyed = tuple[File, Survey]


class _Piece(NamedTuple):
    file: File
    start: Mark
    end: Mark


def load(
    job: Job,
    paths: Sequence[Place],
    topic: str,
    reading: Reading,
    on_bad: OnBad,
    label: str = "",
    typing: Typing | None = None,
) -> None:
    typing, sources = typing or Typing(), find_files(paths)
    target, dead_letters = job.find_topic(topic), on_bad.dead_letters(topic)
    limit = target.max_batch_bytes if target else DEFAULT_BATCH_BYTES
    limits = limit, outgoing.dead_letter_limit(job, dead_letters)
    files = [_file(path, reading, typing, *limits) for path in sources]
    history = History(job, target.id if target else None, label)
    files = _with_earlier_loads(files, history)
    is_small = len(files) == 1 or sum(size_of(file.path) for file in files) <= _DRIVER_BYTES
    surveys = list(map(survey, files)) if is_small else job.on_executors(survey, files)
    due = _due(job, history, list(zip(files, surveys, strict=True)))
    history.count_resumed(topic)
    outgoing.judge(job, [found.findings for _, found in due], on_bad)
    good = sum(found.findings.good for _, found in due)
    bad = sum(found.findings.bad for _, found in due)
    target = target or job.target(topic)
    _remark_on_headers(job, due)
    inferred = infer((found.examples for _, found in due), typing, job.remark)
    if dead_letters and bad:
        outgoing.create_dead_letters(job, dead_letters)
    if good or (bad and dead_letters):

        def tables(piece: _Piece) -> Iterator[Any]:
            return outgoing.tables_of(_records(piece, topic, dead_letters))

        portions = [found.portion for _, found in due]
        if len(portions) > _DETAILED_FILES:
            portions = [structs.replace(portion, cells=[]) for portion in portions]
        pieces = [piece for file, found in due for piece in _pieces(job, file, found, inferred)]
        history.write(target.id, portions, tables, pieces)
    job.counts.written += good
    job.counts.rejected += bad


def _with_earlier_loads(files: list[File], history: History) -> list[File]:
    """Give each file the loads of its path, and those that began with its first row.

    Reading that row also refuses a file with a bad format, encoding or header.
    """
    firsts = [next((sample(row.value) for row in file.rows()), None) for file in files]
    wanted = {*firsts, *(file.stored_name for file in files)}
    loads: dict[object, list[Portion]] = {}
    for portion in history.published(lambda p: not wanted.isdisjoint([p.name, *p.samples[:1]])):
        for index in (portion.name, *portion.samples[:1]):
            loads.setdefault(index, []).append(portion)
    return [
        replace(file, earlier=list(filter(file.may_repeat, earlier)))
        for file, first in zip(files, firsts, strict=True)
        for earlier in [loads.get(first, []) + loads.get(file.stored_name, [])]
    ]


def _due(job: Job, history: History, surveys: list[_Surveyed]) -> list[_Surveyed]:
    """Return the files that have rows which the topic has not been given yet."""
    # What was loaded from these paths is now in another file, as after a log's rotation.
    moved = {
        found.continued.digest
        for file, found in surveys
        if found.continued and found.continued.name != file.stored_name
    }
    known: dict[str, list[Portion]] = {}
    renamed, due = list[_Surveyed](), list[_Surveyed]()
    for file, found in surveys:
        portion, before = found.portion, found.continued
        job.counts.read += portion.end
        twin = next(filter(file.may_repeat, known.get(portion.digest, [])), None)
        if before and portion.start == portion.end:
            twin = before
        if not portion.end:
            job.remark(f"{file.name} has no rows")
        elif twin:
            is_own = twin.name == portion.name
            what = "is loaded already" if is_own else f"has the same rows as {twin.name}"
            if not (is_own and twin.name in history.resumed):
                job.remark(f"{file.name} {what}, and is left out; {AGAIN}")
        elif found.edited and not _has_moved(file, found.edited, moved):
            was = "" if found.edited.name == portion.name else f" as {found.edited.name}"
            raise TinylogError(
                f"{file.name} has changed since it was loaded{was}, and some rows would be "
                "doubled; put the new rows in a file of their own, or load it into another topic"
            )
        else:
            is_renamed = before and before.name != portion.name
            if before:
                was = f", from {before.name}" if is_renamed else ""
                job.remark(f"{file.name} has grown; {portion.start:,} rows are loaded already{was}")
            for remark in found.remarks:
                job.remark(f"{file.name}: {remark}")
            known.setdefault(portion.digest, []).append(portion)
            (renamed if is_renamed else due).append((file, found))
    return renamed + due  # The end of a rotated log is older than the new log.


def _has_moved(file: File, load: Portion, moved: set[str]) -> bool:
    """Tell whether the newest load of the file's path is now found under another name."""
    own = [portion for portion in file.earlier if portion.name == file.stored_name]
    return load in own and own[-1].digest in moved


def _remark_on_headers(job: Job, due: list[_Surveyed]) -> None:
    """Print each different header. Nothing else could show that a row of data was taken for one."""
    headers: dict[str, str] = {}
    for file, found in due:
        reading = file.reading
        if (
            reading.format == "csv"
            and found.columns
            and not (reading.header_line or reading.columns)
        ):
            headers.setdefault(listing(found.columns), file.name)
    for columns, name in headers.items():
        job.remark(f"{name}: the header names the columns {columns}")


def _pieces(job: Job, file: File, found: Survey, inferred: dict[str, Any]) -> list[_Piece]:
    """Split a file among tasks. Each skips the lines before its own without parsing them."""
    file = replace(file, earlier=[], inferred=inferred if file.typing.infer_types else {})
    stretches = len(found.marks) - 1
    step = math.ceil(stretches / job.spark.sparkContext.defaultParallelism)
    return [_Piece(file, *ends) for ends in pairwise([*found.marks[:-1:step], found.marks[-1]])]


def _records(piece: _Piece, topic: str, dead_letters: str | None) -> Iterator[Outgoing]:
    file, start, end = piece
    recorder, checksum = Recorder(file, topic), start.checksum
    as_surveyed = Recorder(replace(file, inferred={}))
    for row in islice(file.rows(from_line=start.line), end.rows - start.rows):
        checksum = zlib.crc32(frame(row), checksum)
        try:
            yield recorder.record(row)
        except ValueError as problem:
            with suppress(ValueError):
                as_surveyed.record(row)
                # The row was counted as good, but its inferred types have made it too large.
                raise TinylogError(f"{file.origin(row)}: {problem}; nothing was written") from None
            if dead_letters:
                raw = Outgoing(topic, None, row.raw())
                yield outgoing.dead_letter(dead_letters, raw, file.origin(row), str(problem))
    if checksum != end.checksum:
        raise FileError(f"{file.name} changed while it was read; nothing was written; try again")


def _file(path: Source, reading: Reading, typing: Typing, limit: int, dead_limit: int) -> File:
    """Choose the format by the name that the user gave, which may be that of a symbolic link."""
    try:
        reading = replace(reading, format=format_of(path, reading))
    except FileError as error:
        raise FileError(f"{path}: {error}") from None
    if reading.format == "text" and (typing.changes_values or typing.timestamp):
        raise FileError(f"{path}: it is read as text, which has no columns to type; see --format")
    if reading.format != "csv":  # The other formats have their types already.
        typing = replace(typing, infer_types=False)
    return File(str(path), path.resolve(), reading, typing, limit, dead_limit)
