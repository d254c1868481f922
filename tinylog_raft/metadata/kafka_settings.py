"""Every topic setting of Kafka 4.4: its type, its range, and what it is in tinylog."""

import re
from typing import Literal, NamedTuple

INT_MAX, LONG_MAX = 2**31 - 1, 2**63 - 1
_LIST_LENGTH_MAX = 10_000  # A topic's settings must fit in one entry of the metadata log.

Kind = Literal["boolean", "string", "int", "long", "double", "list"]


class KafkaSetting(NamedTuple):
    kind: Kind
    broker_name: str = ""  # The broker setting that is its default.
    field: str = ""  # Its field of `Settings`. One that has none is a hint, which is only stored.
    default: str = ""  # Kafka's value, for a hint and for a limit that is not set.
    low: int = 0
    high: int = LONG_MAX
    pattern: str = ".*"

    def normalize(self, text: str) -> str:
        """Return the value as Kafka reports it. Raise ValueError if Kafka would refuse it."""
        if self.kind == "boolean":
            if text.lower() not in ("true", "false"):
                raise ValueError("it must be true or false")
            return text.lower()
        if self.kind in ("int", "long"):
            if not re.fullmatch(r"[-+]?[0-9]{1,30}", text):
                raise ValueError("it must be a whole number")
            high = min(self.high, INT_MAX if self.kind == "int" else LONG_MAX)
            if not self.low <= int(text) <= high:
                raise ValueError(f"it must be from {self.low} to {high}")
            return str(int(text))
        if self.kind == "double":
            if not (re.fullmatch(r"[-+.0-9eE]{1,30}", text) and 0 <= float(text) <= 1):
                raise ValueError("it must be a number from 0 to 1")
            return str(float(text))
        if len(text) > _LIST_LENGTH_MAX:
            raise ValueError(f"it must have at most {_LIST_LENGTH_MAX} characters")
        if self.kind == "list":
            text = ",".join(dict.fromkeys(item.strip() for item in text.split(",")))
        if not re.fullmatch(self.pattern, text):
            raise ValueError(f"it must be {_PATTERNS_IN_WORDS[self.pattern]}")
        return text


_CODECS = "producer|uncompressed|gzip|snappy|lz4|zstd"
_REPLICAS = r"|\*|[0-9]+:[0-9]+(,[0-9]+:[0-9]+)*"
_PATTERNS_IN_WORDS = {
    ".*": "one line",
    _CODECS: _CODECS.replace("|", " or "),
    _REPLICAS: "*, or a list of partition:node",
}
_NEVER = str(LONG_MAX)
_S = KafkaSetting

KAFKA_SETTINGS = {
    "cleanup.policy": _S("list", "log.cleanup.policy", "cleanup"),
    "delete.retention.ms": _S("long", "log.cleaner.delete.retention.ms", "tombstone_retention"),
    "flush.messages": _S("long", "log.flush.interval.messages", "flush_messages", _NEVER, low=1),
    "max.compaction.lag.ms": _S(
        "long", "log.cleaner.max.compaction.lag.ms", "max_compaction_lag", _NEVER, low=1
    ),
    "max.decompressed.message.bytes": _S(
        "int",
        "max.decompressed.message.bytes",
        "max_decompressed_bytes",
        str(INT_MAX - 8),
        low=1,
        high=INT_MAX - 8,
    ),
    "max.message.bytes": _S("int", "message.max.bytes", "max_batch_bytes"),
    "message.timestamp.after.max.ms": _S(
        "long", "log.message.timestamp.after.max.ms", "timestamp_after_max", _NEVER
    ),
    "message.timestamp.before.max.ms": _S(
        "long", "log.message.timestamp.before.max.ms", "timestamp_before_max", _NEVER
    ),
    "message.timestamp.type": _S("string", "log.message.timestamp.type", "timestamp_type"),
    "min.compaction.lag.ms": _S("long", "log.cleaner.min.compaction.lag.ms", "min_compaction_lag"),
    "min.insync.replicas": _S("int", "min.insync.replicas", "min_isr", low=1),
    "retention.bytes": _S("long", "log.retention.bytes", "retention_bytes", "-1", low=~LONG_MAX),
    "retention.ms": _S("long", "log.retention.ms", "retention", "-1", low=-1),
    "segment.bytes": _S("int", "log.segment.bytes", "segment_bytes"),
    "segment.ms": _S("long", "log.roll.ms", "segment_age", "-1", low=-1),
    "unclean.leader.election.enable": _S(
        "boolean", "unclean.leader.election.enable", "unclean_election"
    ),
    # The hints.
    "compression.gzip.level": _S("int", "compression.gzip.level", default="-1", low=-1, high=9),
    "compression.lz4.level": _S("int", "compression.lz4.level", default="9", low=1, high=17),
    "compression.type": _S("string", "compression.type", default="producer", pattern=_CODECS),
    "compression.zstd.level": _S(
        "int", "compression.zstd.level", default="3", low=-131072, high=22
    ),
    "errors.deadletterqueue.group.enable": _S("boolean", default="false"),
    "file.delete.delay.ms": _S("long", "log.segment.delete.delay.ms", default="60000"),
    "flush.ms": _S("long", "log.flush.interval.ms", default=_NEVER),
    "follower.replication.throttled.replicas": _S("list", pattern=_REPLICAS),
    "index.interval.bytes": _S("int", "log.index.interval.bytes", default="4096"),
    "leader.replication.throttled.replicas": _S("list", pattern=_REPLICAS),
    "local.retention.bytes": _S("long", "log.local.retention.bytes", default="-2", low=-2),
    "local.retention.ms": _S("long", "log.local.retention.ms", default="-2", low=-2),
    "min.cleanable.dirty.ratio": _S("double", "log.cleaner.min.cleanable.ratio", default="0.5"),
    "preallocate": _S("boolean", "log.preallocate", default="false"),
    "remote.copy.lag.bytes": _S("long", "log.remote.copy.lag.bytes", default="-1", low=-1),
    "remote.copy.lag.ms": _S("long", "log.remote.copy.lag.ms", default="0", low=-1),
    "remote.log.copy.disable": _S("boolean", default="false"),
    "remote.log.delete.on.disable": _S("boolean", default="false"),
    "remote.storage.enable": _S("boolean", default="false"),
    "segment.index.bytes": _S("int", "log.index.size.max.bytes", default="10485760", low=4),
    "segment.jitter.ms": _S("long", "log.roll.jitter.ms", default="0"),
}

# These are broker settings in Kafka, and no topic has them.
BROKER_SETTINGS = {
    "num.partitions": _S("int", "num.partitions", "partitions"),
    "default.replication.factor": _S("int", "default.replication.factor", "replicas", low=-1),
    "group.initial.rebalance.delay.ms": _S(
        "int", "group.initial.rebalance.delay.ms", "initial_rebalance_delay"
    ),
}
