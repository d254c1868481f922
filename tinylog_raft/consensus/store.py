"""Raft's rows in LMDB. A commit is atomic, and on disk when it returns."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import lmdb

from tinylog_raft.consensus.rows import Writes
from tinylog_raft.util.files import sync

FIRST_MAP_BYTES = 16 << 20
RESERVE_BYTES = 4 << 20


class RaftStore:
    """The directory `path`, created if need be. Any thread may call; failures are `OSError`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._reserved_end = 0
        path.mkdir(parents=True, exist_ok=True)
        with self._access(), ExitStack() as opened:
            self._file = os.open(path / "data.mdb", os.O_RDWR | os.O_CREAT, 0o644)
            opened.callback(os.close, self._file)
            self._exclude_other_processes()
            # LMDB's own lock file is sparse and mapped, so a full disk would be a SIGBUS.
            self._env = lmdb.open(
                str(path), map_size=FIRST_MAP_BYTES, sync=True, metasync=True, lock=False
            )
            opened.callback(self._env.close)
            self._refuse_truncated_file()
            self._env.sync(True)
            sync(path)
            sync(path.parent)
            self._reserve_space()
            self._opened = opened.pop_all()

    def load(self) -> dict[bytes, bytes]:
        with self._access(), self._env.begin() as transaction:
            return {bytes(key): bytes(value) for key, value in transaction.cursor()}

    def commit(self, writes: Writes) -> None:
        if not writes:
            return
        with self._access():
            while True:
                try:
                    self._write(writes)
                    break
                except lmdb.MapFullError:
                    self._env.set_mapsize(2 * self._env.info()["map_size"])
            self._reserve_space()

    def close(self) -> None:
        with self._access():
            self._opened.close()

    @contextmanager
    def _access(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except lmdb.Error as error:
                raise OSError(f"the Raft store in {self._path} failed: {error}") from error

    def _exclude_other_processes(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(f"the Raft store in {self._path} is already open") from None

    def _write(self, writes: Writes) -> None:
        with self._env.begin(write=True) as transaction:
            for key, value in writes.items():
                if value is None:
                    transaction.delete(key)
                else:
                    transaction.put(key, value)

    def _used_bytes(self) -> int:
        return (self._env.info()["last_pgno"] + 1) * self._env.stat()["psize"]

    def _refuse_truncated_file(self) -> None:
        """LMDB would abort the process on reading a page that is not there."""
        if os.fstat(self._file).st_size < self._used_bytes():
            raise OSError(f"the Raft store in {self._path} is damaged: its file is cut short")

    def _reserve_space(self) -> None:
        """Own the blocks ahead of LMDB's last page, so Raft goes on when records fill the disk."""
        used = self._used_bytes()
        if self._reserved_end >= used + RESERVE_BYTES:
            return
        end = used + 2 * RESERVE_BYTES
        with suppress(OSError):  # The disk is full already: use what was reserved before.
            # LMDB may leave its last pages unwritten, which would look like a truncated file.
            os.ftruncate(self._file, end)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file, 0, end)
            self._reserved_end = end
