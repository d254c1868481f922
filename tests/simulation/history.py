"""What is committed in one partition, kept apart from every log, to compare them with."""

from bisect import bisect_right
from typing import NamedTuple

from tests.simulation.transaction_scan import TransactionScan
from tinylog_raft.records.batch import CONTROL, intact_header, read_header
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.storage.position import START, Position


class ViolationError(AssertionError):
    pass


def require(is_true, invariant, *details):
    if not is_true:
        raise ViolationError(f"{invariant}: {', '.join(map(str, details))}")


class Batch(NamedTuple):
    producer_id: int  # -1 if it is not idempotent.
    sequence: int
    count: int
    data: bytes


def _epoch_starts(log, up_to):
    return [Position(m.epoch, m.offset) for m in log.epochs.markers if m.epoch <= up_to.epoch]


def _passes_through(starts, end, position):
    """Whether a log with these epoch starts and this end has `position` on its way."""
    if position == START:
        return True
    number = bisect_right(starts, position)
    if not number or starts[number - 1].epoch != position.epoch:
        return False
    return position.offset <= (starts[number].offset if number < len(starts) else end.offset)


def holds(log, position):
    """What retention took counts as held; `check_expiry` sees to that."""
    if position == log.end or position <= log.start:
        return True
    return _passes_through(_epoch_starts(log, log.end), log.end, position)


