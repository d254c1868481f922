"""The Spark jobs that are measured, through either connector."""

import os
import uuid
from typing import Any, NamedTuple

from tinylog_bench.topics import BenchError

RECORD_BYTES = 100
# The Kafka connector's defaults, such as batches of 16 KiB, would make it unfairly slow.
_KAFKA_WRITING = {
    "kafka.acks": "all",
    "kafka.batch.size": 1 << 20,
    "kafka.max.request.size": 8 << 20,
    "kafka.linger.ms": 20,
    "kafka.send.buffer.bytes": -1,
}
_KAFKA_READING = {
    "kafka.max.partition.fetch.bytes": 8 << 20,
    "kafka.max.poll.records": 10_000,
    "kafka.receive.buffer.bytes": -1,
}


class Connector(NamedTuple):
    format: str
    is_staged: bool = False


OURS, STAGED, KAFKA = Connector("tinylog"), Connector("tinylog", True), Connector("kafka")


class Jobs:
    """Builds and runs Spark's reads and writes, and checks what each read returns."""

    def __init__(self, spark: Any, brokers: str) -> None:
        self._spark = spark
        self._brokers = {"kafka.bootstrap.servers": brokers}

    def generated(self, rows: int) -> Any:
        numbers = self._spark.range(rows, numPartitions=os.cpu_count())
        padding = "." * (RECORD_BYTES - 10)
        return numbers.selectExpr(f"concat(string(id + {10**9}), '{padding}') AS value")

    def stored(self, connector: Connector, topic: str) -> Any:
        tuning = _KAFKA_READING if connector == KAFKA else {}
        reader = self._spark.read.format(connector.format)
        return reader.options(subscribe=topic, **self._brokers, **tuning).load()

    def write(self, connector: Connector, topic: str, rows: Any) -> None:
        writer = rows.write.format(connector.format).options(topic=topic, **self._brokers)
        if connector.is_staged:
            writer = writer.option("writeId", uuid.uuid4().hex)
        writer.options(**(_KAFKA_WRITING if connector == KAFKA else {})).mode("append").save()

    def read(self, connector: Connector, topic: str, rows: int) -> None:
        found = self.stored(connector, topic).selectExpr("count(*)", "sum(length(value))").first()
        if tuple(found) != (rows, rows * RECORD_BYTES):
            raise BenchError(f"{connector.format} read {found[0]} rows of {topic}, not {rows}")

    def check_values(self, connector: Connector, topic: str, rows: int) -> None:
        digest = "sum(crc32(value))"
        found = self.stored(connector, topic).selectExpr(digest).first()
        if found != self.generated(rows).selectExpr(digest).first():
            raise BenchError(f"{connector.format} read other values than were written to {topic}")
