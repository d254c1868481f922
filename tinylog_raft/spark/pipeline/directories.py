"""Locks the directory in which a job keeps its progress."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinylog_raft.errors import TinylogError
from tinylog_raft.spark.pipeline.storage import make_directory
from tinylog_raft.util.files import opened


@contextmanager
def held(directory: Path) -> Iterator[None]:
    """Create the directory, and lock other jobs out of it.

    The lock ends with the process, however that ends.
    """
    make_directory(directory)
    with opened(directory) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TinylogError(f"another job is using {directory}; stop it first") from None
        yield
