"""Reads whole topics as the tables that a query names."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from pyspark.sql import Window
from pyspark.sql import functions as sql

from tinylog_raft.errors import TinylogError, UnknownTopicError
from tinylog_raft.spark.pipeline import query as frames
from tinylog_raft.spark.pipeline.inference import infer_columns
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.outgoing import Findings, OnBad, judge
from tinylog_raft.spark.pipeline.query import Parsing
from tinylog_raft.spark.pipeline.sampling import Objects, declared_schema, take_sample


class Tables(ExitStack):
    """The topics that a query names, each as it is when the job starts.

    Spark caches their rows until the block ends, so that they are parsed only once.
    """

    def __init__(self, job: Job, text: str, schemas: Mapping[str, str]) -> None:
        super().__init__()
        self._job = job
        self._text = text
        self._schemas = schemas
        self._rows: dict[str, Any] = {}
        self.frames: dict[str, Any] = {}
        self.samples: dict[str, Objects] = {}  # These are of the tables whose types are inferred.
        self.have_keys = False

    def open(self, taken: Iterable[str] = ()) -> None:
        """Find the topics. The tables in `taken` are not topics, or are read in another way."""
        job = self._job
        topics = job.link.run(job.link.api.topic_names())
        others = set(map(str.casefold, taken))
        for name in frames.table_names(job.spark, self._text):
            alike = [topic for topic in topics if topic.casefold() == name.casefold()]
            topic = name if name in alike or len(alike) != 1 else alike[0]
            if name.casefold() in others or topic not in topics or topic in self.frames:
                continue
            if any(topic.casefold() == other.casefold() for other in self.frames):
                raise TinylogError(f"SQL ignores case, so it cannot tell {alike} apart")
            self._open(topic)
        for topic in sorted(self._schemas.keys() - self.frames.keys()):
            raise UnknownTopicError(
                f"--topic-schema names {topic!r}, which is no table of the query"
            )

    def check(self, on_bad: OnBad) -> tuple[int, int]:
        """Read the topics, and return how many records they have and how many of them are bad."""
        findings = []
        for topic, rows in self._rows.items():
            self.callback(rows.persist().unpersist)
            read, bad, first = rows.agg(*frames.input_counts()).first()
            findings.append(Findings(read - bad, bad, frames.describe(topic, first) if bad else ""))
        judge(self._job, findings, on_bad)
        bad = sum(found.bad for found in findings)
        return sum(found.good for found in findings) + bad, bad

    def _open(self, topic: str) -> None:
        job, sample = self._job, take_sample(self._job, topic)
        self.have_keys |= sample.has_keys
        reader = job.spark.read.format("tinylog").options(**job.options)
        records = reader.load(subscribe=topic, includeHeaders="true")
        if job.topic(topic).is_compacted:
            records = _newest(records)
        # A record's own fields are columns only if the query names them, so `*` leaves them out.
        envelope = [name for name in frames.ENVELOPE if f"_{name}" in frames.words_in(self._text)]
        if topic in self._schemas:
            schema = declared_schema(job, self._schemas[topic], sample)
            rows = frames.parsed(records, Parsing(topic, schema, is_declared=True))
        elif sample.objects:
            schema, self.samples[topic] = (
                infer_columns(sample.objects, with_times=True),
                sample.objects,
            )
            is_closed = frames.has_star(self._text)
            rows = frames.parsed(records, Parsing(topic, schema, False, is_closed=is_closed))
        else:
            rows = frames.as_text(records)
        self._rows[topic], self.frames[topic] = rows, frames.table(rows, envelope)


def _newest(records: Any) -> Any:
    """Keep what compaction would, so that a result does not depend on how far that has come."""
    of_key = Window.partitionBy("partition", "key")
    is_newest = (sql.col("offset") == sql.max("offset").over(of_key)) | sql.col("key").isNull()
    return records.withColumn("is_newest", is_newest).where("is_newest AND value IS NOT NULL")
