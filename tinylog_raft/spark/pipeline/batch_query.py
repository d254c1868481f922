"""Runs SQL once over whole topics."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pyspark.sql import functions as sql

from tinylog_raft.spark.pipeline import query as frames
from tinylog_raft.spark.pipeline.checkpoint import tokens_of
from tinylog_raft.spark.pipeline.history import AGAIN, History, Portion
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.outgoing import OnBad
from tinylog_raft.spark.pipeline.tables import Tables
from tinylog_raft.spark.pipeline.text_order import check_text_order


class Question(NamedTuple):
    sql: str
    schemas: Mapping[str, str]
    on_bad: OnBad


@contextmanager
def answered(job: Job, question: Question) -> Iterator[tuple[Any, Tables]]:
    """Give the query's result as a DataFrame, once the topics' records are checked and counted."""
    with Tables(job, question.sql, question.schemas) as tables:
        tables.open()
        result = frames.answer(job.spark, tables.frames, question.sql)
        check_text_order(question.sql, tables.frames, tables.samples, job.remark)
        job.counts.read, job.counts.rejected = tables.check(question.on_bad)
        yield result, tables


def query_to_topic(job: Job, question: Question, topic: str, key: str | None, label: str) -> None:
    """Write the result to a topic, unless the same query has done so before."""
    identity = repr((tokens_of(question.sql), key, sorted(question.schemas.items())))
    name = f"query/{hashlib.sha256(identity.encode()).hexdigest()}"
    target = job.find_topic(topic)
    history = History(job, target.id if target else None, label)
    if history.published(lambda portion: portion.name == name):
        if not history.resumed:
            job.remark(f"this query has written its result to {topic!r} already; {AGAIN}")
        history.count_resumed(topic)
        return
    with answered(job, question) as (result, tables):
        records = frames.as_records(result, key).withColumn("topic", sql.lit(topic))
        if tables.have_keys and "key" not in records.columns:
            job.remark(frames.KEYS_DROPPED)
        tables.callback(records.persist().unpersist)
        if count := records.count():
            history.write_frame(job.target(topic).id, [Portion(name, 0, count)], records)
        else:
            job.target(topic)
        job.counts.written = count
