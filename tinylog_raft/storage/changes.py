"""Changes to a log's files that have to wait for the disk part-way, for a sync or a load.

A change is a generator. Its code runs on the event loop, and what it yields runs on a thread. The
changes of one log run one after another, so they reach the disk in the order of their making.
"""

from collections.abc import Generator
from typing import TypeVar

from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.file_reader import Load

T = TypeVar("T")

Step = list[str] | Load  # A list has the paths to sync, in order.
Change = Generator[Step, None, T]


class Changes:
    """The unfinished changes of one log. Its owner does the `awaited` step, and calls `advance`."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.queue: list[Change[object]] = []
        self.awaited: Step | None = None  # It is None exactly while the queue is empty.

    def add(self, change: Change[object]) -> None:
        """Queue the change. If it is the only one, run it up to its first step."""
        self.queue.append(change)
        if len(self.queue) == 1:
            self.advance()

    def advance(self) -> None:
        self.awaited = None
        while self.queue:
            try:
                self.awaited = next(self.queue[0])
                return
            except StopIteration:
                self.queue.pop(0)
            except BaseException:
                self.queue.clear()  # A later change must not overtake the one that failed.
                raise

    def finish_now(self) -> None:
        """Finish every change, waiting for the disk. This is for a node that is not serving."""
        while self.awaited is not None:
            _sync(self._disk, self.awaited)
            self.advance()


def run_now(disk: Disk, change: Change[T]) -> T:
    """Run a change on a log that has no other, waiting for the disk."""
    while True:
        try:
            _sync(disk, next(change))
        except StopIteration as end:
            result: T = end.value
            return result


def _sync(disk: Disk, step: Step) -> None:
    # A load can be skipped, since the read that is tried again may wait.
    for path in () if isinstance(step, Load) else step:
        disk.sync(path)
