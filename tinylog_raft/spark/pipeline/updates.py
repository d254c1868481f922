"""The exactly-once sink for Spark's update mode, which no Python data source may serve directly."""

from collections.abc import Iterator, Mapping
from typing import Any

from pyspark.sql.datasource import DataSource, DataSourceArrowWriter

from tinylog_raft.spark.options import Options
from tinylog_raft.spark.sink import StreamWriter


def write_updates(records: Any, options: Mapping[str, str]) -> Any:
    """Return a DataStreamWriter that hands each micro-batch to the sink as a batch write."""
    records.sparkSession.dataSource.register(_MicroBatchFormat)

    def write(batch: Any, batch_id: int) -> None:
        writer = batch.write.format(_MicroBatchFormat.name()).mode("append")
        writer.options(**options, batchId=batch_id).save()

    return records.writeStream.outputMode("update").foreachBatch(write)


class _MicroBatchFormat(DataSource):  # type: ignore[misc]
    @classmethod
    def name(cls) -> str:
        return "tinylog_micro_batch"

    def writer(self, schema: Any, overwrite: bool) -> Any:
        return _MicroBatchWriter(
            StreamWriter(Options(self.options), schema), self.options["batchId"]
        )


class _MicroBatchWriter(DataSourceArrowWriter):  # type: ignore[misc]
    def __init__(self, sink: StreamWriter, batch_id: str) -> None:
        self._sink = sink
        self._batch_id = int(batch_id)

    def write(self, tables: Iterator[Any]) -> Any:
        return self._sink.write(tables)

    def commit(self, reports: list[Any]) -> None:
        self._sink.commit(reports, self._batch_id)
