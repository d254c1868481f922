"""Prepares records for the sink, and handles those that cannot be written."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tinylog_raft.errors import TinylogError
from tinylog_raft.records.codec import Record, encode_batch
from tinylog_raft.spark.pipeline import layout
from tinylog_raft.spark.pipeline.job import STAGED_BATCH_BYTES, Job

Headers = Sequence[tuple[bytes, bytes | None]]

COLUMNS = (
    "topic STRING, partition INT, timestamp TIMESTAMP, key BINARY, value BINARY, "
    "headers ARRAY<STRUCT<key: STRING, value: BINARY>>"
)
_HEADERS = pa.list_(pa.struct([("key", pa.string()), ("value", pa.binary())]))
_TIME = pa.timestamp("us", "UTC")

FRAMING_BYTES = 100  # A batch adds at most this much to one record.
HEADER_FRAMING_BYTES = 10
_BATCH_ROWS = 10_000
_BATCH_BYTES = 4 << 20


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None
    timestamp_ms: int | None = None


@dataclass(frozen=True)
class OnBad:
    policy: str = "fail"  # The policy is fail, skip or dead-letter.
    topic: str | None = None

    def dead_letters(self, target: str) -> str | None:
        if self.policy != "dead-letter":
            return None
        if self.topic == target:
            raise TinylogError(f"dead letters need a topic other than {target!r}")
        return self.topic or f"{target}.dead-letter"


@dataclass
class Findings:
    """The counts of good and bad rows that a check found, before any row is written."""

    good: int = 0
    bad: int = 0
    first_bad: str = ""
    first_unkeepable: str = ""

    def reject(self, origin: str, reason: str, letter: Outgoing, limit: int) -> None:
        self.bad += 1
        self.first_bad = self.first_bad or f"{origin}: {reason}"
        if not self.first_unkeepable and too_large(letter.key, letter.value, letter.headers, limit):
            self.first_unkeepable = f"{origin}: {reason}"


def judge(job: Job, findings: Sequence[Findings], on_bad: OnBad) -> None:
    """Raise an error if the bad rows stop the job under this policy."""
    bad = sum(found.bad for found in findings)
    first = next((found.first_bad for found in findings if found.bad), None)
    if first and on_bad.policy == "fail":
        others = f" ({bad:,} rows are bad)" if bad > 1 else ""
        raise TinylogError(f"{first}{others}; nothing was written; {ADVICE}")
    for found in findings:
        if found.first_unkeepable and on_bad.policy == "dead-letter":
            raise TinylogError(
                f"{found.first_unkeepable}; it is too large for a dead letter too, so nothing "
                "was written; fix it, or pass --on-bad skip"
            )
    if first:
        job.remark(f"first rejected: {first}")


ADVICE = "to go on, pass --on-bad skip or --on-bad dead-letter"


def origin_of(topic: str, partition: int, offset: int) -> str:
    return f"{topic}, partition {partition}, offset {offset}"


def dead_letter(topic: str, row: Outgoing, origin: str, reason: str) -> Outgoing:
    notes = [(b"tinylog.origin", origin), (b"tinylog.reason", reason)]
    ours = [(name, text.encode(errors="backslashreplace")) for name, text in notes]
    return Outgoing(topic, row.key, row.value, [*(row.headers or ()), *ours])


def dead_letter_limit(job: Job, topic: str | None) -> int:
    found = job.find_topic(topic) if topic else None
    return found.max_batch_bytes if found else STAGED_BATCH_BYTES


def create_dead_letters(job: Job, topic: str) -> None:
    job.target(topic, config={"max_batch_bytes": STAGED_BATCH_BYTES})


def too_large(
    key: bytes | None, value: bytes | None, headers: Headers | None, limit: int
) -> str | None:
    if not headers and len(key or b"") + len(value or b"") + FRAMING_BYTES <= limit:
        return None
    size = len(encode_batch([Record(0, 0, key, value, list(headers or ()))]))
    if size <= limit:
        return None
    return f"as a record it is {size:,} bytes, and the most is {limit:,} (see max_batch_bytes)"


def tables_of(rows: Iterable[Outgoing]) -> Iterator[Any]:
    """Yield the rows as Arrow batches with the columns in COLUMNS."""
    held: list[Outgoing] = []
    size = 0
    for row in rows:
        held.append(row)
        size += len(row.value or b"")
        if len(held) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield _table(held)
            held, size = [], 0
    if held:
        yield _table(held)


def table(topics: Any, partitions: Any, times: Any, keys: Any, values: Any, headers: Any) -> Any:
    """Build a batch from Arrow arrays. A header's name keeps its bytes, even if not UTF-8."""
    return pa.record_batch(
        {
            "topic": topics,
            "partition": partitions.cast(pa.int32()),
            "timestamp": times.cast(_TIME),
            "key": keys,
            "value": values,
            "headers": headers.view(_HEADERS),
        }
    )


def _table(rows: list[Outgoing]) -> Any:
    topics, keys, values, headers, times = zip(*rows, strict=True)
    return table(
        pa.array(topics, pa.string()),
        pa.nulls(len(rows)),
        pa.array(times, pa.timestamp("ms", "UTC")),
        pa.array(keys, pa.binary()),
        pa.array(values, pa.binary()),
        pa.array(headers, layout.HEADERS),
    )
