"""A log against a plain list of its batches, through every kind of stop."""

from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.storage.replica import Crash, Replica, batch, crash_after
from tinylog_raft.errors import StorageError
from tinylog_raft.records.batch import Header, epoch_marker, read_header
from tinylog_raft.storage import index, inspection
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.producers import IN_FLIGHT_MAX

numbers = st.integers(0, 1000)
# How many changes to the disk get through before the process dies.
crash_points = st.none() | st.integers(0, 8)


class Entry(NamedTuple):
    data: bytes
    header: Header
    end: Position


class LogAgainstList(RuleBasedStateMachine):
    @initialize(
        seed=numbers, segment_bytes=st.sampled_from([1, 400, 2000, 1 << 20]), syncing=st.booleans()
    )
    def create(self, seed, segment_bytes, syncing):
        self.replica = Replica(seed, segment_bytes=segment_bytes, syncing=syncing)
        self.entries = []
        self.acknowledged = START
        self.sync_in_flight = None
        self.epoch = self.written = 0
        self.begin_epoch()

    @property
    def log(self):
        return self.replica.log

    @property
    def ends(self):
        return [START, *(entry.end for entry in self.entries)]

    def note(self, data):
        header = read_header(data)
        self.entries.append(Entry(bytes(data), header, Position(header.epoch, header.end_offset)))

    def batches_of(self, producer):
        return [entry.header for entry in self.entries if entry.header.producer_id == producer]

    def next_batch(self, producer, count, size, timestamp):
        self.written += 1
        values = [b"%d" % self.written + b"x" * size] * count
        if producer is None:
            return batch(*values, timestamp=timestamp)
        sequence = sum(header.record_count for header in self.batches_of(producer))
        options = {"producer_id": producer, "producer_epoch": 0, "base_sequence": sequence}
        return batch(*values, timestamp=timestamp, **options)

    @rule()
    def begin_epoch(self):
        self.epoch += 2
        before = self.log.end
        self.log.begin_epoch(self.epoch)
        self.note(epoch_marker(before.offset, self.epoch, before.epoch))

    @rule(
        producer=st.sampled_from([None, 1, 2]),
        shapes=st.lists(
            st.tuples(st.integers(1, 3), st.sampled_from([0, 40, 600]), numbers), max_size=13
        ),
    )
    def append(self, producer, shapes):
        if self.log.end.epoch != self.epoch:
            self.begin_epoch()
        for shape in shapes:
            data = self.next_batch(producer, *shape)
            assert producer is None or self.log.producers.find_duplicate(read_header(data)) is None
            self.log.append(data)
            self.note(data)

    @precondition(lambda self: self.log.end.epoch == self.epoch)
    @rule()
    def append_to_a_full_disk(self):
        self.replica.disk.is_full = True
        with pytest.raises(StorageError):
            self.log.append(self.next_batch(1, 1, 600, 0))
        self.replica.disk.is_full = False

    @rule(epoch=numbers, back=st.integers(0, 30), crash_point=crash_points, power=st.booleans())
    def truncate(self, epoch, back, crash_point, power):
        limit = Position(self.epoch - epoch % (self.epoch + 1), max(self.log.end.offset - back, 0))
        kept = [e for e in self.entries if e.end.epoch <= limit.epoch and e.end[1] <= limit.offset]
        self.acknowledged = min(self.acknowledged, kept[-1].end if kept else START)
        if not self.log.durability.cut_pending:  # Otherwise a power loss may undo both cuts.
            self.before_cut = self.entries
        if crash_point is not None:
            crash_after(self.replica.disk, crash_point)
        try:
            self.log.truncate(limit)
            self.log.changes.finish_now()
            if crash_point is not None:
                self.replica.sync()
        except Crash:
            self.lose_power(None) if power else self.restart()
            self.epoch += 2
            return
        self.replica.disk.before_change = None
        if len(kept) < len(self.entries):
            self.epoch += 2  # A leader never truncates, so that epoch is over.
        self.entries = kept

    before_cut = ()

    @precondition(lambda self: self.sync_in_flight is None)
    @rule(checkpoint=st.booleans())
    def plan_sync(self, checkpoint):
        if checkpoint:
            self.log.durability.checkpoint()
        self.sync_in_flight = sync = self.log.durability.plan()
        for path in sync.paths:
            self.replica.disk.sync(path)

    @precondition(lambda self: self.sync_in_flight is not None)
    @rule()
    def finish_sync(self):
        self.log.durability.finish(self.sync_in_flight)
        self.sync_in_flight = None

    @rule()
    def finish_changes(self):
        self.log.changes.finish_now()

    @rule()
    def checkpoint(self):
        self.replica.checkpoint()

    @rule(syncing=st.booleans())
    def set_syncing(self, syncing):
        self.replica.syncing = syncing
        self.log.durability.set_syncing(syncing)

    @rule(suffix=st.sampled_from([".state", ".index"]))
    def stop_cleanly_and_lose_derived_files(self, suffix):
        self.replica.stop()
        for path in self.replica.paths(suffix)[::2]:
            self.replica.disk.remove(path)
        self.crash()

    @rule()
    def stop_cleanly_and_lose_power(self):
        self.replica.stop()
        self.replica.lose_power()
        self.crash()

    @rule()
    def crash(self):
        ends = self.ends
        self.restart()
        assert self.replica.trusted
        assert self.ends == ends

    @rule(crash_point=crash_points)
    def lose_power(self, crash_point):
        durability = self.log.durability
        synced = durability.synced
        if durability.cut_pending and self.before_cut:
            self.entries = self.before_cut
        self.replica.lose_power()
        if crash_point is not None:
            crash_after(self.replica.disk, crash_point)
            try:
                self.replica.open_store()
            except Crash:
                self.replica.lose_power()
            self.replica.disk.before_change = None
        self.restart()
        assert self.log.end >= min(synced, self.acknowledged)

    def restart(self):
        self.replica.start()
        self.sync_in_flight = None
        self.before_cut = ()
        self.epoch += 2
        if self.log.holes:  # Unsynced writes were torn, and later ones were not.
            assert not self.replica.trusted
            self.log.truncate(self.log.holes[0].start)
            self.replica.sync()
        if self.replica.trusted:
            assert self.log.end >= self.acknowledged
        del self.entries[self.ends.index(self.log.end) :]
        self.acknowledged = START

    @invariant()
    def acknowledge_what_is_held(self):
        self.acknowledged = max(self.acknowledged, self.log.durability.acknowledgeable_end)

    @invariant()
    def replicas_read_every_batch(self):
        assert self.log.end == self.ends[-1]
        position, copy = START, b""
        while position != self.log.end:
            run = self.log.read_from(position, 1500)
            position, copy = run.end, copy + run.data
        assert copy == b"".join(entry.data for entry in self.entries)
        assert not self.log.damaged

    @invariant()
    def retries_are_recognised(self):
        for producer in 1, 2:
            headers = self.batches_of(producer)
            assert (producer in self.log.producers.batches) == bool(headers)
            for header in headers[-IN_FLIGHT_MAX:]:
                assert self.log.producers.find_duplicate(header).base_offset == header.base_offset

    @rule(committed=numbers, max_bytes=st.sampled_from([1, 300, 1 << 20]), timestamp=numbers)
    def look_up(self, committed, max_bytes, timestamp):
        log, ends = self.log, self.ends
        log.high_watermark = limit = ends[-1 - committed % len(ends)]
        data = [entry for entry in self.entries if not entry.header.is_epoch_marker]
        for offset in reversed(range(log.end.offset + 1)):
            served = log.read_to_high_watermark(offset, max_bytes)
            visible = [e.data for e in data if offset < e.end.offset <= limit.offset]
            assert b"".join(visible).startswith(served)
            assert len(served) >= len(b"".join(visible[:1]))
        for before, entry in reversed(list(zip(ends, self.entries, strict=False))):
            assert log.contains(before)
            assert log.read_from(before, 1).data == entry.data
        for epoch in range(self.epoch + 1):
            assert log.epoch_end(epoch) == max(end for end in ends if end.epoch <= epoch)
        since = (e.header.base_offset for e in data if e.header.max_timestamp >= timestamp)
        assert log.first_batch_since(timestamp) == next(since, None)
        inspected = list(inspection.contents(log.disk, log.directory))
        assert not any(isinstance(f, inspection.Finding) and f.is_damage for f in inspected)


def test_a_power_loss_may_undo_two_cuts_that_were_not_synced():
    model = LogAgainstList()
    model.create(seed=0, segment_bytes=1, syncing=False)
    written = model.log.end
    model.append_to_a_full_disk()
    for epoch in (1, 0):
        model.truncate(epoch=epoch, back=0, crash_point=None, power=False)
    assert (model.log.end, model.log.durability.acknowledgeable_end) == (START, START)
    model.lose_power(crash_point=None)
    assert model.log.end == written
    model.replicas_read_every_batch()


@pytest.fixture
def dense_index(monkeypatch):
    monkeypatch.setattr(index, "INTERVAL_BYTES", 200)


@pytest.mark.usefixtures("dense_index")
class TestLogAgainstList(LogAgainstList.TestCase):
    settings = settings(
        max_examples=120,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
