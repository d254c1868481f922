"""Replays an archive into a topic. Each partition has one task, so its order is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tinylog_raft.errors import TinylogError
from tinylog_raft.records.batch import NO_TIMESTAMP
from tinylog_raft.spark.pipeline import layout, outgoing
from tinylog_raft.spark.pipeline.history import AGAIN, History, Portion
from tinylog_raft.spark.pipeline.job import DEFAULT_BATCH_BYTES, Job
from tinylog_raft.spark.pipeline.layout import Span
from tinylog_raft.spark.pipeline.outgoing import Findings, OnBad, Outgoing
from tinylog_raft.spark.pipeline.storage import Place
from tinylog_raft.spark.scanning import MILLISECONDS_MAX

_BATCH_ROWS = 50_000

# This holds a row, its origin, and the reason why it was rejected.
Rejected = tuple[Outgoing, str, str]


@dataclass(frozen=True)
class Selection:
    """The records to replay. Ranges are half-open, and times are milliseconds since 1970."""

    partitions: tuple[int, ...] = ()
    first: int = 0
    end: int | None = None
    since: int | None = None
    until: int | None = None


@dataclass(frozen=True)
class _Task:
    """The work of replaying one partition."""

    directory: Place
    spans: list[Span]
    selection: Selection
    done: list[Portion]
    limit: int
    dead_limit: int


def replay(
    job: Job,
    directory: Place,
    topic: str,
    selection: Selection,
    on_bad: OnBad,
    *,
    repartition: bool = False,
    label: str = "",
) -> None:
    # A transaction's markers would shift the offsets, which a whole replay otherwise reproduces.
    job.options.setdefault("atomic", "false")
    directory = layout.records_in(directory)
    archived = _read_archive(directory, selection)
    partitions = max(max(archived) + 1, len(archived[max(archived)][0].origins))
    chosen = {index: archived[index] for index in sorted(selection.partitions or archived)}
    target, dead_letters = job.find_topic(topic), on_bad.dead_letters(topic)
    if target and max(chosen) >= target.partitions and not repartition:
        raise TinylogError(
            f"the archive has partition {max(chosen)}, and {topic!r} has only {target.partitions}; "
            "add partitions, or pass --repartition to let the keys decide"
        )
    history = History(job, target.id if target else None, label)
    limit = target.max_batch_bytes if target else DEFAULT_BATCH_BYTES
    dead_limit = outgoing.dead_letter_limit(job, dead_letters)
    tasks, portions = [], []
    for spans in chosen.values():
        name = _name(spans[0], selection)
        done = history.published(lambda portion, name=name: portion.name == name)  # type: ignore[misc]
        tasks.append(_Task(directory.resolve(), spans, selection, done, limit, dead_limit))
        portions += _stretches(job, name, spans, selection)
    surveys = job.on_executors(_survey, tasks)
    findings = [found for found, _ in surveys]
    outgoing.judge(job, findings, on_bad)
    good, bad = sum(found.good for found in findings), sum(found.bad for found in findings)
    if (repeats := sum(count for _, count in surveys)) and not history.resumed:
        job.remark(f"{repeats:,} records are replayed already; {AGAIN}")
    target = target or job.target(topic, partitions)
    if dead_letters and bad:
        outgoing.create_dead_letters(job, dead_letters)
    if good or (bad and dead_letters):
        history.write(
            target.id,
            portions,
            lambda task: _tables(task, topic, dead_letters, repartition),
            tasks,
        )
    job.counts.read, job.counts.written, job.counts.rejected = good + bad + repeats, good, bad
    history.count_resumed(topic)


def _read_archive(directory: Place, selection: Selection) -> dict[int, list[Span]]:
    files = layout.list_files(directory)
    archived = {index: list(map(layout.span_of, paths)) for index, paths in files.items()}
    topics = {span.topic_id for spans in archived.values() for span in spans}
    if len(topics) != 1:
        what = "files of several topics" if topics else "no archive"
        raise TinylogError(f"{directory} holds {what}; name one that `pipeline archive` wrote")
    for index in sorted(set(selection.partitions) - archived.keys()):
        raise TinylogError(f"the archive has no partition {index}; its last is {max(archived)}")
    return archived


def _name(span: Span, selection: Selection) -> str:
    offsets, times = f"{selection.first}:{selection.end}", f"{selection.since}:{selection.until}"
    return f"{span.topic_id}/{span.partition}/{offsets}/{times}"


def _stretches(job: Job, name: str, spans: Sequence[Span], selection: Selection) -> list[Portion]:
    """Return the ranges of offsets that the files cover, and report each gap between them."""
    stretches = [Portion(name, spans[0].start, spans[0].end)]
    for span in spans[1:]:
        last = stretches[-1]
        if span.start == last.end:
            stretches[-1] = Portion(name, last.start, span.end)
            continue
        if span.start < last.end:
            raise TinylogError(
                f"{span.name} overlaps the file before it; is it of another archive?"
            )
        if selection.first < span.start and (selection.end is None or last.end < selection.end):
            job.remark(
                f"the archive lacks offsets {last.end} to {span.start - 1} "
                f"of {span.topic}-{span.partition}"
            )
        stretches.append(Portion(name, span.start, span.end))
    return stretches


def _survey(task: _Task) -> tuple[Findings, int]:
    """Check the selected records. Also return how many of them were replayed before."""
    findings, repeats = Findings(), 0
    for records in _selected(task):
        new = _without_done(records, task)
        good, rejected = _sort_out(new, task.limit)
        repeats += len(records) - len(new)
        findings.good += len(good)
        for row, origin, reason in rejected:
            letter = outgoing.dead_letter("", row, origin, reason)
            findings.reject(origin, reason, letter, task.dead_limit)
    return findings, repeats


def _tables(task: _Task, topic: str, dead: str | None, repartition: bool) -> Iterator[Any]:
    for records in _selected(task):
        good, rejected = _sort_out(_without_done(records, task), task.limit)
        if len(good):
            partitions = pa.nulls(len(good)) if repartition else good["partition"]
            rest = (good[name] for name in ("timestamp", "key", "value", "headers"))
            yield outgoing.table(pa.repeat(topic, len(good)), partitions, *rest)
        if dead:
            yield from outgoing.tables_of(outgoing.dead_letter(dead, *bad) for bad in rejected)


def _selected(task: _Task) -> Iterator[Any]:
    wanted = task.selection
    for span in task.spans:
        # The last file may have grown since the driver looked.
        end = span.end if wanted.end is None else min(span.end, wanted.end)
        if max(span.start, wanted.first) >= end:
            continue
        for table in layout.tables_in(layout.path_of(task.directory, span)):
            for records in table.to_batches(_BATCH_ROWS):
                records = records.filter(_within(records["offset"], wanted.first, end))
                times = records["timestamp"].view(pa.int64())
                yield records.filter(_within(times, wanted.since, wanted.until))


def _without_done(records: Any, task: _Task) -> Any:
    for portion in task.done:
        records = records.filter(pc.invert(_within(records["offset"], portion.start, portion.end)))
    return records


def _sort_out(records: Any, limit: int) -> tuple[Any, list[Rejected]]:
    """Split the records into good and rejected.

    Only the few that may be rejected become Python objects.
    """
    times = records["timestamp"].view(pa.int64())
    is_timely = _within(times, NO_TIMESTAMP, MILLISECONDS_MAX)
    is_small = pc.less_equal(_sizes(records), limit - outgoing.FRAMING_BYTES)
    is_good = pc.and_(is_timely, is_small)
    if is_good.true_count == len(records):
        return records, []
    keep, rejected = is_good.to_pylist(), []
    for at in pc.indices_nonzero(pc.invert(is_good)).to_pylist():
        row = records.slice(at, 1).drop_columns("timestamp").to_pylist()[0]
        headers = [(header["key"], header["value"]) for header in row["headers"]]
        reason = outgoing.too_large(row["key"], row["value"], headers, limit)
        if not is_timely[at].as_py():
            reason = f"its timestamp, {times[at]}, is outside what Spark can carry"
        keep[at] = reason is None
        if reason:
            origin = outgoing.origin_of(row["topic"], row["partition"], row["offset"])
            rejected.append((Outgoing("", row["key"], row["value"], headers), origin, reason))
    return records.filter(pa.array(keep)), rejected


def _sizes(records: Any) -> Any:
    """Return an upper bound on each record's bytes, without its framing."""

    def lengths(array: Any) -> Any:
        return pc.binary_length(array).fill_null(0).cast(pa.int64())

    names, values = records["headers"].flatten().flatten()
    longest = pc.max(pc.add(lengths(names), lengths(values))).as_py() or 0
    counts = records["headers"].value_lengths().cast(pa.int64())
    headers = pc.multiply(counts, longest + outgoing.HEADER_FRAMING_BYTES)
    return pc.add(pc.add(lengths(records["key"]), lengths(records["value"])), headers)


def _within(numbers: Any, start: int | None, end: int | None) -> Any:
    after = pc.greater_equal(numbers, -(2**63) if start is None else start)
    return after if end is None else pc.and_(after, pc.less(numbers, end))
