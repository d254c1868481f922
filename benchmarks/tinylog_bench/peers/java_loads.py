"""The loads that run through Kafka's Java client, on its default settings."""

from typing import Literal, NamedTuple


class JavaLoad(NamedTuple):
    label: str
    # Loads.java has the code for each style.
    style: Literal["UNKEYED", "KEYED", "FLUSH_EACH", "FLUSH_ROUND"]
    record_bytes: int
    partitions: int
    producers: int = 1
    readers: int = 0

    @property
    def rate_figure(self) -> str:
        return f"rate, {self.label}"

    @property
    def cpu_figure(self) -> str:
        return f"CPU a record, {self.label}"


# The keys are the names of the measures.
JAVA_LOADS = {
    "java-default": JavaLoad("default producer", "UNKEYED", 1000, 12),
    "java-one-writer": JavaLoad("one waiting writer", "FLUSH_EACH", 100, 1),
    "java-32-writers": JavaLoad("32 waiting writers", "FLUSH_EACH", 100, 12, producers=32),
    "java-tailing": JavaLoad("ten tailing readers", "FLUSH_EACH", 100, 1, readers=10),
    "java-keyed": JavaLoad("keyed records", "KEYED", 200, 200),
    "java-flushing": JavaLoad("four flushing writers", "FLUSH_ROUND", 100, 200, producers=4),
}
