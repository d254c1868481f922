"""A coordinator's partition of the internal topic: reading it back, and writing changes to it."""

import time
from collections.abc import Iterator

from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.stored import Changes, encode
from tinylog_raft.core.core import Core
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.replication.leader import Leader

_READ_BYTES = 32 << 10  # One step of loading.
_BATCH_BYTES = 256 << 10


def is_settled(leader: Leader) -> bool:
    """Whether all that any coordinator wrote, and that can still count, is there to be read."""
    return leader.knows_its_end and leader.committed_end() == leader.log.end.offset


def load(core: Core, leader: Leader, coordinator: Coordinator) -> Iterator[None]:
    """Works in short steps, between which the caller lets the node get on."""
    latest: dict[bytes, bytes | None] = {}
    offset, end = leader.log_start, leader.committed_end()
    partition = core.partitions.leading(leader.partition.topic, leader.partition.index)
    while offset < end:
        data = memoryview(partition.read(offset, _READ_BYTES).batches)
        while data:
            header = read_header(data)
            for record in decode_batch(data[: header.size]):
                latest[record.key or b""] = record.value
            offset, data = header.end_offset, data[header.size :]
        yield
    for key, value in latest.items():
        if value is not None:
            coordinator.restore(key, value, core.context.now)
            yield


def batches_of(changes: Changes) -> list[memoryview]:
    timestamp = time.time_ns() // 1_000_000
    runs: list[list[Record]] = []
    size = _BATCH_BYTES
    for key, value in changes.items():
        if size >= _BATCH_BYTES:
            runs.append([])
            size = 0
        key_bytes, value_bytes = encode(key), None if value is None else encode(value)
        runs[-1].append(Record(0, timestamp, key_bytes, value_bytes, []))
        size += len(key_bytes) + len(value_bytes or b"")
    return [memoryview(encode_batch(run)) for run in runs]
