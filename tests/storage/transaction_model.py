"""Two replicas of a log with transactions, against a plain list of what was written."""

import itertools
import random
from dataclasses import dataclass
from typing import NamedTuple
from unittest.mock import patch

from tests.storage.replica import Replica
from tinylog_raft.core.api.led_partition import ReadResult
from tinylog_raft.errors import UnreadableError
from tinylog_raft.records.batch import HEADER_BYTES, TRANSACTIONAL, read_header, seal
from tinylog_raft.records.codec import Record, decode_batch, encode_batch
from tinylog_raft.records.markers import Serial, aborted_from, is_marker, marker
from tinylog_raft.records.runs import batches_in
from tinylog_raft.storage import compaction, isolation, retention, scrub
from tinylog_raft.storage.file_reader import NotInMemoryError
from tinylog_raft.storage.inspection import StoredBatch, contents
from tinylog_raft.storage.position import Position

PRODUCERS = 1, 2, 3
KEYS = b"a", b"b", b"c", b"d", None


def transactional(producer_id, epoch, sequence, *pairs):
    records = [Record(0, 1, key, value, []) for key, value in pairs]
    fields = {"producer_id": producer_id, "producer_epoch": epoch, "base_sequence": sequence}
    data = encode_batch(records, **fields)
    return memoryview(
        seal(read_header(data)._replace(attributes=TRANSACTIONAL), data[HEADER_BYTES:])
    )


def as_kafka_clients_read(data, aborted):
    """They skip a producer's transactional batches from a listed first offset to its next abort."""
    listed, skipping = sorted({(each.first_offset, each.producer_id) for each in aborted}), set()
    for header, batch in batches_in(data):
        while listed and listed[0][0] < header.end_offset:
            skipping.add(listed.pop(0)[1])
        if aborted_from(header) is not None:
            skipping.discard(header.producer_id)
        is_skipped = header.attributes & TRANSACTIONAL and header.producer_id in skipping
        if not (is_skipped or is_marker(header)):
            yield from decode_batch(batch)


def read_stable(log, offset, max_bytes):
    """The records of one `read_committed` read, and where it ends. None if damage hides them."""
    data, stable = log.read_to_high_watermark(offset, max_bytes), isolation.last_stable(log)
    headers = [header for header, _ in batches_in(data) if header.base_offset < stable]
    if (aborted := isolation.aborted_among(log, headers)) is None:
        return None
    data = memoryview(data)[: sum(header.size for header in headers)]
    visible = ReadResult(data, 0, 0, 0, aborted).visible()
    records = [record for _, batch in batches_in(visible) for record in decode_batch(batch)]
    assert records == list(as_kafka_clients_read(data, aborted.values()))
    return [record for record in records if record.offset >= offset], headers[-1].end_offset


def after_loads(replica, read, *args):
    """Run a read as the event loop does, which may wait for nothing."""
    reader, loads = replica.log.reader, []
    for _ in range(2):  # Until then, the newest bytes are taken to be in memory.
        replica.log.set_time(0)
    try:
        while len(loads) < 200:
            try:
                with reader:
                    return replica.disk.on_loop(read, *args)
            except NotInMemoryError as miss:
                loads.append(miss.load)
                reader.keep(miss.load)
                miss.load.run()
        raise AssertionError("a cold read never ends")
    finally:
        for load in loads:
            reader.release(load)


def compact(replica, may_merge=True, steps=None):
    for step in itertools.islice(compaction.Pass(replica.log, -1, may_merge).steps(), steps):
        if isinstance(step, str):
            replica.disk.sync(step)
        replica.log.changes.finish_now()


def spoil(replica, is_chosen):
    """Flip a bit in the last byte of each chosen batch."""
    for path in replica.paths():
        at = 0
        for header, _ in batches_in(replica.content(path)):
            at += header.size
            if not header.is_epoch_marker and is_chosen(header):
                replica.disk.flip(path, at - 1)


def find_holes(replica):
    position = replica.log.start
    while position is not None:
        position, _ = scrub.check_from(replica.log, position, 300)


@dataclass(eq=False)
class Transaction:
    serial: Serial
    after: int  # Its producer's previous marker is before this offset.
    offsets: list
    marker: int | None = None
    is_commit: bool = False
    following: Serial | None = None

    def is_open_at(self, end):
        return self.offsets and self.offsets[0] < end and not self.has_ended_at(end)

    def has_ended_at(self, end):
        return self.marker is not None and self.marker < end


class Written(NamedTuple):
    key: bytes | None
    value: bytes | None
    transaction: Transaction | None


