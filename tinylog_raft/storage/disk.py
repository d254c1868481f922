"""The file operations that storage uses. The simulator supplies its own implementation."""

import contextlib
import errno
import os
import shutil
import threading
from collections.abc import Callable
from typing import Protocol
from weakref import WeakValueDictionary

from tinylog_raft.records.batch import Buffer

_NO_WAIT: int = getattr(os, "RWF_NOWAIT", 0)  # Only Linux has it.


class Disk(Protocol):
    """Only `load`, `sync`, `shrink_tree` and `remove_tree` may be called from another thread."""

    def read(self, path: str, at: int, size: int) -> bytes: ...
    def read_cached(self, path: str, at: int, size: int) -> Buffer | None:
        """Return the bytes if they are all known to be in memory. This never waits."""

    def load(self, path: str, at: int, size: int) -> bytes:
        """Like `read`, for another thread."""

    def write(self, path: str, at: int, data: Buffer) -> None:
        """Write, creating the file if needed. After an error, any part may have been written."""

    def size(self, path: str) -> int:
        """Return the file's size, or 0 if it is missing."""

    def truncate(self, path: str, size: int) -> None: ...
    def sync(self, path: str) -> None:
        """Make a file's bytes, or a directory's entries, survive a power loss.

        If a sync fails, so does every later sync of that path. The error is never reported as a
        full disk, which callers would treat as harmless.
        """

    def remove(self, path: str) -> None:
        """Remove the file, if it exists."""

    def names(self, directory: str) -> list[str]: ...
    def make_directory(self, path: str) -> None: ...
    def rename(self, path: str, new_path: str) -> None: ...
    def shrink_tree(self, path: str, most_bytes: int) -> bool:
        """Remove part of a directory of files. Return True once the directory is gone."""

    def remove_tree(self, path: str) -> None:
        """Remove a directory or a file. The caller must first rename it out of use."""


class LocalDisk:
    """Implements `Disk` on the real file system, with a bounded cache of open files."""

    def __init__(
        self,
        open_files_max: int = 512,
        *,
        read_only: bool = False,
        on_write: Callable[[str, int, int], None] | None = None,
    ) -> None:
        self._on_write = on_write  # It is called with the path, the byte position and the size.
        self._descriptors: dict[str, int] = {}
        self._open_files_max = open_files_max
        self._has_no_wait = bool(_NO_WAIT)
        self._mode = os.O_RDONLY if read_only else os.O_RDWR
        self._failed_syncs: dict[str, str] = {}
        self._sync_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._sync_locks_lock = threading.Lock()

    def _open(self, path: str, flags: int = 0) -> int:
        descriptor = self._descriptors.get(path)
        if descriptor is None:
            if len(self._descriptors) >= self._open_files_max:  # The oldest is closed.
                os.close(self._descriptors.pop(next(iter(self._descriptors))))
            descriptor = self._descriptors[path] = os.open(path, self._mode | flags, 0o644)
        return descriptor

    def _forget(self, path: str) -> None:
        if path in self._descriptors:
            os.close(self._descriptors.pop(path))

    def read(self, path: str, at: int, size: int) -> bytes:
        return os.pread(self._open(path), size, at)

    def read_cached(self, path: str, at: int, size: int) -> Buffer | None:
        if not self._has_no_wait:
            return None
        descriptor, data = self._open(path), bytearray(size)
        try:
            # A short read does not show where the file ends, so it is left to `load` too.
            return data if os.preadv(descriptor, (data,), at, _NO_WAIT) == size else None
        except (OSError, NotImplementedError) as error:
            # Some file systems, such as tmpfs, refuse the flag. A load meets any real error.
            if isinstance(error, NotImplementedError) or error.errno == errno.EOPNOTSUPP:
                self._has_no_wait = False
            return None

    def load(self, path: str, at: int, size: int) -> bytes:
        # Open a separate descriptor, since the event loop may close a cached one meanwhile.
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, at)

    def write(self, path: str, at: int, data: Buffer) -> None:
        descriptor = self._open(path, os.O_CREAT)
        written = os.pwrite(descriptor, data, at)
        while written < len(data):
            written += os.pwrite(descriptor, memoryview(data)[written:], at + written)
        if self._on_write:
            self._on_write(path, at, written)

    def size(self, path: str) -> int:
        try:
            return os.stat(path).st_size
        except FileNotFoundError:
            return 0

    def truncate(self, path: str, size: int) -> None:
        os.ftruncate(self._open(path, os.O_CREAT), size)

    def sync(self, path: str) -> None:
        # Open a separate descriptor, since the event loop may close a cached one meanwhile.
        descriptor = os.open(path, os.O_RDONLY)
        with self._sync_locks_lock:
            lock = self._sync_locks.setdefault(path, threading.Lock())
        try:
            # The kernel reports a failure to only one caller, and any other would see success. So
            # syncs of a path take turns, and a failure is remembered.
            with lock:
                if path not in self._failed_syncs:
                    try:
                        _sync_descriptor(descriptor)
                        return
                    except OSError as error:
                        self._failed_syncs[path] = f"fsync failed: {error.strerror}"
                raise OSError(errno.EIO, self._failed_syncs[path], path)
        finally:
            os.close(descriptor)

    def remove(self, path: str) -> None:
        self._forget(path)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def names(self, directory: str) -> list[str]:
        return sorted(os.listdir(directory))

    def make_directory(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)

    def rename(self, path: str, new_path: str) -> None:
        for name in os.listdir(path) if os.path.isdir(path) else ():
            self._forget(f"{path}/{name}")
        self._forget(path)
        self._forget(new_path)
        os.replace(path, new_path)

    def remove_tree(self, path: str) -> None:
        (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)

    def shrink_tree(self, path: str, most_bytes: int) -> bool:
        for entry in list(os.scandir(path)):
            size = entry.stat().st_size
            if size > most_bytes:
                os.truncate(entry, size - most_bytes)
                return False
            most_bytes -= size
            os.unlink(entry)
        os.rmdir(path)
        return True

    def close(self) -> None:
        for path in list(self._descriptors):
            self._forget(path)


def _sync_descriptor(descriptor: int) -> None:
    if hasattr(os, "fdatasync"):
        os.fdatasync(descriptor)
    else:
        import fcntl

        # On macOS a plain fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, getattr(fcntl, "F_FULLFSYNC"))  # noqa: B009
