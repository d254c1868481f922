"""tinylog as a Spark data source. Only `register` is public."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["register"]


def register(spark: "SparkSession") -> None:
    """Make `format("tinylog")` known to this session. Its executors need tinylog installed."""
    from tinylog_raft.spark.format import register_format

    register_format(spark)
