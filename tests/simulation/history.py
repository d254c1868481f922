"""What is committed in one partition, kept apart from every log, to compare them with."""

from bisect import bisect_right
from typing import NamedTuple

from tinylog_raft.records.batch import intact_header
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
    return position <= log.start or _passes_through(_epoch_starts(log, log.end), log.end, position)


class History:
    def __init__(self, partition, settings):
        self.id, self.name = partition.id, partition.name
        self.is_majority = settings.commit == "majority"
        self.written = {}  # (epoch, base offset): Batch, for every append by any leader.
        self.batches = {}  # base offset: Batch, for those committed.
        self.records = []  # Those committed, by offset.
        self.compacts = settings.compacts
        self.settings = settings
        self.log_start = 0
        self.sent_at = {}  # Batch: when it was first handed to a leader.
        self.compacted = set()
        self.has_lost_records = False
        self._newest = {}  # key: offset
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
        self.on_record = self.on_batch = self.on_loss = lambda *_: None
        self._least_min_isr = {}  # By epoch.
        self._next_sequences = {}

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
            if batch.producer_id >= 0 and not self.sequences_may_break:
                expected = self._next_sequences.get(batch.producer_id, 0)
                require(
                    batch.sequence == expected, "each sequence is stored once, in order", offset
                )
                self._next_sequences[batch.producer_id] = expected + batch.count
            for record in decode_batch(batch.data):
                record.offset += offset
                self.records.append(record)
                self._newest[record.key] = record.offset
                self.on_record(record)
            self.on_batch()
            offset += batch.count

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
        self.has_lost_records |= self.end.offset < before
        self.kept.clear()
        self.lost_before_epoch = epoch
        self.sequences_may_break |= self.end.offset < before
        self.on_loss()
        return before - self.end.offset

    def give_up(self, offsets):
        """An operator has accepted the loss of these damaged records."""
        self.given_up.update(offsets)
        self.sequences_may_break = True
        self.on_loss()

    def check_expiry(self, log_start, settings, now):
        """The settings may have changed in the same step, so the old ones count too."""
        if log_start > self.log_start:
            last = self.batches[max(at for at in self.batches if at < log_start)]
            age_ms = 1000 * (now - self.sent_at[last]) + 1
            is_due = any(
                each.expires and (each.retention_bytes is not None or age_ms >= each.retention)
                for each in (self.settings, settings)
            )
            require(is_due, "nothing expires before it is due", self.name, log_start)
        self.log_start, self.settings = max(self.log_start, log_start), settings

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
                require(
                    self._may_drop(record), "no record is dropped unreplaced", self.name, offset
                )

    def _may_drop(self, record):
        if not self.compacts or record.key is None:
            return False
        is_replaced = self._newest[record.key] > record.offset
        return is_replaced or record.value is None or self.has_lost_records

    def check_table(self, records, node):
        """Whatever each replica has compacted, a reader of it ends with the same values."""
        if self.compacts and not (self.has_lost_records or self.given_up):
            found, expected = (_table(r, self.log_start) for r in (records, self.records))
            require(found == expected, "a deleted key stays deleted", node, self.name)


def _table(records, start):
    latest = {r.key: r.value for r in records if r.key is not None and r.offset >= start}
    return {key: value for key, value in latest.items() if value is not None}
