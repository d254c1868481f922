"""The parts that all pipeline jobs share: the cluster, the Spark session and the counts."""

import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NamedTuple, Self, TypeVar

from tinylog_raft.client.admin import RETRY_PAUSE_S, AdminClient, Settings
from tinylog_raft.errors import AccessDeniedError, TinylogError, TopicExistsError, UnknownTopicError
from tinylog_raft.spark import register
from tinylog_raft.spark.link import Link
from tinylog_raft.spark.lookups import Lookups
from tinylog_raft.spark.options import Options, reading
from tinylog_raft.spark.planning import Planner, Span
from tinylog_raft.spark.session import start_session
from tinylog_raft.spark.staging import needs_admin
from tinylog_raft.util.units import parse_size

T = TypeVar("T")
U = TypeVar("U")

DEFAULT_BATCH_BYTES = 8 << 20
STAGED_BATCH_BYTES = 16 << 20
_TASKS_PER_CORE = 4
_VARIABLES = {
    "tlsCa": "TINYLOG_TLS_CA",
    "user": "TINYLOG_USER",
    "password": "TINYLOG_PASSWORD",
    "stagingPrefix": "TINYLOG_STAGING_PREFIX",
    "atomic": "TINYLOG_ATOMIC",
}


@dataclass
class Counts:
    read: int = 0
    written: int = 0
    rejected: int = 0


class Topic(NamedTuple):
    name: str
    id: str  # A recreated topic has another id.
    partitions: int
    max_batch_bytes: int  # This is the largest batch that a job can write.
    is_compacted: bool


class Job:
    """Gives a pipeline job its topics and its Spark session, which starts when first needed.

    As a context manager, it turns a failure inside Spark into an error of one line.
    """

    def __init__(
        self,
        brokers: Sequence[str],
        remark: Callable[[str], None],
        master: str | None = None,
        timeout_s: float = 30,
        isolation: str = "read_committed",
    ) -> None:
        self.counts = Counts()
        self.remark = remark
        self.stopping = threading.Event()  # Setting this ends a job that follows its topic.
        self.on_spark_start: Callable[[], None] = lambda: None
        # Pass the variables as options, because Spark plans in processes that may not have our
        # environment.
        self.options = {"brokers": ",".join(brokers), "isolation": isolation} | {
            option: os.environ[name] for option, name in _VARIABLES.items() if os.environ.get(name)
        }
        self.access = Options(self.options).access()
        self.uncommitted = Options(self.options).is_uncommitted()
        self._master = master
        self._admin = AdminClient(brokers, timeout_s)

    def __enter__(self) -> Self:
        self.link = Link(self.access)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        self.link.close()
        if isinstance(error, ConnectionRefusedError) and "spark" in vars(self):
            raise TinylogError(f"Spark's JVM has died; run the job again; {_about_the_log()}")
        if error and type(error).__module__.startswith(("pyspark.", "py4j.")):
            raise TinylogError(explain(error)) from error

    @functools.cached_property
    def spark(self) -> Any:
        if self._master is None and "PYSPARK_GATEWAY_PORT" in os.environ:
            from pyspark.sql import SparkSession  # spark-submit has chosen the master and the rest.

            spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
            register(spark)
        else:
            spark = start_session(self._master or "local[*]", "tinylog pipeline")
        self.on_spark_start()
        return spark

    @functools.cached_property
    def _lookups(self) -> Lookups:
        return Lookups(self.access)

    def topic(self, name: str) -> Topic:
        described = self._admin.describe_topic(name)
        topic_id = self._lookups.topic_ids([name]).get(name)
        if topic_id is None:
            raise UnknownTopicError(f"the topic {name!r} is being created or deleted; try again")
        limit = min(parse_size(str(described["config"]["max_batch_bytes"])), STAGED_BATCH_BYTES)
        is_compacted = "compact" in described["config"]["cleanup"]
        return Topic(name, topic_id, len(described["partitions"]), limit, is_compacted)

    def find_topic(self, name: str) -> Topic | None:
        try:
            return self.topic(name)
        except UnknownTopicError:
            return None

    def target(self, name: str, partitions: int = 1, config: Settings | None = None) -> Topic:
        """Return the topic, and create it if it is missing."""
        if topic := self.find_topic(name):
            return topic
        if partitions > 1 or config:
            self._create(name, partitions, config or {})
        self.link.run(self.link.api.new_producer(name))
        deadline = time.monotonic() + self._admin.timeout_s
        while not (topic := self.find_topic(name)) and time.monotonic() < deadline:
            time.sleep(RETRY_PAUSE_S)  # The node that we ask may learn of the topic a moment later.
        return topic or self.topic(name)

    def _create(self, name: str, partitions: int, config: Settings) -> None:
        try:
            with contextlib.suppress(TopicExistsError):
                self._admin.create_topic(name, partitions, config=config)
        except AccessDeniedError:
            raise needs_admin(self.access, name, partitions, config) from None

    def cluster_id(self) -> str:
        return str(self._admin.status()["cluster_id"])

    def spans(self, topic: str, **options: str) -> list[Span]:
        """Return the offsets that each partition holds now."""
        wanted = reading(Options(self.options | {"subscribe": topic} | options), is_stream=False)
        return [span for _, span in sorted(Planner(self.link, wanted).spans().items())]

    def task_count(self, items: int) -> int:
        return int(min(items, _TASKS_PER_CORE * self.spark.sparkContext.defaultParallelism))

    def on_executors(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        if not items:
            return []
        tasks = self.spark.sparkContext.parallelize(items, self.task_count(len(items)))
        return list(tasks.map(work).collect())


def explain(error: BaseException) -> str:
    """Pick the cause of a failure out of the tracebacks of Python and Java."""
    said = str(error)
    if ours := re.search(r"^\s*tinylog_raft\.[\w.]+Error: (.+)", said, re.MULTILINE):
        return ours[1].replace("set failOnDataLoss=false", "pass --accept-loss")
    if "No module named 'tinylog_raft'" in said:
        return "an executor lacks tinylog; run `pip install 'tinylog-raft[spark]'` on each"
    causes = re.findall(r"^(?:Caused by: |: )?[\w.$]+(?:Error|Exception): (.+)", said, re.MULTILINE)
    cause = causes[-1] if causes else said.strip().partition("\n")[0]
    cause = re.sub(r"\s*SQLSTATE: \w+|^.*terminated with exception: ", "", cause)[:500].rstrip(";.")
    return f"Spark failed: {cause}; {_about_the_log()}"


def _about_the_log() -> str:
    log = os.environ.get("TINYLOG_SPARK_LOG")
    return f"see {log}" if log else "TINYLOG_SPARK_LOG=FILE keeps its log"
