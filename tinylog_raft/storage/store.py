"""All the logs of one node, and the files that show how the node last stopped."""

import contextlib
import logging
import re
import secrets
from collections.abc import Callable

import msgspec

from tinylog_raft.errors import StorageError
from tinylog_raft.storage import ages, checked_file
from tinylog_raft.storage.clock import AgeClock, MachineTime
from tinylog_raft.storage.disk import Disk
from tinylog_raft.storage.log import DISK_FULL, Log
from tinylog_raft.storage.log_end_page import FAILED, LogEndPage, Page, read_page
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.recovery import recover
from tinylog_raft.storage.segment import DELETED

logger = logging.getLogger(__name__)

LOGS = "logs"
LOG_DIRECTORY = re.compile(r"(.+)-([0-9]+)\.([0-9]+)")  # Topic, partition and partition id.
TOPIC_CHARS_MAX = 200  # The topic's part of a directory name, which may have 255 in all.
_STARTS_KEPT = 50  # This many fit in one sector.


class _CleanStop(msgspec.Struct, frozen=True):
    start: int
    ends: dict[int, Position]


class LogStore:
    """Recovers a node's logs at a start, creates and discards them, and records a clean stop.

    Recovery trusts a log only with evidence: the clean-stop mark, the log-end page or the synced
    flag. A suspect log gets no new evidence until `take` is called, which means that the cluster
    has recorded it as suspect. So it stays suspect through any number of crashes.
    """

    def __init__(
        self,
        disk: Disk,
        root: str,
        page: Page,
        read_machine: Callable[[], MachineTime],
        start: int | None = None,
    ) -> None:
        self.disk = disk
        # This number identifies this start of the node. It is random, because an old copy of the
        # directory would reach any count if it were started often enough.
        self.start = start or secrets.randbits(62) + 1
        self.logs: dict[int, Log] = {}  # By partition id.
        self.trusted: list[int] = []  # The logs that were not suspect at this start.
        self.failed: dict[int, str] = {}  # The logs whose disk failed, each with the reason.
        self._root = root
        self._directory = f"{root}/{LOGS}"
        self._paths: dict[int, str] = {}
        self._watched: set[int] = set()  # The logs whose ends are recorded as evidence.
        self._discarded = 0
        self.earlier_starts = checked_file.load(disk, f"{root}/starts", list[int]) or [0]
        last = self.earlier_starts[-1]
        stop = checked_file.load(disk, f"{root}/stopped", _CleanStop)
        noted = stop.ends if stop and stop.start == last else read_page(page, last)
        disk.make_directory(self._directory)
        for name in disk.names(self._directory):
            if name.endswith(DELETED):
                disk.remove_tree(f"{self._directory}/{name}")
            elif match := LOG_DIRECTORY.fullmatch(name):
                self._recover(int(match[3]), name, (noted or {}).get(int(match[3])))
        disk.sync(self._directory)
        self.clock = self._start_clock(read_machine)
        self._page = page
        # Saving the new start invalidates the clean-stop mark, before any log is appended to.
        checked_file.save(
            disk, f"{root}/starts", [*self.earlier_starts, self.start][-_STARTS_KEPT:]
        )
        disk.sync(f"{root}/starts")
        disk.remove(f"{root}/stopped")
        disk.sync(root)
        self._watch_trusted()

    @property
    def directory(self) -> str:
        """The directory that holds the logs."""
        return self._directory

    def _recover(self, partition_id: int, name: str, noted: Position | None) -> None:
        self._paths[partition_id] = path = f"{self._directory}/{name}"
        try:
            self.logs[partition_id], suspicion = recover(self.disk, path, noted)
        except OSError as error:
            logger.error("cannot open the replica %s: %s", name, error)
            self.failed[partition_id] = str(error)
            return
        if suspicion:
            logger.warning("the replica %s may lack records: %s", name, suspicion)
        else:
            self.trusted.append(partition_id)

    def _start_clock(self, read_machine: Callable[[], MachineTime]) -> AgeClock:
        times = (segment.written_at for log in self.logs.values() for segment in log.segments)
        newest_ms = max((time for time in times if time is not None), default=None)
        clock = AgeClock(self.disk, f"{self._root}/clock", read_machine, newest_ms)
        for log in self.logs.values():
            ages.limit_write_times(log, clock.now_ms())
        clock.save()
        return clock

    def _watch_trusted(self) -> None:
        self._log_end_page = LogEndPage(self._page, self.start)
        self._watched.clear()
        for partition_id in self.trusted:
            self._watch(partition_id)
        for partition_id in self.failed:
            self._log_end_page.watch(partition_id, FAILED)

    def distrust_all(self) -> None:
        """Make every log suspect.

        Call this if the cluster remembers a start that this directory does not, which shows that
        the directory is an old copy.
        """
        self.trusted.clear()
        for log in self.logs.values():
            log.durability.remove_synced_flag()
        self._watch_trusted()

    def _watch(self, partition_id: int) -> None:
        log = self.logs[partition_id]
        log.log_end_slot = self._log_end_page.watch(partition_id, log.end)
        self._watched.add(partition_id)

    def take(self, partition_id: int, topic: str, partition: int) -> Log:
        """Return the log of an assigned partition, creating it if there is none."""
        if partition_id not in self.logs:
            path = f"{self._directory}/{topic[:TOPIC_CHARS_MAX]}-{partition}.{partition_id}"
            try:
                self.disk.make_directory(path)
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                raise StorageError("the disk is full") from error
            self._paths[partition_id] = path
            self.logs[partition_id] = Log(self.disk, path)
            self.logs[partition_id].now_ms = self.clock.now_ms()
            self.logs[partition_id].durability.mark_dirty(self._directory)
        if partition_id not in self._watched:
            self._watch(partition_id)
        return self.logs[partition_id]

    def fail(self, partition_id: int, reason: str) -> None:
        self.failed[partition_id] = reason
        self.retire(partition_id)
        self._log_end_page.watch(partition_id, FAILED)

    def retire(self, partition_id: int) -> None:
        """Take a log out of use, and leave its files."""
        self._watched.discard(partition_id)
        if log := self.logs.pop(partition_id, None):
            log.log_end_slot = None  # The slot is about to be marked as failed, or reused.

    @property
    def partition_ids(self) -> list[int]:
        return list(self._paths)

    def has(self, partition_id: int) -> bool:
        return partition_id in self._paths

    def discard(self, partition_id: int) -> str:
        """Take a log out of use, and return the directory for the caller to remove."""
        path = self._paths.pop(partition_id)
        self.retire(partition_id)
        self.failed.pop(partition_id, None)
        self._log_end_page.forget(partition_id)
        # The count keeps the name unique. The same log may be created and discarded again before
        # this directory is removed.
        self._discarded += 1
        garbage = f"{path}.{self._discarded}{DELETED}"
        self.disk.rename(path, garbage)
        return garbage

    def close(self) -> bool:
        """Sync every log, and write the clean-stop mark.

        Return False if the mark could not be written. The caller must then keep the log-end page.
        """
        self.clock.save()
        ends = {}
        for partition_id in sorted(self._watched):
            log = self.logs[partition_id]
            try:
                log.set_time(self.clock.now_ms())
                ages.save_learned(log, len(log.backdated))
                if log.segments[-1].size:
                    log.durability.checkpoint()
                log.durability.sync_now()
                ends[partition_id] = log.end
            except OSError as error:
                logger.error("cannot sync %s: %s", log.directory, error)
                self.fail(partition_id, str(error))
        ends.update(dict.fromkeys(self.failed, FAILED))
        with contextlib.suppress(OSError):
            checked_file.save(self.disk, f"{self._root}/stopped", _CleanStop(self.start, ends))
            self.disk.sync(f"{self._root}/stopped")
            self.disk.sync(self._root)
            return True
        return False
