"""The interface that each system implements, so that the same code measures all three."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import ClassVar, Protocol

from tinylog_bench.topics import BenchError, Topic
from tinylog_bench.usage import directory_bytes
from tinylog_raft.testing.waiting import wait_for

NODES = 3
TIMEOUT_S = 120.0
_LEFTOVER_BYTES_MAX = 100 * 10**6


class NotInstalledError(BenchError):
    pass


class Client(Protocol):
    """A client of one topic's leaders. A write returns once it is acknowledged."""

    @property
    def written(self) -> int:
        """The number of records that have been acknowledged."""

    def write(self, values: list[bytes]) -> None:
        """Write the values to the first partition, in one round trip."""

    def flood(self, record_bytes: int, duration_s: float, bytes_max: int) -> int:
        """Write to all partitions as fast as they allow, and return the number of records."""

    def stored(self) -> int:
        """Return the number of records that the topic holds."""

    def follow(self) -> Iterator[bytes]:
        """Yield the values that are written to the first partition from now on."""

    def close(self) -> None: ...


class System(ABC):
    """A cluster of three nodes on loopback. Creating one starts nothing."""

    name: ClassVar[str]
    warm_up_s: ClassVar[float] = 2.0

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    @abstractmethod
    def install(cls) -> str:
        """Prepare the system and return its version, or raise NotInstalledError."""

    @abstractmethod
    def start(self) -> None:
        """Start the nodes that are not running, and wait until all can serve."""

    @abstractmethod
    def pids(self) -> list[int]: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def topic(self, partitions: int) -> AbstractContextManager[Topic]:
        """Create a topic with three replicas, and delete it afterwards."""

    @abstractmethod
    def connect(self, topic: Topic) -> Client:
        """Return a client, once each partition has acknowledged a first record."""

    @abstractmethod
    def write_gap_s(self, topic: Topic) -> float:
        """Kill the first partition's leader under load, and return how long writes stopped.

        The leader gets SIGKILL, and is left dead.
        """

    @contextmanager
    def client(self, partitions: int) -> Iterator[Client]:
        """Yield a client of a new topic."""
        with self.freed_topic(partitions) as topic, closing(self.connect(topic)) as client:
            yield client

    @contextmanager
    def freed_topic(self, partitions: int) -> Iterator[Topic]:
        """Yield a new topic.

        Afterwards, wait until the topic's files are gone, so that deleting them does not affect the
        next measure.
        """
        before = directory_bytes(self.directory)
        with self.topic(partitions) as topic:
            yield topic
        wait_for(
            lambda: directory_bytes(self.directory) < before + _LEFTOVER_BYTES_MAX,
            "a deleted topic to free its disk space",
            TIMEOUT_S,
        )
        time.sleep(0.2)  # A file's name is gone before the kernel has freed its pages.


def check_stored(stored: int, acknowledged: int) -> None:
    if stored != acknowledged:
        raise BenchError(f"{acknowledged:,} records were acknowledged, but {stored:,} are stored")
