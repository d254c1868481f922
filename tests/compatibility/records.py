"""What every client is asked to write, and how the result is checked without that client."""

from tests.kafka.wire import Connection, batches_in

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
PARTITIONS = 3
FIRST_TIME = 1_700_000_000_000
COUNT = 30  # With each codec.
TOTAL = COUNT * len(CODECS)
WAIT_S = 120

# Each codec's records are later than those of the one before, so a time names one offset.
SOUGHT_TIME = FIRST_TIME + 2 * COUNT
SOUGHT_OFFSET = 2 * COUNT // PARTITIONS


def records(codec):
    """(partition, timestamp, value)"""
    first = CODECS.index(codec) * COUNT
    return [
        (n % PARTITIONS, FIRST_TIME + n, b"%d " % n + b"squeeze me " * 100)
        for n in range(first, first + COUNT)
    ]


VALUES = sorted(value for codec in CODECS for _, _, value in records(codec))


def stored_codecs(cluster, topic, partition=0):
    """In the order in which they were first used."""
    with Connection(cluster.leader(topic, partition).address) as connection:
        found = connection.read(topic, partitions=[partition])
    return list(dict.fromkeys(CODECS[batch.compression_type] for batch in batches_in(found)))
