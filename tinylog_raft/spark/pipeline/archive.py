"""Archives a topic into Parquet files.

In each round, executors write drafts, and the driver puts them in place.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tinylog_raft.errors import OffsetOutOfRangeError, TinylogError
from tinylog_raft.spark.link import Access, Link
from tinylog_raft.spark.pipeline import layout
from tinylog_raft.spark.pipeline.dated import Columns, DatedTable
from tinylog_raft.spark.pipeline.directories import held
from tinylog_raft.spark.pipeline.job import Job, Topic
from tinylog_raft.spark.pipeline.layout import Draft, Drafted, Span
from tinylog_raft.spark.pipeline.storage import Place, make_directory, put_in_place, size_of
from tinylog_raft.spark.planning import DataLossError, removed
from tinylog_raft.spark.scanning import tables_in

# This limit is for each partition. A job that is killed loses one round's work.
_FILES_PER_ROUND = 8


@dataclass(frozen=True)
class _Task:
    access: Access
    directory: Place
    span: Span  # This is the span of the file to continue. If it is empty, that file may not exist.
    until: int
    file_bytes: int
    uncommitted: bool


def archive(
    job: Job,
    topic: str,
    directory: Place,
    *,
    file_bytes: int = 64 << 20,
    follow_every_s: float | None = None,
    accept_loss: bool = False,
    columns: Columns | None = None,
) -> None:
    source = job.topic(topic)
    with held(directory) as check_held:
        records = layout.records_in(directory)
        if columns and records == directory:
            if layout.list_files(directory):
                raise TinylogError(f"{directory} is an archive without columns; name another one")
            make_directory(records := directory / layout.RECORDS)
        # On an object store, this keeps an older job from putting its drafts in place.
        layout.remove_drafts(records)
        archiver = _Archiver(job, source, records, file_bytes, accept_loss, check_held)
        table = None
        if records != directory:
            table = DatedTable(job, topic, directory.resolve(), columns or Columns(), check_held)
        if follow_every_s is not None:
            _ = job.spark  # Start Spark now, so that the first records do not wait for it.

        def catch_up() -> None:
            before = job.counts.read
            archiver.catch_up()
            if table:
                table.catch_up(has_grown=job.counts.read > before)

        try:
            catch_up()
            is_last = follow_every_s is None
            while not is_last:
                is_last = job.stopping.wait(follow_every_s)
                catch_up()
        finally:
            check_held()
            layout.remove_drafts(records)


class _Archiver:
    """The driver's side of an archive job.

    It plans a task for each partition from the last file and the topic's offsets, reports lost
    records, and puts the finished drafts in place.
    """

    def __init__(
        self,
        job: Job,
        source: Topic,
        directory: Place,
        file_bytes: int,
        accept_loss: bool,
        check_held: Callable[[], None],
    ) -> None:
        self._check_held = check_held
        self._job = job
        self._source = source
        self._directory = directory.resolve()
        self._file_bytes = file_bytes
        self._accept_loss = accept_loss
        files = layout.list_files(directory)
        self._last = {index: layout.span_of(paths[-1]) for index, paths in files.items()}
        for span in self._last.values():
            if span.topic_id != source.id:
                which = "an earlier topic named " if span.topic == source.name else ""
                raise TinylogError(
                    f"{directory} is an archive of {which}{span.topic!r}; name another directory"
                )
        self._origins = next((span.origins for span in self._last.values()), None)

    def catch_up(self) -> None:
        """Archive up to the topic's present end. If the job is stopping, end after one round."""
        goals = [span.end for span in self._job.spans(self._source.name)]
        while tasks := list(self._tasks(goals)):
            results = self._job.on_executors(_draft, tasks)
            self._check_held()
            self._check_same_topic()
            for drafts in results:
                for path, span, new_rows in drafts:
                    put_in_place(path, layout.path_of(self._directory, span))
                    self._last[span.partition] = span
                    self._job.counts.read += new_rows
                    self._job.counts.written += new_rows
            if self._job.stopping.is_set():
                return

    def _check_same_topic(self) -> None:
        if self._job.topic(self._source.name).id != self._source.id:
            raise DataLossError(
                f"{self._source.name!r} was deleted and created anew; name another directory"
            )

    def _tasks(self, goals: list[int]) -> Iterator[_Task]:
        name = self._source.name
        extents = self._job.spans(name)
        self._check_same_topic()
        origins = self._origins = self._origins or [extent.start for extent in extents]
        losses = []
        for index, (extent, goal) in enumerate(zip(extents, goals, strict=False)):
            origin = origins[index] if index < len(origins) else 0
            last = self._last.get(index)
            span = last or Span(name, self._source.id, index, origin, origin, origins)
            if span.end > extent.end and self._is_past_the_end(span):
                raise DataLossError(
                    f"the archive has offsets {extent.end} to {span.end - 1} of {name}-{index}, "
                    "which the topic no longer has; name another directory"
                )
            if span.end < extent.start:
                losses.append(removed((name, index), span.end, extent.start))
                span = replace(span, start=extent.start, end=extent.start)
            elif last and span.end >= min(goal, extent.end):
                continue
            elif span.end > span.start and self._is_full(span):
                span = replace(span, start=span.end)
            until = min(goal, extent.end)
            yield _Task(
                self._job.access,
                self._directory,
                span,
                until,
                self._file_bytes,
                self._job.uncommitted,
            )
        if losses and not self._accept_loss:
            raise DataLossError(f"{'; '.join(losses)}; to go on without them, pass --accept-loss")
        for loss in losses:
            self._job.remark(loss)

    def _is_past_the_end(self, span: Span) -> bool:
        """Check with a fetch that the span ends past the log end.

        A deposed leader may report too low an end, but it cannot refuse an offset.
        """
        link = self._job.link
        try:
            link.run(link.api.fetch(span.topic, span.partition, span.end, 1))
        except OffsetOutOfRangeError:
            return True
        return False

    def _is_full(self, span: Span) -> bool:
        return size_of(layout.path_of(self._directory, span)) >= self._file_bytes


