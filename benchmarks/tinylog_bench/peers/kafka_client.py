"""A Kafka client that does no work for each record, so that the servers are what is measured.

It is an idempotent acks=all producer. A flood encodes one batch, and sends it again and again with
the next sequence number and a new checksum. Reading walks the batch headers only.
"""

import random
import struct
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from time import perf_counter

from crc32c import crc32c

from tinylog_bench.peers.kafka_wire import Connection
from tinylog_bench.peers.system import TIMEOUT_S
from tinylog_bench.topics import BenchError, Topic, leaders
from tinylog_raft.records.batch import CHECKED_FROM, CHECKSUM_AT, HEADER_BYTES
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.runs import whole_batches
from tinylog_raft.testing.waiting import wait_for

BATCH_BYTES = 256 << 10
_IN_FLIGHT = 5  # An idempotent producer may have no more requests in flight.
# This limit for each partition is the default of the Java client and of librdkafka.
_FETCH_BYTES = 1 << 20
_SEQUENCE_AT = HEADER_BYTES - 8


class KafkaClient:
    """Implements `Client` over the Kafka protocol, with one connection to each leader."""

    def __init__(self, topic: Topic, batch_bytes: int = BATCH_BYTES) -> None:
        self._topic = topic
        self._batch_bytes = batch_bytes
        self._leaders = wait_for(lambda: leaders(topic), "leaders", TIMEOUT_S)
        self._connections = {
            address: Connection(address, topic.name) for address in set(self._leaders)
        }
        self._first = self._connections[self._leaders[0]]
        self._producer = wait_for(self._first.new_producer, "a producer id", TIMEOUT_S)
        # A log end is also the next sequence, because nobody else writes to the topic.
        self._ends = [0] * topic.partitions
        for partition in range(topic.partitions):
            wait_for(partial(self._write_to, partition, [b""]), "a first write", TIMEOUT_S)

    @property
    def written(self) -> int:
        return sum(self._ends)

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()

    def write(self, values: list[bytes]) -> None:
        self._write_to(0, values)

    def flood(self, record_bytes: int, duration_s: float, bytes_max: int) -> int:
        count = max(1, self._batch_bytes // record_bytes)
        template = self._encode([random.randbytes(record_bytes)] * count, 0)
        rounds = max(1, bytes_max // (count * record_bytes * self._topic.partitions))
        deadline = perf_counter() + duration_s

        def flood_leader(connection: Connection, partitions: list[int]) -> int:
            batches = {partition: bytearray(template) for partition in partitions}
            sent = 0
            while sent < rounds and perf_counter() < deadline:
                if sent >= _IN_FLIGHT:
                    connection.await_acknowledgement()
                for partition, batch in batches.items():
                    _renumber(batch, self._ends[partition])
                    self._ends[partition] += count
                connection.send_batches(batches)
                sent += 1
            for _ in range(min(sent, _IN_FLIGHT)):
                connection.await_acknowledgement()
            return sent * count * len(partitions)

        return self._on_each_leader(flood_leader)

    def stored(self) -> int:
        """Count the records by fetching all of them."""

        def read_leader(connection: Connection, partitions: list[int]) -> int:
            offsets = dict.fromkeys(partitions, 0)
            records = 0
            deadline = perf_counter() + TIMEOUT_S
            while offsets:
                if perf_counter() > deadline:
                    raise BenchError(f"the records could not be read back in {TIMEOUT_S:g}s")
                for partition, end, data in connection.fetch(dict(offsets), _FETCH_BYTES):
                    for header, _ in whole_batches(data):
                        records += header.record_count
                        offsets[partition] = header.end_offset
                    if offsets[partition] >= end:
                        del offsets[partition]
            return records

        return self._on_each_leader(read_leader)

    def follow(self) -> Iterator[bytes]:
        return self._values_from(self._ends[0])

    def _values_from(self, offset: int) -> Iterator[bytes]:
        with closing(Connection(self._leaders[0], self._topic.name)) as connection:
            deadline = perf_counter() + TIMEOUT_S
            while perf_counter() < deadline:
                for _, _, data in connection.fetch({0: offset}, _FETCH_BYTES):
                    for header, batch in whole_batches(data):
                        offset, deadline = header.end_offset, perf_counter() + TIMEOUT_S
                        yield from (record.value or b"" for record in decode_batch(batch))
        raise BenchError(f"no record arrived for {TIMEOUT_S:g}s")

    def _write_to(self, partition: int, values: list[bytes]) -> bool:
        connection = self._connections[self._leaders[partition]]
        connection.send_batches({partition: self._encode(values, self._ends[partition])})
        connection.await_acknowledgement()
        self._ends[partition] += len(values)
        return True

    def _encode(self, values: list[bytes], sequence: int) -> bytearray:
        now_ms = time.time_ns() // 10**6
        producer_id, epoch = self._producer
        return encode_batch(
            [Record(0, now_ms, None, value, []) for value in values],
            producer_id=producer_id,
            producer_epoch=epoch,
            base_sequence=sequence,
        )

    def _on_each_leader(self, work: Callable[[Connection, list[int]], int]) -> int:
        led = [
            [partition for partition, leader in enumerate(self._leaders) if leader == address]
            for address in self._connections
        ]
        with ThreadPoolExecutor(len(led)) as pool:
            return sum(pool.map(work, self._connections.values(), led))


def _renumber(batch: bytearray, sequence: int) -> None:
    struct.pack_into(">i", batch, _SEQUENCE_AT, sequence)
    struct.pack_into(">I", batch, CHECKSUM_AT, crc32c(memoryview(batch)[CHECKED_FROM:]))