class History:
    def __init__(self, partition, settings):
        self.id, self.name = partition.id, partition.name
        self.is_majority = settings.commit == "majority"
        self.written = {}  # (epoch, base offset): Batch, for every append by any leader.
        self.batches = {}  # base offset: Batch, for those committed.
        self.records = []  # Those committed, by offset.
        self.transactions = TransactionScan()
        self.scan_may_differ = False  # From the transactions that the replicas can know of.
        self.compacts = settings.compacts
        self.settings = settings
        self.log_start = 0
        self.deleted_before = 0  # A client has asked to delete the records before this offset.
        self.sent_at = {}  # Batch: when it was first handed to a leader.
        self.compacted = set()
        self.has_lost_records = False
        self._newest = {}  # key: the offset of its last record that is plain or committed.
        self.end = START
        self.starts = []
        self.leaders = {}
        self.loss_is_possible = False  # It has acknowledged without syncing.
        self.was_damaged = False
        self.sequences_may_break = False
        self.given_up = set()
        self.lost_before_epoch = 0
        self.kept = {}  # node: how much of what is committed it was last seen to hold.
        self.furthest = {}  # node: the highest end that it ever had.
        self.replicas = partition.replicas
        # These are for a checker of what the records mean.
        self.on_record = self.on_batch = self.on_decided = self.on_loss = lambda *_: None
        self._least_min_isr = {}  # By epoch.
        self._next_sequences = {}

    @property
    def is_incomplete(self):
        return self.has_lost_records or bool(self.given_up)

    def note_copies(self, partition):
        least = self._least_min_isr.get(partition.epoch, partition.min_isr)
        self._least_min_isr[partition.epoch] = min(least, partition.min_isr)
        # An only copy takes writes around a hole, whose batches it cannot recognise.
        self.sequences_may_break |= self.was_damaged and len(partition.replicas) == 1

    def copies(self, nodes):
        """How many of these have ever had all that is committed."""
        return sum(self.furthest.get(node, START) >= self.end for node in nodes)

    def includes(self, position):
        return _passes_through(self.starts, self.end, position)

    def commit(self, log, node):
        require(holds(log, self.end), "logs agree below the high watermark", node, self.name)
        offset = self.end.offset
        self.end = log.high_watermark
        known = self.starts[-1].epoch if self.starts else 0
        self.starts += [start for start in _epoch_starts(log, self.end) if start.epoch > known]
        copies, least = self.copies(self.furthest), self._least_min_isr[self.end.epoch]
        require(copies >= least, "a commit has enough copies", self.name, self.end)
        while offset < self.end.offset:
            epoch = max(start for start in self.starts if start.offset <= offset).epoch
            require((epoch, offset) in self.written, "offsets are dense", self.name, offset)
            batch = self.batches[offset] = self.written[epoch, offset]
            self._check_sequence(batch, offset)
            for record in decode_batch(batch.data):
                record.offset += offset
                self.records.append(record)
                self.on_record(record)
            for offsets in self._scan(offset, batch):
                self.on_decided(offsets)
            self.on_batch()
            offset += batch.count

    def _check_sequence(self, batch, offset):
        header = read_header(batch.data)
        if batch.producer_id >= 0 and not (self.sequences_may_break or header.attributes & CONTROL):
            producer = batch.producer_id, header.producer_epoch
            expected = self._next_sequences.get(producer, 0)
            require(batch.sequence == expected, "each sequence is stored once, in order", offset)
            self._next_sequences[producer] = expected + batch.count

    def _scan(self, offset, batch):
        records = self.records[offset : offset + batch.count]
        decided = self.transactions.add(read_header(batch.data), records)
        for record in self.visible(self.records[at] for offsets in decided for at in offsets):
            self._newest[record.key] = max(self._newest.get(record.key, 0), record.offset)
        return decided

    def visible(self, records):
        """Those that are plain, or belong to a committed transaction."""
        return [record for record in records if self.transactions.is_visible(record.offset)]

    def roll_back(self, log, epoch):
        """Every copy of some committed records is gone, and the cluster has said so."""
        bounds = [*self.starts[1:], self.end]
        ends = (Position(a.epoch, b.offset) for a, b in zip(self.starts, bounds, strict=True))
        shared = [min(end, log.epoch_end(end.epoch)) for end in ends]
        before = self.end.offset
        self.end = max((p for p in shared if self.includes(p) and holds(log, p)), default=START)
        self.starts = [start for start in self.starts if start.epoch <= self.end.epoch]
        self.batches = {at: b for at, b in self.batches.items() if at < self.end.offset}
        self.given_up = {at for at in self.given_up if at < self.end.offset}
        del self.records[self.end.offset :]
        undecided, self.transactions = self.transactions.undecided, TransactionScan()
        for offset, batch in self.batches.items():
            self._scan(offset, batch)
        # Compaction may have applied a marker that is now lost.
        self.scan_may_differ |= self.compacts and bool(self.transactions.undecided - undecided)
        self.has_lost_records |= self.end.offset < before
        self.kept.clear()
        self.lost_before_epoch = epoch
        self.sequences_may_break |= self.end.offset < before
        self.on_loss()
        return before - self.end.offset

    def give_up(self, offsets):
        """An operator has accepted the loss of these damaged records."""
        self.given_up.update(offsets)
        self.scan_may_differ = True
        self.sequences_may_break = True
        self.on_loss()

    def check_expiry(self, log_start, settings, now):
        """The settings may have changed in the same step, so the old ones count too."""
        if log_start > max(self.log_start, self.deleted_before):
            last = self.batches[max(at for at in self.batches if at < log_start)]
            age_ms = 1000 * (now - self.sent_at[last]) + 1
            is_due = any(
                each.expires and (each.retention_bytes is not None or age_ms >= each.retention)
                for each in (self.settings, settings)
            )
            require(is_due, "nothing expires before it is due", self.name, log_start)
        self.log_start, self.settings = max(self.log_start, log_start), settings

    def is_next(self, expected, offset):
        """Whether no record that a `read_committed` reader must see lies between the two."""
        scan = self.transactions
        return expected <= offset and all(
            at in scan.markers
            or at in scan.aborted
            or (scan.markers and (at in self.given_up or self.may_drop(self.records[at])))
            for at in range(expected, offset)
        )

    def check_acknowledged(self, batch, offset):
        require(self.batches.get(offset) == batch, "an acknowledged write is committed", offset)

    def check_read(self, offset, data):
        """Returns the offset after what was read."""
        data, at = memoryview(data), 0
        while at < len(data):
            header = intact_header(data, at)
            require(
                header and not header.is_epoch_marker,
                "readers get sound batches",
                self.name,
                offset,
            )
            require(header.base_offset <= offset < header.end_offset, "offsets are dense", offset)
            self.check_stored(header, data[at : at + header.size])
            at, offset = at + header.size, header.end_offset
        return offset

    def check_stored(self, header, data):
        """A stored batch has the committed records of its offsets, less any it may have dropped."""
        first, end = header.base_offset, header.end_offset
        require(end <= self.end.offset, "only committed records are read", self.name, first)
        stored = {record.offset: record for record in decode_batch(data)}
        for offset in range(first, end):
            record = self.records[offset]
            if offset in stored:
                require(stored[offset] == record, "one value per offset, ever", self.name, offset)
            elif offset not in self.given_up and offset >= self.log_start:
                self.compacted.add(offset)
                require(self.may_drop(record), "no record is dropped unreplaced", self.name, offset)

    def may_drop(self, record):
        if not self.compacts:
            return False
        if not self.transactions.is_visible(record.offset):
            return record.offset not in self.transactions.undecided or self.has_lost_records
        if record.key is None:
            return False
        is_replaced = self._newest[record.key] > record.offset
        return is_replaced or record.value is None or self.has_lost_records

    def check_table(self, records, node):
        """Whatever each replica has compacted, a reader of it ends with the same values."""
        if self.compacts and not self.is_incomplete:
            found, expected = (
                _table(self.visible(each), self.log_start) for each in (records, self.records)
            )
            require(found == expected, "a deleted key stays deleted", node, self.name)


def _table(records, start):
    latest = {r.key: r.value for r in records if r.key is not None and r.offset >= start}
    return {key: value for key, value in latest.items() if value is not None}
