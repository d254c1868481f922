"""Which partition a key belongs to."""

from tinylog_raft.records import _loops


def partition_for_key(key: bytes, partitions: int) -> int:
    """The same choice as Kafka's Java client makes. An empty key is hashed like any other."""
    return (_loops.murmur2(key) & 0x7FFFFFFF) % partitions
