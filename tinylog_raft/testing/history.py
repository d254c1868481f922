"""Stores what the clients did and saw, as a file of JSON lines.

Records are known by number. Numbers are dense, and rise in the order in which records were sent.
"""

import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

# This reader reads everything once more, after the faults have ended.
FINAL_READER = "final"


class _Event(msgspec.Struct, tag_field="event", tag=str.lower, kw_only=True):
    at_s: float = 0.0


class Sent(_Event):
    record: int
    producer: str
    partition: int
    ordered: bool = True  # This is true if the record's producer promises order.


class Acknowledged(_Event):
    record: int
    partition: int
    offset: int | None  # After some retries, a client does not know the offset.


class Failed(_Event):
    record: int
    error: str
    definite: bool  # This is true if the cluster said that the record was not written.


class Seek(_Event):
    reader: str
    partition: int
    offset: int


class Read(_Event):
    """Records at consecutive offsets. None stands for bytes that no producer could have made."""

    reader: str
    partition: int
    offset: int
    records: list[int | None]


class Fault(_Event):
    kind: str
    detail: str


class Gap(_Event):
    """The longest waits during the fault before this event, and during the recovery from it."""

    kind: str
    write_s: float
    read_s: float
    notes: list[str]  # These name anything besides the cluster's recovery that bears on them.


class Problem(_Event):
    """Something that fails the run by itself, such as a node's crash."""

    detail: str


class Recovered(_Event):
    """After the last fault, the cluster was in sync, took writes, and was read to these ends."""

    ends: list[int]


class Ended(_Event):
    """A worker has learnt how its transaction ended."""

    transaction: str
    is_committed: bool
    outputs: int


class Output(msgspec.Struct, array_like=True, frozen=True):
    """What a worker writes for one input. The partition and the offset are the input's."""

    transaction: str
    partition: int
    offset: int
    record: int | None


class OutputRead(_Event):
    """What a read_committed consumer got from one partition of the output, by offset."""

    reader: str
    partition: int
    outputs: dict[int, Output]


class Checkpoint(_Event):
    """The state once every worker was killed, and the cluster had time to end what was open."""

    offsets: list[int]  # The group's, in the input.
    ends: list[int]  # Of the output.
    last_stable: list[int]
    open_ids: list[str]


Event = (Sent | Acknowledged | Failed | Seek | Read | Fault | Gap | Problem | Recovered) | (
    Ended | OutputRead | Checkpoint
)


class HistoryWriter:
    """Appends events to a history file. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._next_record = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, event: Event) -> None:
        with self._lock:
            event.at_s = round(time.monotonic() - self._started, 3)
            self._file.write(msgspec.json.encode(event) + b"\n")

    def add_sent(self, producer: str, partition: int, ordered: bool) -> int:
        """Record that a record was sent, and return the number that it gets."""
        with self._lock:
            record = self._next_record
            self._next_record += 1
            self.add(Sent(record, producer, partition, ordered))
        return record


class History:
    """Reads the file again on each iteration, so that a long run need not fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Event]:
        with self._path.open("rb") as file:
            yield from map(msgspec.json.Decoder(Event).decode, file)
