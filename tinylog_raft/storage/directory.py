"""The data directory: its format version, its lock, its identity and its log-end page."""

import codecs
import contextlib
import fcntl
import logging
import mmap
import os
import stat
import uuid
from pathlib import Path

import msgspec

from tinylog_raft.errors import StartupError
from tinylog_raft.storage.disk import LocalDisk
from tinylog_raft.storage.log_end_page import PAGE_BYTES, Page

logger = logging.getLogger(__name__)

FORMAT = 1
IDENTITY = "identity.json"
# A directory that has no identity yet may hold only these files.
_HARMLESS = {"lock", "lost+found", IDENTITY + ".new"}


class Identity(msgspec.Struct, frozen=True):
    format: int
    member: str  # It is random, so that a node with a wiped disk is a new member.
    cluster_id: str | None = None
    node_id: int | None = None


class _AnyFormat(msgspec.Struct):
    format: int


def read_identity(root: Path) -> Identity:
    path = root / IDENTITY
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        found = msgspec.json.decode(text, type=_AnyFormat).format
        if found != FORMAT:
            advice = "upgrade tinylog" if found > FORMAT else f"check {IDENTITY}"
            raise StartupError(
                f"{root} has data format {found}, and this tinylog reads format {FORMAT}; {advice}"
            )
        return msgspec.json.decode(text, type=Identity)
    except (FileNotFoundError, NotADirectoryError):
        raise StartupError(
            f"{root} is not a tinylog data directory: it has no {IDENTITY}"
        ) from None
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise StartupError(f"cannot read {path}: {error}") from None


class DataDirectory:
    """Opens and locks a node's data directory, and gives a new one its identity."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._page_path: Path | None = None
        root.mkdir(parents=True, exist_ok=True)
        names = set(os.listdir(root))
        if IDENTITY in names:
            read_identity(root)  # Check before locking, so that a refused directory is untouched.
        elif names - _HARMLESS:
            raise StartupError(f"{root} holds other files; give tinylog a directory of its own")
        self._lock = os.open(root / "lock", os.O_CREAT | os.O_RDWR, 0o644)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise StartupError(
                f"another node is running on {root}; stop it, or choose another --data-dir"
            ) from None
        if not (root / IDENTITY).exists():
            self._save(Identity(FORMAT, uuid.uuid4().hex))
            LocalDisk().sync(str(root.resolve().parent))
        self.identity = read_identity(root)

    def close(self) -> None:
        os.close(self._lock)

    def enter_cluster(self, cluster_id: str, node_id: int) -> None:
        self._save(msgspec.structs.replace(self.identity, cluster_id=cluster_id, node_id=node_id))

    def _save(self, identity: Identity) -> None:
        draft = self.root / (IDENTITY + ".new")
        draft.write_bytes(msgspec.json.encode(identity) + b"\n")
        disk = LocalDisk()
        disk.sync(str(draft))
        draft.replace(self.root / IDENTITY)
        disk.sync(str(self.root))
        self.identity = identity

    def open_page(self, runtime_dir: Path) -> Page:
        """Map the log-end page. If that fails, return plain memory, which no later start finds."""
        path = runtime_dir / f"tinylog-{self.identity.member}"
        try:
            if not _is_in_memory(runtime_dir):
                raise OSError("it is not a tmpfs")
            page = _map_own_file(path)
        except OSError as error:
            logger.warning(
                "cannot keep the log-end page in %s (%s); after a crash, replicas that do not "
                "fsync will be treated as if power had failed",
                runtime_dir,
                error,
            )
            return bytearray(PAGE_BYTES)
        self._page_path = path
        return page

    def remove_page(self) -> None:
        if self._page_path:
            self._page_path.unlink(missing_ok=True)


def _map_own_file(path: Path) -> mmap.mmap:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or not stat.S_ISREG(status.st_mode):
            raise OSError(f"{path} belongs to another user")
        # Allocate now. On a full tmpfs, a later write to the mapping would raise SIGBUS.
        os.posix_fallocate(descriptor, 0, PAGE_BYTES)
        return mmap.mmap(descriptor, PAGE_BYTES)
    finally:
        os.close(descriptor)


def _is_in_memory(directory: Path) -> bool:
    """Return whether the directory is on a file system that a reboot erases.

    A log-end page that survived a reboot would claim that the unsynced writes had survived too.
    """
    with contextlib.suppress(FileNotFoundError), open("/proc/mounts") as mounts:
        kinds = {Path(fields[1]): fields[2] for fields in map(str.split, mounts)}
        resolved = directory.resolve()
        mount = next((path for path in (resolved, *resolved.parents) if path in kinds), None)
        return mount is not None and kinds[mount] in ("tmpfs", "ramfs")
    return False
