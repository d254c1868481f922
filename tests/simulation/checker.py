"""The invariants, checked after every step against a record of what was committed.

The checker asks no production rule what is safe. It looks at logs and at the metadata.
"""

from bisect import bisect_right
from typing import NamedTuple

from tinylog_raft.records.batch import CHECKED_FROM, intact_header
from tinylog_raft.storage.position import START, Position


class ViolationError(AssertionError):
    pass


def require(holds, invariant, *details):
    if not holds:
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


def _holds(log, position):
    return _passes_through(_epoch_starts(log, log.end), log.end, position)


class History:
    """What is committed in one partition."""

    def __init__(self, partition, settings):
        self.id, self.name = partition.id, partition.name
        self.is_majority = settings.commit == "majority"
        self.written = {}  # (epoch, base offset): Batch, for every append by any leader.
        self.batches = {}  # base offset: Batch, for those committed.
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
        self.least_min_isr = partition.min_isr
        self._next_sequences = {}

    def includes(self, position):
        return _passes_through(self.starts, self.end, position)

    def commit(self, log, node):
        require(_holds(log, self.end), "logs agree below the high watermark", node, self.name)
        offset = self.end.offset
        self.end = log.high_watermark
        self.starts = _epoch_starts(log, self.end)
        copies = sum(end >= self.end for end in self.furthest.values())
        require(copies >= self.least_min_isr, "a commit has enough copies", self.name, self.end)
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
            offset += batch.count

    def roll_back(self, log, epoch):
        """Every copy of some committed records is gone, and the cluster has said so."""
        bounds = [*self.starts[1:], self.end]
        ends = (Position(a.epoch, b.offset) for a, b in zip(self.starts, bounds, strict=True))
        shared = [min(end, log.epoch_end(end.epoch)) for end in ends]
        before = self.end.offset
        self.end = max((p for p in shared if self.includes(p) and _holds(log, p)), default=START)
        self.starts = [start for start in self.starts if start.epoch <= self.end.epoch]
        self.batches = {at: b for at, b in self.batches.items() if at < self.end.offset}
        self.given_up = {at for at in self.given_up if at < self.end.offset}
        self.kept.clear()
        self.lost_before_epoch = epoch
        self.sequences_may_break |= self.end.offset < before
        return before - self.end.offset

    def check_acknowledged(self, batch, offset):
        require(self.batches.get(offset) == batch, "an acknowledged write is committed", offset)

    def check_read(self, offset, data):
        """Returns the offset after what was read."""
        data, at = memoryview(data), 0
        while at < len(data):
            header = intact_header(data, at)
            require(header and not header.is_marker, "readers get sound batches", self.name, offset)
            require(header.base_offset <= offset < header.end_offset, "offsets are dense", offset)
            self.check_stored(header, data[at : at + header.size])
            at, offset = at + header.size, header.end_offset
        return offset

    def check_stored(self, header, data):
        offset = header.base_offset
        if not header.record_count:
            require(offset in self.given_up, "only an operator gives records up", offset)
            return
        require(offset in self.batches, "only committed records are read", self.name, offset)
        is_same = self.batches[offset].data[CHECKED_FROM:] == data[CHECKED_FROM:]
        require(is_same, "one value per offset, ever", self.name, offset)


