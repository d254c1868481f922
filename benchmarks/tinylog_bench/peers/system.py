"""What the measures need from each system, so that all three are driven by the same code."""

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
    """Connected to the leaders of one topic. A write returns once it is acknowledged."""

    @property
    def written(self) -> int:
        """How many records have been acknowledged."""

    def write(self, values: list[bytes]) -> None:
        """To the first partition, in one round trip."""

    def flood(self, record_bytes: int, duration_s: float, bytes_max: int) -> int:
        """Write to all partitions as fast as they take it; returns how many records."""

    def stored(self) -> int:
        """How many records the topic holds."""

    def follow(self) -> Iterator[bytes]:
        """The values written to the first partition from now on."""

    def close(self) -> None: ...


class System(ABC):
    """Three nodes on loopback. Creating one starts nothing."""

    name: ClassVar[str]
    warm_up_s: ClassVar[float] = 2.0

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @classmethod
    @abstractmethod
    def install(cls) -> str:
        """Returns its version, or raises NotInstalledError."""

    @abstractmethod
    def start(self) -> None:
        """Start the nodes that are not running, and wait until all can serve."""

    @abstractmethod
    def pids(self) -> list[int]: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def topic(self, partitions: int) -> AbstractContextManager[Topic]:
        """With three replicas; deleted afterwards."""

    @abstractmethod
    def connect(self, topic: Topic) -> Client:
        """Returns once each partition has acknowledged a first record."""

    @abstractmethod
    def write_gap_s(self, topic: Topic) -> float:
        """SIGKILL the first partition's leader under load, and leave it dead."""

    @contextmanager
    def client(self, partitions: int) -> Iterator[Client]:
        """On a new topic, whose files are gone before the next one can be measured."""
        before = directory_bytes(self.directory)
        with self.topic(partitions) as topic, closing(self.connect(topic)) as client:
            yield client
        wait_for(
            lambda: directory_bytes(self.directory) < before + _LEFTOVER_BYTES_MAX,
            "a deleted topic to free its disk space",
            TIMEOUT_S,
        )
        time.sleep(0.2)  # A name vanishes before the kernel has freed the file's pages.


def check_stored(stored: int, acknowledged: int) -> None:
    if stored != acknowledged:
        raise BenchError(f"{acknowledged:,} records were acknowledged, but {stored:,} are stored")
