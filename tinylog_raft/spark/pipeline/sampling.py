"""Chooses a topic's columns, from `--schema` or from a sample of its records."""

import contextlib
import difflib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import types

from tinylog_raft.errors import OffsetOutOfRangeError, TinylogError
from tinylog_raft.records.record import Record
from tinylog_raft.spark.pipeline.columns import decode_object
from tinylog_raft.spark.pipeline.files.rows import excerpt, listing
from tinylog_raft.spark.pipeline.job import Job
from tinylog_raft.spark.pipeline.query import complaint
from tinylog_raft.spark.scanning import records_between

_SAMPLE_RECORDS = 20_000
_SAMPLE_BYTES = 32 << 20

Objects = list[dict[str, Any]]


class Sample(NamedTuple):
    topic: str
    objects: Objects  # These are the values that are JSON objects.
    has_keys: bool


def take_sample(job: Job, topic: str) -> Sample:
    objects, has_keys = [], False
    for record in _from_both_ends(job, topic):
        has_keys |= record.key is not None
        with contextlib.suppress(ValueError):
            objects.append(decode_object(record.value))
    return Sample(topic, objects, has_keys)


def declared_schema(job: Job, text: str, sample: Sample, is_new: bool = True) -> Any:
    """Parse `--schema`, and report each column that no sampled record has a field for.

    Such a column may be a rare field. So it stops only a new job, and only if it looks misspelt.
    """
    _ = job.spark  # Start Spark, whose parser reads the columns.
    try:
        schema = types.DataType.fromDDL(text)
    except AnalysisException as error:
        raise TinylogError(f"--schema: {complaint(error)}") from None
    if not isinstance(schema, types.StructType):
        raise TinylogError("--schema: give names and types, as in 'user STRING, amount DOUBLE'")
    for path, fields, is_misspelt in _unmatched(schema, sample.objects):
        what = f"no sampled record of {sample.topic!r} has a field {excerpt(path)}"
        if is_misspelt and is_new:
            raise TinylogError(f"--schema: {what}; the fields are {listing(fields)}")
        job.remark(f"{what}, so that column may be null in every row")
    return schema


def _unmatched(
    kind: Any, values: list[Any], path: str = ""
) -> Iterator[tuple[str, list[str], bool]]:
    if isinstance(kind, types.ArrayType):
        items = [item for value in values if isinstance(value, list) for item in value]
        yield from _unmatched(kind.elementType, items, path)
    if not isinstance(kind, types.StructType):
        return
    found: dict[str, list[Any]] = {}
    for fields in values:
        for name, value in fields.items() if isinstance(fields, dict) else ():
            found.setdefault(name.casefold(), []).append(value)
    spare = found.keys() - set(map(str.casefold, kind.names))
    for column in kind.fields if found else ():
        name = column.name.casefold()
        if name in found:
            yield from _unmatched(column.dataType, found[name], f"{path}{column.name}.")
        else:
            alike = difflib.get_close_matches(_letters(name), map(_letters, spare), cutoff=0.85)
            yield path + column.name, list(found), bool(alike) or len(spare) == len(found)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _from_both_ends(job: Job, topic: str) -> Iterator[Record]:
    spans = [(index, span) for index, span in enumerate(job.spans(topic)) if span.start < span.end]
    for index, span in spans:
        count = max(_SAMPLE_RECORDS // (2 * len(spans)), 1)
        middle = max(span.end - count, min(span.start + count, span.end))
        # The first part is counted in records, since its first offsets may have none.
        for start, end in [(span.start, middle), (middle, span.end)]:
            bytes_left = _SAMPLE_BYTES // (2 * len(spans))
            records = records_between(job.link, (topic, index), start, end, count, job.uncommitted)
            with contextlib.suppress(OffsetOutOfRangeError):
                for _, record in zip(range(count), records, strict=False):
                    yield record
                    bytes_left -= len(record.value or b"")
                    if bytes_left <= 0:
                        break