def _draft(task: _Task) -> list[Drafted]:
    """Write a task's drafts.

    There is always one, so that even an empty partition has a file that records its position.
    """
    span, drafts = task.span, list[Drafted]()
    try:
        draft, rows, is_full = Draft(task.directory), 0, False
        if span.end > span.start:
            for table in layout.tables_in(layout.path_of(task.directory, span)):
                draft.add(table, task.file_bytes)
        for table, end in _read(task):
            if is_full:
                draft.finish(span)
                drafts.append(Drafted(draft.path, span, rows))
                if len(drafts) == _FILES_PER_ROUND:
                    return drafts
                draft, rows, span = Draft(task.directory), 0, replace(span, start=span.end)
            is_full = draft.add(table, task.file_bytes)
            rows, span = rows + table.num_rows, replace(span, end=end)
        draft.finish(span)
    except OSError as error:
        raise TinylogError(
            f"an executor cannot write to {task.directory}: {error.strerror or error}"
        ) from None
    return [*drafts, Drafted(draft.path, span, rows)]


def _read(task: _Task) -> Iterator[tuple[Any, int]]:
    """Yield tables, each with the offset after it.

    This does not use the Spark format, whose column types are narrower.
    """
    topic, partition, offset = task.span.topic, task.span.partition, task.span.end
    with Link(task.access) as link:
        while offset < task.until:
            try:
                page = link.run(
                    link.api.fetch(
                        topic, partition, offset, task.until - offset, 1, task.uncommitted
                    )
                )
            except OffsetOutOfRangeError:
                return  # The driver's next round reports what is lost.
            if not page.batches and page.next_offset <= offset:
                return
            for records, end in tables_in(page, offset, task.until):
                yield _as_archived(records, topic, partition), end
            offset = page.next_offset


def _as_archived(records: Any, topic: str, partition: int) -> Any:
    columns = {
        **{name: records[name] for name in ("key", "value", "offset", "timestamp")},
        "topic": pa.repeat(topic, records.num_rows),
        "partition": pa.repeat(partition, records.num_rows),
        "headers": records["headers"].view(layout.HEADERS),
    }
    return pa.table(columns).select(layout.SCHEMA.names).cast(layout.SCHEMA)
