"""One log in a store, on a simulated disk, with every way to stop and start it."""

import random

from tests.simulation.disk import SimulatedDisk
from tinylog_raft.errors import UnreadableError
from tinylog_raft.records.batch import stamp
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.storage import damage, scrub
from tinylog_raft.storage.changes import run_now
from tinylog_raft.storage.clock import MachineTime
from tinylog_raft.storage.log_end_page import PAGE_BYTES
from tinylog_raft.storage.position import START
from tinylog_raft.storage.segment import valid_run
from tinylog_raft.storage.store import LogStore

PARTITION_ID = 7


def batch(*values, timestamp=1000, **options):
    records = [Record(0, timestamp, None, value, []) for value in values]
    return memoryview(encode_batch(records, **options))


def stamped(offset, epoch, *values):
    data = batch(*values)
    stamp(data, offset, epoch)
    return bytes(data)


class Replica:
    def __init__(
        self, seed=0, *, segment_bytes=1 << 20, syncing=False, disk=None, root="/data", page=None
    ):
        self.disk = disk or SimulatedDisk(random.Random(seed))
        self.root = root
        self.segment_bytes = segment_bytes
        self.syncing = syncing
        self.page = page or bytearray(PAGE_BYTES)
        self.machine_time = MachineTime("first boot", uptime_ms=0, date_ms=10**12)
        self.start()

    def open_store(self):
        """A start that ends before the cluster hears of it."""
        self.store = LogStore(self.disk, self.root, self.page, lambda: self.machine_time)
        self.trusted = PARTITION_ID in self.store.trusted

    def start(self):
        self.open_store()
        assert not self.store.failed
        self.log = self.store.take(PARTITION_ID, "orders", 0)
        self.log.segment_bytes = self.segment_bytes
        self.log.durability.set_syncing(self.syncing)

    def stop(self):
        assert self.store.close()
        self.lose_page()

    def lose_page(self):
        self.page = bytearray(PAGE_BYTES)

    def lose_power(self, survival=None):
        self.disk.lose_power(survival)
        self.lose_page()

    def append(self, *values, **options):
        """A batch for each value."""
        for value in values:
            self.log.append(batch(value, **options))

    def sync(self):
        self.log.durability.sync_now()

    def checkpoint(self):
        self.log.durability.checkpoint()
        self.sync()

    def paths(self, suffix=".log"):
        directory = self.log.directory
        return [f"{directory}/{n}" for n in self.disk.names(directory) if n.endswith(suffix)]

    def content(self, path):
        return self.disk.read(path, 0, self.disk.size(path))

    def files(self, suffix=".log"):
        return [self.content(path) for path in self.paths(suffix)]

    def overwrite(self, path, at, data):
        self.disk.write(path, at, data)
        self.disk.sync(path)

    def replace(self, path, data):
        self.disk.truncate(path, 0)
        self.overwrite(path, 0, data)

    def values(self):
        """What a client gets at each offset: None if it is unreadable, nothing if it is empty."""
        log = self.log
        log.high_watermark = log.end
        found = {}
        for offset in range(log.end.offset):
            try:
                records = decode_batch(log.read_to_high_watermark(offset, 1))
            except UnreadableError:
                found[offset] = None
            else:
                found |= {record.offset: record.value for record in records}
        return list(found.values()) if list(found) == list(range(log.end.offset)) else found

    def scrub(self):
        position = START
        while position is not None:
            position, _ = scrub.check_from(self.log, position, 300)

    def copy_from(self, twin):
        while self.log.end != twin.log.end:
            self.log.extend(*valid_run(twin.log.read_from(self.log.end, 1).data, self.log.end))

    def mend_from(self, twin, max_bytes=1 << 20):
        while self.log.holes:
            start = self.log.holes[0].start
            assert damage.repair(self.log, start, twin.log.read_from(start, max_bytes).data)

    def give_up(self):
        for hole in self.log.holes:
            run_now(self.disk, damage.giving_up(self.log, hole.start, hole.end.offset))


class Crash(BaseException):
    pass


def crash_after(disk, changes):
    """Let this many changes through, and raise Crash at the next."""
    remaining = iter(range(changes))

    def count():
        if next(remaining, None) is None:
            disk.before_change = None
            raise Crash

    disk.before_change = count
