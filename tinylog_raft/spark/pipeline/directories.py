"""Directories that a job keeps its place in."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tinylog_raft.errors import TinylogError


@contextmanager
def held(directory: Path) -> Iterator[None]:
    """Create it, and keep other jobs out. The lock ends with the process, however that ends."""
    missing = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync(path.parent)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TinylogError(f"another job is using {directory}; stop it first") from None
        yield
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def put_in_place(draft: Path, path: Path) -> None:
    """Durably, so that no later step can outlive this one in a power cut."""
    os.replace(draft, path)
    sync(path.parent)
