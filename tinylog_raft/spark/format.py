"""Defines `format("tinylog")`. Spark makes an instance of it on the driver for each query."""

from typing import Any

from pyspark.sql.datasource import DataSource
from pyspark.sql.types import (
    ArrayType,
    BinaryType,
    IntegerType,
    LongType,
    StringType,
    StructType,
    TimestampType,
)

from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.spark.options import Options, Reading, reading


class TinylogFormat(DataSource):  # type: ignore[misc]
    """The Spark data source. It gives the schema, and makes the readers and writers."""

    @classmethod
    def name(cls) -> str:
        return "tinylog"

    def schema(self) -> Any:
        columns = (
            StructType()
            .add("key", BinaryType())
            .add("value", BinaryType())
            .add("topic", StringType())
            .add("partition", IntegerType())
            .add("offset", LongType())
            .add("timestamp", TimestampType())
            .add("timestampType", IntegerType())
        )
        if Options(self.options).choice("includeHeaders", "false", "true") == "true":
            header = StructType().add("key", StringType()).add("value", BinaryType())
            columns.add("headers", ArrayType(header))
        return columns

    def reader(self, schema: Any) -> Any:
        from tinylog_raft.spark.source import BatchReader

        return BatchReader(self._reading(schema, is_stream=False))

    def streamReader(self, schema: Any) -> Any:
        from tinylog_raft.spark.source import StreamReader

        return StreamReader(self._reading(schema, is_stream=True))

    def writer(self, schema: Any, overwrite: bool) -> Any:
        from tinylog_raft.spark.sink import BatchWriter

        if overwrite:
            raise InvalidRequestError('a topic cannot be overwritten; use mode("append")')
        return BatchWriter(Options(self.options), schema)

    def streamWriter(self, schema: Any, overwrite: bool) -> Any:
        """Make a stream writer.

        In complete mode, which Spark calls overwriting, each whole result is appended.
        """
        from tinylog_raft.spark.sink import StreamWriter

        return StreamWriter(Options(self.options), schema)

    def _reading(self, schema: Any, *, is_stream: bool) -> Reading:
        if schema != self.schema():
            raise InvalidRequestError("the columns of a topic are fixed; leave out schema()")
        return reading(Options(self.options), is_stream=is_stream)


def register_format(spark: Any) -> None:
    spark.dataSource.register(TinylogFormat)