class Model:
    """The leader is written to. The follower copies what is committed, whenever it is told to."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        sizes = [1, 300, 900, 1 << 20]
        self.leader, self.follower = (Replica(seed, segment_bytes=rng.choice(sizes)) for _ in "12")
        for replica in self.replicas:
            replica.disk.evict_pages(written_s=0, loaded_s=0)
        self.records = []  # By offset. A marker is None.
        self.transactions = []
        self.boundaries = [0]  # The offsets between batches.
        self.epoch = 0
        self.has_compacted = self.was_damaged = False
        self.begin_epoch()
        self.committed = self.log.end

    @property
    def replicas(self):
        return self.leader, self.follower

    @property
    def log(self):
        return self.leader.log

    def run(self, actions, steps):
        for action in self.rng.choices([*WRITING, *actions], k=steps):
            action(self)
            for replica in self.replicas:
                replica.log.high_watermark = min(self.committed, replica.log.end)
                self.check_state(replica.log)
            self.check_reads(self.rng.choice(self.replicas))

    # Writing.

    def begin_epoch(self):
        self.epoch += 1
        self.log.begin_epoch(self.epoch)

    def _current(self, producer_id):
        """A producer begins a transaction only once its last marker is committed."""
        own = [each for each in self.transactions if each.serial.producer_id == producer_id]
        if own and own[-1].marker is None:
            return own[-1]
        if own and not own[-1].has_ended_at(self.committed.offset):
            self.commit()
        serial, after = (
            (own[-1].following, own[-1].marker + 1) if own else (Serial(producer_id, 0), 0)
        )
        self.transactions.append(Transaction(serial, after, []))
        return self.transactions[-1]

    def _append(self, batch, records):
        self.log.append(memoryview(batch))
        self.records += records
        self.boundaries.append(len(self.records))

    def _pairs(self):
        rng, value = self.rng, b"%d.%d" % (self.epoch, len(self.records))
        return [
            (rng.choice(KEYS), rng.choice([value, value, None])) for _ in range(rng.randint(1, 2))
        ]

    def write_plain(self):
        pairs = self._pairs()
        batch = encode_batch([Record(0, 1, key, value, []) for key, value in pairs])
        self._append(batch, [Written(*pair, None) for pair in pairs])

    def write(self):
        for _ in range(self.rng.randint(1, 3)):
            current, pairs = self._current(self.rng.choice(PRODUCERS)), self._pairs()
            producer = current.serial[:2]
            owners = (record.transaction for record in self.records if record)
            sequence = sum(bool(each) and each.serial[:2] == producer for each in owners)
            current.offsets.append(len(self.records))
            batch = transactional(*producer, sequence, *pairs)
            assert self.log.producers.find_duplicate(read_header(batch)) is None
            self._append(batch, [Written(*pair, current) for pair in pairs])

    def end(self):
        """As a leader does, it takes an abort's first offset from the log's own state."""
        for producer_id in self.rng.sample(PRODUCERS, self.rng.randint(1, 3)):
            current = self._current(producer_id)
            current.marker, current.is_commit = len(self.records), self.rng.random() < 0.5
            current.following = current.serial.following(self.raises_epoch(current))
            opened = self.log.producers.transactions.open.get(producer_id)
            first = opened.first_offset if opened else current.marker
            self._append(marker(current.following, None if current.is_commit else first, 0), [None])

    def raises_epoch(self, transaction):
        return self.rng.random() < 0.3

    def commit(self):
        self.committed = self.log.high_watermark = self.log.end

    def copy(self):
        log = self.follower.log
        if log.end < self.log.start:
            retention.reset(log, retention.snapshot_before(self.log, self.log.segments[0]))
            log.changes.finish_now()
        while log.end < self.committed:
            run = self.log.read_from(log.end, 1)
            log.extend(run.data, run.headers, run.end)
        log.high_watermark = min(self.committed, log.end)

    def fail_over(self):
        self.commit()
        self.copy()
        self.leader, self.follower = self.follower, self.leader
        self.begin_epoch()

    def checkpoint(self):
        self.rng.choice(self.replicas).checkpoint()

    # What happens to a log.

    def truncate(self):
        end = self.rng.choice([at for at in self.boundaries if at >= self.committed.offset])
        after_loads(self.leader, self.log.truncate, Position(self.epoch, end))
        self.leader.sync()
        del self.records[end:], self.boundaries[self.boundaries.index(end) + 1 :]
        for each in self.transactions:
            each.offsets = [offset for offset in each.offsets if offset < end]
            each.marker = each.marker if each.has_ended_at(end) else None
        self.begin_epoch()

    def restart(self, replica=None):
        replica = replica or self.rng.choice(self.replicas)
        end = replica.log.end
        if self.rng.random() < 0.5:
            replica.stop()
        replica.start()
        assert replica.log.end == end

    def lose_power(self):
        """The follower drops what it cannot vouch for, and copies that again."""
        self.follower.lose_power()
        self.follower.start()
        if holes := self.follower.log.holes:
            self.follower.log.truncate(holes[0].start)
            self.follower.sync()

    def spoil_checkpoints(self, replica):
        for path in replica.paths(".state"):
            if self.rng.random() < 0.3 or not replica.disk.size(path):
                replica.disk.remove(path)
            elif self.rng.random() < 0.3:
                replica.disk.flip(path, self.rng.randrange(replica.disk.size(path)))

    def lose_checkpoints(self):
        replica = self.rng.choice(self.replicas)
        self.spoil_checkpoints(replica)
        if self.rng.random() < 0.5:
            self.restart(replica)

    def expire(self):
        self.copy()
        log = self.rng.choice(self.replicas).log
        retention.drop_before(log, self.rng.randint(0, self.committed.offset))
        log.changes.finish_now()

    def compact(self):
        rng, replica = self.rng, self.rng.choice(self.replicas)
        self.has_compacted = True
        replica.log.tombstones_before = min(each.log.compacted_to for each in self.replicas)
        replica.log.roll()
        replica.sync()
        with patch.object(compaction, "KEYS_MAX", rng.choice([2, 100, 100])):
            compact(replica, rng.random() < 0.6, rng.choice([None, None, rng.randrange(80)]))

    def damage_and_repair(self):
        """A start may find the damage, and then never learns which batches it hides."""
        if self.rng.random() < 0.5:
            self.fail_over()
        self.commit()
        self.copy()
        rng, replica, other = self.rng, self.follower, self.leader
        found = contents(replica.disk, replica.log.directory)
        headers = [item.header for item in found if isinstance(item, StoredBatch)]
        shared = [header for header in headers if header.base_offset >= other.log.start_offset]
        chosen = rng.sample(shared, min(len(shared), rng.randint(1, 3)))
        self.was_damaged = True
        replica.sync()
        spoil(replica, chosen.__contains__)
        if rng.random() < 0.6:
            self.spoil_checkpoints(replica)
            replica.start()
        find_holes(replica)
        self.copy()
        self.check_reads(replica)
        replica.mend_from(other, rng.choice([1, 1 << 20]))
        if rng.random() < 0.3:
            replica.start()
            find_holes(replica)
            replica.mend_from(other)
            self.copy()

    # Checking.

    def _first_offsets(self, log, end):
        """For each producer with an open transaction, the offsets that may pass for its first.

        Retention may have taken the real one, and after a repair only the marker before is known.
        """
        found = {}
        for each in self.transactions:
            if each.is_open_at(end):
                kept = [offset for offset in each.offsets if log.start_offset <= offset < end]
                lowest = each.after if self.was_damaged else each.offsets[0]
                found[each.serial.producer_id] = lowest, kept[0] if kept else None
        return found

    def check_state(self, log):
        state, high_watermark = log.producers.transactions, log.high_watermark.offset
        expected = self._first_offsets(log, log.end.offset)
        if log.end < self.committed and self.has_compacted:
            return  # It has yet to copy the markers of records that it got compacted.
        assert state.open.keys() <= expected.keys()
        for producer_id, (lowest, highest) in expected.items():
            if highest is not None:
                assert lowest <= state.open[producer_id].first_offset <= highest
        bounds = self._first_offsets(log, high_watermark).values()
        stable = isolation.last_stable(log)
        assert stable <= min([high_watermark, *(high for _, high in bounds if high is not None)])
        assert stable >= min([high_watermark, *(low for low, _ in bounds)]) or self.was_damaged
        ended = [each for each in self.transactions if each.has_ended_at(log.end.offset)]
        for last in {each.serial.producer_id: each for each in ended}.values():
            if last.marker >= log.start_offset:
                assert state.next_serial(last.serial.producer_id) == last.following

    def is_committed(self, record):
        owner = record and record.transaction
        return record and (
            not owner or (owner.is_commit and owner.has_ended_at(self.committed.offset))
        )

    def check_reads(self, replica):
        log, seen, unreadable = replica.log, {}, set()
        offset, stable = log.start_offset, isolation.last_stable(log)
        max_bytes = self.rng.choice([1, 400, 1 << 20])
        while offset < stable:
            try:
                found = after_loads(replica, read_stable, log, offset, max_bytes)
            except UnreadableError:
                found = None
            if found is None:
                assert log.damaged
                unreadable.add(offset)
                offset += 1
            else:
                seen |= {record.offset: (record.key, record.value) for record in found[0]}
                offset = found[1]
        committed = {n: each[:2] for n, each in enumerate(self.records) if self.is_committed(each)}
        assert seen.items() <= committed.items()
        newest = {key: offset for offset, (key, _) in committed.items()}
        due = {n: pair for n, pair in committed.items() if log.start_offset <= n < stable}
        for offset in due.keys() - seen.keys() - unreadable:
            key, value = due[offset]
            assert self.has_compacted
            assert key is not None
            assert newest[key] > offset or value is None
        if not unreadable and stable == self.committed.offset:
            assert _table(seen) == _table(due)


def _table(records):
    latest = dict(pair for _, pair in sorted(records.items()))
    return {key: value for key, value in latest.items() if None not in (key, value)}


WRITING = [
    *[Model.write] * 3,
    *[Model.end] * 3,
    *[Model.commit] * 2,
    Model.write_plain,
    Model.copy,
    Model.fail_over,
    Model.checkpoint,
]
