"""Chooses the partition for a key."""

from tinylog_raft.records import _loops


def partition_for_key(key: bytes, partitions: int) -> int:
    """Make the same choice as Kafka's Java client. An empty key is hashed like any other."""
    return (_loops.murmur2(key) & 0x7FFFFFFF) % partitions