class Checker:
    def __init__(self, sim):
        self.histories = {}
        self.state = None  # The newest metadata that any node has applied.
        self.after_this_step = []
        self.loss_was_accepted = False  # By an operator, or by `unclean_election`.
        self._sim = sim
        self._index = 0
        self.raft_leaders = {}
        self._seen = {}

    def history(self, partition_id):
        return self.histories[partition_id]

    def on_start(self, node):
        for history in self.histories.values():
            log = node.store.logs.get(history.id)
            kept = history.kept.get(node, START)
            if log is None or not _holds(log, kept):
                excused = node.may_have_lost_data or history.was_damaged or kept == START
                excused |= history.id in node.store.failed
                require(excused, "a restart keeps committed records", node, history.name, kept)
                history.kept.pop(node, None)

    def after_step(self, node, completed=True):
        core = node.core
        agreement = core.agreement
        if agreement.raft.is_leader:
            term = agreement.raft.term
            require(self.raft_leaders.setdefault(term, node) is node, "one controller a term", term)
        is_news = completed and agreement.applied_index > self._index
        if is_news:
            self._on_metadata(core)
        for history in self.histories.values():
            log = node.store.logs.get(history.id)
            leader = core.replicas and core.replicas.leaders.get(history.id)
            seen = log and (id(log), log.end, log.high_watermark, leader and leader.epoch)
            if log and self._seen.get((node.id, history.id)) != seen:
                self._seen[node.id, history.id] = seen
                if leader:
                    self._check_leader(history, node, leader)
                self._check_log(history, node, log, completed)
            elif not is_news:
                continue
            if completed:
                self._check_electable(history)
        while self.after_this_step:
            self.after_this_step.pop(0)()

    def _on_metadata(self, core):
        self._index, self.state = core.agreement.applied_index, core.state
        for key in [key for key in self.histories if key not in self.state.partitions]:
            del self.histories[key]
        for key, partition in self.state.partitions.items():
            settings = self.state.topics[partition.topic].settings
            if key not in self.histories:
                self.histories[key] = History(partition, settings)
            history = self.histories[key]
            history.least_min_isr = min(history.least_min_isr, partition.min_isr)
            syncs = settings.fsync == "always" or (settings.fsync, partition.min_isr) == ("auto", 1)
            history.loss_is_possible |= not syncs

    def _check_leader(self, history, node, leader):
        who = node, node.core.context.incarnation
        is_new = leader.epoch not in history.leaders
        require(history.leaders.setdefault(leader.epoch, who) == who, "one leader per epoch", who)
        if not is_new:
            return
        counts = self._sim.counts
        counts["partition elections"] += 1
        forced = leader.partition.forced
        is_forced = forced and forced.epoch == leader.epoch
        counts["elections with no safe candidate"] += bool(is_forced)
        if leader.epoch < history.end.epoch or _holds(leader.log, history.end):
            return
        details = node, history.name, leader.log.end, history.end
        # A forced leader that died at once passes its shorter log on under a later epoch.
        was_forced = forced and forced.epoch > history.end.epoch
        require(was_forced, "a leader holds everything committed", *details)
        if not self.loss_was_accepted:
            may_lose = history.loss_is_possible or history.was_damaged
            require(may_lose, "a synced acknowledgement survives", *details)
            holders = [other for other, kept in history.kept.items() if kept == history.end]
            holders = [other for other in holders if not other.may_have_lost_data]
            require(not holders, "nothing is lost while a copy exists", holders, *details)
        if history.roll_back(leader.log, forced.epoch):
            counts["reported losses, with every copy destroyed"] += 1

    def _check_log(self, history, node, log, completed):
        history.furthest[node] = max(history.furthest.get(node, START), log.end)
        kept = history.kept.get(node, START)
        require(
            _holds(log, kept), "committed records are never truncated", node, history.name, kept
        )
        if log.high_watermark.epoch >= history.lost_before_epoch and completed:
            if log.high_watermark > history.end:
                history.commit(log, node)
            agrees = history.includes(log.high_watermark)
            require(agrees, "logs agree below the high watermark", node, history.name)
        for other in self._sim.nodes:
            other_log = other.store and other.store.logs.get(history.id)
            if other_log and history.kept.get(other) != history.end:
                if _holds(other_log, history.end):
                    history.kept[other] = history.end
                elif history.includes(other_log.end):
                    history.kept[other] = other_log.end

    def _check_electable(self, history):
        partition = self.state.partitions[history.id]
        if partition.forced and partition.forced.epoch > max(
            history.end.epoch, history.lost_before_epoch
        ):
            return  # Judged when its leader begins.
        if history.is_majority:
            relied_on = [n for n in partition.replicas if n not in partition.suspects]
            may_lack = len(partition.replicas) - partition.min_isr
        else:
            relied_on, may_lack = partition.isr + partition.elr, 0
        lacking = [n for n in relied_on if self._lacks(history, self._sim.nodes[n - 1])]
        require(
            len(lacking) <= may_lack,
            "every electable replica holds everything committed",
            *(history.name, lacking, history.end, partition),
        )

    def _lacks(self, history, node):
        """A replica that is down, or is about to be declared suspect, is judged later."""
        if not node.core or history.id in node.store.failed:
            return False
        if not node.core.context.incarnation and history.id not in node.store.trusted:
            return False
        log = node.store.logs.get(history.id)
        return not _holds(log, history.end) if log else history.end != START
