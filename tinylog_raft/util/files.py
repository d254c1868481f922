"""Syncs files and directories, and replaces a file atomically.

To replace a file, write a draft beside it with `synced_file`, and then call `put_in_place`. After a
power cut, the path holds either the old content or the new.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def opened(path: Path) -> Iterator[int]:
    """Yield a read-only descriptor of a file or a directory, to sync it or to lock it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Write a file's content, or a directory's entries, through to the disk."""
    with opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def synced_file(target: Path | int) -> Iterator[BinaryIO]:
    """Open a path or a descriptor for writing, and sync it when the block ends without an error."""
    with open(target, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def put_in_place(draft: Path, path: Path) -> None:
    """Rename a synced draft to `path`, and sync the directory.

    Without that sync, a power cut could undo the rename and keep the effects of a later step.
    """
    os.replace(draft, path)
    sync(path.parent)
