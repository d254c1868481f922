"""A stream that gives other rows each time it is run: its keys are random.

As a program: python shuffling_query.py MASTER BROKERS SOURCE TARGET DIRECTORY
"""

import os
import sys
import time
from pathlib import Path

from pyspark.sql.functions import udf

from tinylog_raft.spark.session import start_session

QUICK_START = {
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "500",
    "spark.sql.shuffle.partitions": "2",
}


def start(spark, brokers, source, target, directory):
    """Files in `directory` steer the task that meets the value "last".

    While `hold` exists, it makes `held` and waits. Then it fails if `fail` exists, once.
    """

    @udf("binary", useArrow=False)
    def steered(value):
        while value == b"last" and (directory / "hold").exists():
            (directory / "held").touch()
            time.sleep(0.05)
        if value == b"last" and (directory / "fail").exists():
            (directory / "fail").unlink()
            raise RuntimeError("this attempt fails")
        return value

    random_key = udf(lambda: os.urandom(8), "binary", useArrow=False).asNondeterministic()
    reader = spark.readStream.format("tinylog").option("brokers", brokers)
    rows = reader.options(subscribe=source, startingOffsets="earliest").load()
    rows = rows.select(random_key().alias("key"), steered("value").alias("value"))
    writer = rows.writeStream.format("tinylog").options(brokers=brokers, topic=target)
    writer = writer.option("checkpointLocation", str(directory / "checkpoint"))
    return writer.trigger(availableNow=True).start()


if __name__ == "__main__":
    master, *names, directory = sys.argv[1:]
    start(start_session(master, conf=QUICK_START), *names, Path(directory)).awaitTermination()
