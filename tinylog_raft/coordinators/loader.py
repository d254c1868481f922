"""Reading a partition of an internal topic into a state machine."""

from collections.abc import Callable, Iterator

from tinylog_raft.coordinators.interfaces import CoordinatorHost, CoordinatorLog, StateMachine
from tinylog_raft.coordinators.version_gate import VersionGate
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import decode_batch

STEP_BYTES = 32 << 10  # About a thousand offsets, which take a few milliseconds.


def load(
    log: CoordinatorLog,
    offsets: range,
    machine: StateMachine,
    gate: VersionGate,
    host: CoordinatorHost,
    resume: Callable[[], None],
) -> Iterator[None]:
    """Replay the last value of each key.

    It yields after each `STEP_BYTES` of work, and to wait for the disk. Each time, it arranges for
    `resume` to be called.
    """
    latest: dict[bytes, bytes | None] = {}
    offset = offsets.start
    while offset < offsets.stop:
        while (batches := log.read(offset, STEP_BYTES, resume)) is None:
            yield
        data = memoryview(batches)
        while data:
            header = read_header(data)
            for record in decode_batch(data[: header.size]):
                latest[record.key or b""] = record.value
            offset, data = header.end_offset, data[header.size :]
        host.soon(resume)
        yield
    work, now = 0, host.now
    for key, value in latest.items():
        work += len(key)
        if value is not None:
            gate.note_stored(machine.replay(key, value, now))
            work += len(value)
        if work >= STEP_BYTES:
            host.soon(resume)
            yield
            work, now = 0, host.now
