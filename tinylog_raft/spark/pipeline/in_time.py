"""A stream source that fills each limited micro-batch with the earliest records of all partitions.

A share for each partition would let one run ahead in time, and close the others' windows.
"""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from tinylog_raft.errors import OffsetOutOfRangeError
from tinylog_raft.records.record import Record
from tinylog_raft.spark.format import TinylogFormat
from tinylog_raft.spark.options import Place, Reading
from tinylog_raft.spark.pipeline.columns import converter, decode_object
from tinylog_raft.spark.pipeline.times import milliseconds
from tinylog_raft.spark.scanning import records_between
from tinylog_raft.spark.source import StreamReader

_NO_TIME = -(2**63)  # A bad record has no time, so it is taken at once.


class InTimeFormat(TinylogFormat):
    @classmethod
    def name(cls) -> str:
        return "tinylog_in_time"

    def streamReader(self, schema: Any) -> Any:
        return _InTimeReader(self._reading(schema, is_stream=True), self.options["eventTime"])


class _InTimeReader(StreamReader):
    def __init__(self, reading: Reading, column: str) -> None:
        super().__init__(reading)
        self._column = column

    def divide(
        self, limit: int, starts: dict[Place, int], backlog: dict[Place, int]
    ) -> dict[Place, int]:
        from pyspark.sql.types import StructType, TimestampType

        waiting = [at for at in backlog if backlog[at]]
        if len(waiting) < 2:
            return super().divide(limit, starts, backlog)
        convert = converter(StructType().add(self._column, TimestampType()), True, False)
        quotas = dict.fromkeys(backlog, 0)

        def time_of(record: Record) -> int:
            if self._column == "_timestamp":
                return record.timestamp
            with suppress(ValueError):
                moment: datetime | None = convert(decode_object(record.value)).get(self._column)
                if moment:
                    return milliseconds(moment)
            return _NO_TIME

        def times(at: Place) -> Iterator[tuple[int, Place, int]]:
            with suppress(OffsetOutOfRangeError):  # The next micro-batch reports the loss.
                end = starts[at] + backlog[at]
                for record in records_between(
                    self._link, at, starts[at], end, limit, self._reading.uncommitted
                ):
                    yield time_of(record), at, record.offset
                quotas[at] = backlog[at]  # The last offsets may have no records.

        for _, at, offset in islice(heapq.merge(*map(times, waiting)), limit):
            quotas[at] = offset + 1 - starts[at]
        return quotas if any(quotas.values()) else super().divide(limit, starts, backlog)
