"""What each transactional producer did and was told, to compare the logs and the readers with.

A transaction's outcome shows in many places: in an answer, in each partition's marker, and in a
group's offsets. The first of them fixes it, and all the others have to agree.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from tests.simulation.history import require
from tinylog_raft.coordinators.groups.stored import OffsetKey, PendingOffsetKey, decode_offset


@dataclass(eq=False)
class Transaction:
    name: str  # Its transactional id, which also names the group that has its offsets.
    number: int  # It is sent as the metadata of its offsets.
    inputs: range  # The input that it has transformed. If that is empty, it sends no offsets.
    may_commit: bool = False  # Its producer has asked for a commit.
    is_committed: bool | None = None
    # For each batch that is not visible yet, its `History` and that one's epoch when it was sent.
    unseen: dict = field(default_factory=dict, repr=False)


class TransactionHistory:
    """It ignores batches and groups that no `begin` has named, such as a scenario's."""

    def __init__(self, sim):
        self.positions = {}  # name: the end of the input of its committed transactions.
        self.pending = {}  # The records of the pending offsets in the groups' topic.
        self.coordinator_logs, self.group_logs = [], []
        self._sim = sim
        self._transactions = []
        self._by_batch = {}  # (History, Batch): its transaction, and the epoch when it was sent.
        self._stored = defaultdict(dict)  # name: the committed offset of each of its partitions.

    @property
    def has_decisions(self):
        """False once the coordinator has lost records. It may then decide a transaction twice."""
        return not any(history.is_incomplete for history in self.coordinator_logs)

    @property
    def has_offsets(self):
        return self.has_decisions and not any(h.is_incomplete for h in self.group_logs)

    # What producers do.

    def begin(self, name, inputs):
        self.positions.setdefault(name, 0)
        self._transactions.append(Transaction(name, len(self._transactions), inputs))
        return self._transactions[-1]

    def on_sent(self, transaction, batch, history):
        self._by_batch[history, batch] = transaction, history.end.epoch
        transaction.unseen[history, batch] = history, history.end.epoch

    def on_outcome(self, transaction, is_committed, where):
        if is_committed:
            require(
                transaction.may_commit, "only what was asked for is committed", transaction, where
            )
        if transaction.is_committed is None:
            transaction.is_committed = is_committed
            self._sim.counts[f"transactions: {'committed' if is_committed else 'aborted'}"] += 1
            if is_committed and transaction.inputs:
                self._advance(transaction)
        agrees = transaction.is_committed == is_committed or not self.has_decisions
        require(agrees, "a transaction is all or nothing", transaction, where)

    def _advance(self, transaction):
        position = self.positions[transaction.name]
        is_next = transaction.inputs.start == position or not self.has_offsets
        require(is_next, "each input is transformed exactly once", transaction, position)
        self.positions[transaction.name] = transaction.inputs.stop

    # What the logs commit.

    def on_decided(self, history, offsets):
        batch = history, history.batches[offsets.start]
        if batch not in self._by_batch or history.scan_may_differ:
            return
        transaction, epoch = self._by_batch[batch]
        where = history.name, offsets.start
        if history.transactions.is_visible(offsets.start):
            transaction.unseen.pop(batch, None)
            self.on_outcome(transaction, True, where)
        elif not self._may_lack(history, epoch):
            self.on_outcome(transaction, False, where)

    def _may_lack(self, history, epoch):
        """Whether the partition may lack a batch that was sent in this epoch, or its marker."""
        forced = self._sim.checker.state.partitions[history.id].forced
        return history.scan_may_differ or (forced is not None and forced.epoch > epoch)

    def on_group_record(self, key, value):
        if isinstance(key, PendingOffsetKey):
            self.pending.pop(key, None)
            self.pending |= {key: value} if value else {}
        elif isinstance(key, OffsetKey) and key.group in self.positions:
            offset = decode_offset(value)
            self._on_offset(offset, "the group's log")
            self._stored[key.group][key.partition] = offset.offset

    def _on_offset(self, offset, where):
        self.on_outcome(self._transactions[int(offset.metadata)], True, where)

    # What readers get.

    def begin_fetch(self, name, places):
        """Return the check for the answer to a fetch of stable offsets that is sent now."""
        pending = {key: value for key, value in self.pending.items() if key.group == name}
        return partial(self._check_offsets, places, self.positions.get(name, 0), pending)

    def _check_offsets(self, places, least, pending, found):
        """An unstable offset is None."""
        for key, value in pending.items() if self.has_offsets else ():
            if self.pending.get(key) == value:
                is_unstable = found.get((key.topic, key.partition), True) is None
                require(is_unstable, "a pending offset is reported as unstable", key, found)
        for place in places:
            if offset := found.get(place):
                self._on_offset(offset, "an offset fetch")
            if found.get(place, True) and self.has_offsets:
                is_fresh = (offset.offset if offset else 0) >= least
                require(is_fresh, "a stable offset covers all committed output", found, least)

    def check_visible(self, history, offset):
        """This holds whatever has been lost."""
        base = next(at for at in range(offset, -1, -1) if at in history.batches)
        if sent := self._by_batch.get((history, history.batches[base])):
            transaction = sent[0]
            is_committed = transaction.is_committed is not False or not self.has_decisions
            details = history.name, offset, transaction
            require(transaction.may_commit and is_committed, "nothing aborted is read", *details)

    def check_complete(self, places):
        """Call this once no transaction is open."""
        for transaction in self._transactions:
            if transaction.is_committed and self.has_decisions:
                lacking = [
                    sent for sent in transaction.unseen.values() if not self._may_lack(*sent)
                ]
                require(not lacking, "a committed transaction is wholly visible", transaction)
                self._sim.counts["transactions: cut short by a reported loss"] += bool(
                    transaction.unseen
                )
        for name, position in self.positions.items() if self.has_offsets else ():
            stored = [self._stored[name].get(place.partition, 0) for place in places]
            require(set(stored) == {position}, "offsets and output agree", name, stored, position)
