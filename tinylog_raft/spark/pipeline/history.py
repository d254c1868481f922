"""Records what has been loaded or replayed into a topic, so that a rerun adds nothing twice.

A run first appends a note of what it is about to write, and then writes all of that under one write
id. A later run that finds the note settles it. If the publication had begun, the later run finishes
it. Otherwise it commits an empty write under that id, so that the earlier run can never publish
afterwards.
"""

import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from tinylog_raft.errors import (
    AccessDeniedError,
    OffsetConflictError,
    TinylogError,
    UnknownTopicError,
)
from tinylog_raft.spark import staging
from tinylog_raft.spark.ledger import Entry
from tinylog_raft.spark.options import OWN_TOPICS, PREFIX_HINT
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.mapping import map_in_arrow
from tinylog_raft.spark.pipeline.outgoing import COLUMNS

T = TypeVar("T")

TOPIC = f"{OWN_TOPICS}history"
_SETTINGS = {"fsync": "always", "max_batch_bytes": "64MiB"}
_PAGE_NOTES = 1000
AGAIN = "a new --id would add the same rows a second time"


class Portion(msgspec.Struct, frozen=True):
    """Rows `start:end` of a file, or those offsets of an archived partition."""

    name: str
    start: int
    end: int
    digest: str = ""  # The digest covers all rows before `end`.
    samples: list[int] = []  # These are the checksums of a few of those rows.
    cells: list[dict[str, int]] = []  # These are the checksums of some rows' fields, by name.


class _Note(msgspec.Struct, frozen=True):
    write_id: str
    portions: list[Portion]
    # This says which earlier writes were published, so that no later run has to look again.
    settled: dict[str, bool]


class History:
    """The notes for one topic and one `--id`. It tells what was published, and writes more."""

    def __init__(self, job: Job, topic_id: str | None, label: str) -> None:
        self._job = job
        self._topic = job.access.prefix + TOPIC
        self._label = label
        self._end = 0
        self._notes = self._read_on(topic_id) if topic_id else []
        self._known = {
            write: is_in for note in self._notes for write, is_in in note.settled.items()
        }
        self._settled: dict[str, bool] = {}
        self._finished = Counter[str]()
        self.resumed: set[str] = set()  # This run finished the writes of these portions' names.

    def published(self, matches: Callable[[Portion], bool]) -> list[Portion]:
        found = []
        for note in self._notes:
            if (portions := list(filter(matches, note.portions))) and self._settle(note):
                found += portions
        return found

    def count_resumed(self, topic: str) -> None:
        """Add to the job's counts what this run has published for runs that were interrupted."""
        if rows := self._finished.total():
            self._job.remark(
                f"an earlier run was interrupted; its last {rows:,} rows are now written"
            )
            self._job.counts.written += self._finished[topic]
            self._job.counts.rejected += rows - self._finished[topic]

    def write(
        self,
        topic_id: str,
        portions: list[Portion],
        tables_of: Callable[[T], Iterable[Any]],
        items: Sequence[T],
    ) -> None:
        """Publish the rows of all items, in their order, or none."""
        job = self._job

        def tables(numbers: Iterator[Any]) -> Iterator[Any]:
            for batch in numbers:
                for number in batch["id"].to_pylist():
                    yield from tables_of(items[number])

        numbers = job.spark.range(0, len(items), 1, job.task_count(len(items)))
        self.write_frame(topic_id, portions, map_in_arrow(numbers, tables, COLUMNS))

    def write_frame(self, topic_id: str, portions: list[Portion], records: Any) -> None:
        """Publish a DataFrame of records that name their topics, or none of it."""
        note = _Note(uuid.uuid4().hex, portions, self._settled)
        self._append(topic_id, note)
        writer = records.write.format("tinylog").mode("append")
        writer.options(**self._job.options, writeId=note.write_id).save()
        if not self._is_published(note):
            raise _overtaken()

    def _append(self, topic_id: str, note: _Note) -> None:
        link = self._job.link
        self._job.target(self._topic, config=_SETTINGS)
        ours = {mark for part in note.portions for mark in (part.name, part.digest) if mark}
        while True:
            for other in self._read_on(topic_id):
                if any(part.name in ours or part.digest in ours for part in other.portions):
                    raise _overtaken()
            with contextlib.suppress(OffsetConflictError):
                value, key = msgspec.json.encode(note), self._key(topic_id)
                link.run(
                    link.client.append(
                        self._topic, value, key=key, partition=0, expect_offset=self._end
                    )
                )
                return

    def _read_on(self, topic_id: str) -> list[_Note]:
        link, key, notes = self._job.link, self._key(topic_id), []
        try:
            while records := link.run(link.client.read(self._topic, self._end, _PAGE_NOTES)):
                self._end = records[-1].offset + 1
                values = (record.value or b"" for record in records if record.key == key)
                notes += [msgspec.json.decode(value, type=_Note) for value in values]
        except UnknownTopicError:
            pass
        except AccessDeniedError as error:
            raise AccessDeniedError(f"cannot read {self._topic}: {error}; {PREFIX_HINT}") from None
        return notes

    def _key(self, topic_id: str) -> bytes:
        return f"{topic_id}/{self._label}".encode(errors="surrogateescape")

    def _settle(self, note: _Note) -> bool:
        if note.write_id not in self._known:
            link = self._job.link
            if rows := link.run(staging.commit_write(link, None, note.write_id, {}, {})):
                self._finished += rows
                self.resumed.update(portion.name for portion in note.portions)
            self._known[note.write_id] = self._settled[note.write_id] = self._is_published(note)
        return self._known[note.write_id]

    def _is_published(self, note: _Note) -> bool:
        """Tell whether a committed write published its rows. An empty write names no topic."""
        link = self._job.link
        manifest = link.run(Entry(link, staging.write_key(None, note.write_id)).read())
        return bool(manifest and manifest.topic_ids)


def _overtaken() -> TinylogError:
    return TinylogError("another job is writing the same rows; run this again when it has ended")
