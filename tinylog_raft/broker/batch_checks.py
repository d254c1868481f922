"""Checks large compressed batches on other threads, and so on other cores.

Decompression is most of that work, and it runs without the interpreter's lock. For any other batch,
the hand-off to a thread would cost the event loop about as much as the check does.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor

from tinylog_raft.errors import TinylogError
from tinylog_raft.records.batch import COMPRESSION_MASK, Header, read_header
from tinylog_raft.records.validate import check_batch

LARGE_BYTES = 64 << 10
_THREADS_MAX = 4  # Each may hold a batch that has expanded to 64 MiB.

# Its result is None for a bad batch. The core then checks that again, and refuses it in its turn.
Check = Future[Header | None]


class BatchChecks:
    """Runs the checks on one thread fewer than the machine has cores."""

    def __init__(self) -> None:
        count = min((os.cpu_count() or 1) - 1, _THREADS_MAX)
        self._threads = ThreadPoolExecutor(max(count, 1), "check")
        self._has_threads = count > 0

    def takes(self, large_batch: memoryview) -> bool:
        return self._has_threads and bool(read_header(large_batch).attributes & COMPRESSION_MASK)

    def begin(self, batch: memoryview) -> Check:
        """The check may change the batch, so nothing else may use it until then."""
        return self._threads.submit(_check, batch)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def checked_header(check: Check) -> Header | None:
    """Return the check's result. One that has not begun is left to the core, and not waited for.

    The event loop would otherwise wait for the checks of every other connection.
    """
    return None if check.cancel() else check.result()


def _check(batch: memoryview) -> Header | None:
    try:
        return check_batch(batch)
    except TinylogError:
        return None
