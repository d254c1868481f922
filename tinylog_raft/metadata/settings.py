"""The settings of a topic and of the cluster, and the rules for a topic's name."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from tinylog_raft.errors import InvalidSettingError, InvalidTopicError
from tinylog_raft.metadata.kafka_settings import BROKER_SETTINGS, KAFKA_SETTINGS

BATCH_BYTES_MAX = 64 << 20
PARTITIONS_MAX = 10_000
_NAME_LENGTH_MAX = 249
_SPARK_TOPICS = "_spark."  # The Spark sink and the pipeline keep their state in such topics.

# Values by Kafka's names, as they were given. They are only reported, and never applied.
Texts = dict[str, str]


class Settings(msgspec.Struct, frozen=True):
    partitions: int = 1
    replicas: int | None = None  # None is `auto`.
    commit: Literal["isr", "majority"] = "isr"
    min_isr: int | None = None  # None leaves it to the commit rule.
    replica_lag: int = 2000  # Milliseconds.
    fsync: Literal["auto", "always", "never"] = "auto"
    unclean_election: bool = False
    segment_bytes: int = 128 << 20
    max_batch_bytes: int = 8 << 20
    cleanup: Literal["delete", "compact", "compact,delete", "none"] = "delete"
    retention: int | None = None  # Milliseconds, as are the other times.
    retention_bytes: int | None = None
    tombstone_retention: int = 86_400_000
    segment_age: int | None = None  # None is `auto`.
    # The remaining fields came with protocol 3. None means that there is no limit.
    min_compaction_lag: int = 0
    max_compaction_lag: int | None = None
    timestamp_type: Literal["CreateTime", "LogAppendTime"] = "CreateTime"
    timestamp_before_max: int | None = None
    timestamp_after_max: int | None = None
    max_decompressed_bytes: int | None = None
    flush_messages: int | None = None

    @property
    def compacts(self) -> bool:
        return "compact" in self.cleanup

    @property
    def expires(self) -> bool:
        return "delete" in self.cleanup and (self.retention, self.retention_bytes) != (None, None)

    @property
    def has_record_rules(self) -> bool:
        limits = self.timestamp_before_max, self.timestamp_after_max, self.max_decompressed_bytes
        return self.timestamp_type != "CreateTime" or limits != (None, None, None)

    def syncs(self, one_copy_commits: bool) -> bool:
        """Whether a write counts toward a commit only once it is on disk."""
        is_asked_for = self.fsync == "always" or self.flush_messages == 1
        return is_asked_for or (self.fsync == "auto" and one_copy_commits)

    def check(self) -> None:
        if self.max_compaction_lag and self.min_compaction_lag > self.max_compaction_lag:
            raise InvalidSettingError("min_compaction_lag cannot be above max_compaction_lag")


_FIELDS = Settings.__struct_fields__
FIELDS_OF_PROTOCOL_3 = _FIELDS[_FIELDS.index("min_compaction_lag") :]


class ClusterSettings(msgspec.Struct, frozen=True):
    topic: Settings = Settings()  # A new topic starts with these.
    initial_rebalance_delay: int = 0  # How many milliseconds a new group waits for more members.
    texts: Texts = {}

    @property
    def fields(self) -> dict[str, Any]:
        return asdict(self.topic) | {"initial_rebalance_delay": self.initial_rebalance_delay}

    def changed(self, fields: dict[str, Any], texts: Mapping[str, str | None]) -> "ClusterSettings":
        of_topic = self.fields | fields
        delay = of_topic.pop("initial_rebalance_delay")
        return ClusterSettings(Settings(**of_topic), delay, texts_after(self.texts, fields, texts))

    def applying_to(self, topic: str) -> "ClusterSettings":
        """tinylog's own topics take no defaults, since a retention would delete their state."""
        is_own = is_internal(topic) or topic.startswith(_SPARK_TOPICS)
        return ClusterSettings() if is_own else self

    def for_topic(self, fields: Mapping[str, Any], auto_replicas: int) -> Settings:
        """Return a topic's settings, with the defaults for those that are not among `fields`."""
        settings = replace(self.topic, **fields)
        if "min_isr" in fields or settings.min_isr is None:
            return settings
        # The default must not get a topic refused that has fewer replicas, or commits by majority.
        replicas = settings.replicas or auto_replicas
        min_isr = min(settings.min_isr, replicas)
        is_implied = settings.commit == "majority" or min_isr == min(2, replicas)
        return replace(settings, min_isr=None if is_implied else min_isr)


def texts_after(texts: Texts, fields: Mapping[str, Any], new: Mapping[str, str | None]) -> Texts:
    """Return the texts after a change. One whose field is changed without it no longer holds."""
    known = KAFKA_SETTINGS | BROKER_SETTINGS
    kept = {n: text for n, text in texts.items() if n not in known or known[n].field not in fields}
    return {name: text for name, text in {**kept, **new}.items() if text is not None}


def availability_warning(name: str, replicas: int, min_isr: int) -> str | None:
    if not 1 < replicas <= min_isr:
        return None
    advice = (
        "give it 3 replicas, or commit=isr with min_isr=1" if replicas == 2 else "lower min_isr"
    )
    return (
        f"{name!r} needs all {replicas} of its replicas, so it refuses writes while any of "
        f"their nodes is down; {advice}"
    )


def is_internal(topic: str) -> bool:
    return topic.startswith("__")


def check_topic_name(name: str) -> None:
    if len(name) > _NAME_LENGTH_MAX:
        raise InvalidTopicError(
            f"a topic name has at most {_NAME_LENGTH_MAX} characters, and this has {len(name)}"
        )
    if name in (".", "..") or not re.fullmatch(r"[A-Za-z0-9._-]+", name):
        raise InvalidTopicError(
            f"{name!r} is not a topic name: use letters, digits, '.', '_' and '-', "
            "but not '.' or '..' alone"
        )
    if is_internal(name):
        raise InvalidTopicError(f"{name!r} is reserved: names that start with __ are internal")
