"""The invariants, checked after every step against a record of what was committed.

The checker asks no production rule what is safe. It looks at logs and at the metadata.
"""

from functools import partial

from tests.simulation.group_history import GROUP, GroupHistory
from tests.simulation.history import Batch, History, ViolationError, holds, require
from tests.simulation.isolation import check_open
from tests.simulation.transaction_history import TransactionHistory
from tinylog_raft.errors import TinylogError
from tinylog_raft.protocol.groups import TOPIC as GROUPS_TOPIC
from tinylog_raft.protocol.transactions import TOPIC as TRANSACTIONS_TOPIC
from tinylog_raft.records.partitioning import partition_for_key
from tinylog_raft.storage.position import START

__all__ = ["Batch", "Checker", "ViolationError", "require"]


class Checker:
    def __init__(self, sim):
        self.histories = {}
        self.group = None  # A `GroupHistory`, once the groups' topic exists.
        self.transactions = TransactionHistory(sim)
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
        node.disk.failed_syncs.clear()
        partitions = node.core.partitions
        partitions.write = partial(self._note_write, partitions.write)
        for history in self.histories.values():
            log = node.store.logs.get(history.id)
            kept = history.kept.get(node, START)
            if log is None or not holds(log, kept):
                excused = node.may_have_lost_data or history.was_damaged or kept == START
                excused |= history.id in node.store.failed or kept.offset < history.log_start
                require(excused, "a restart keeps committed records", node, history.name, kept)
                history.kept.pop(node, None)

    def _note_write(self, write, leader, data, header, *rest):
        """Record where each batch is appended, whoever appends it."""
        history = self.histories.get(leader.partition.id)
        if history is None:  # Its topic is deleted, and this node has yet to hear of that.
            return write(leader, data, header, *rest)
        at_offset_zero = bytes(8) + data[8:]
        batch = Batch(header.producer_id, header.base_sequence, header.record_count, at_offset_zero)
        place = leader.epoch, leader.log.end.offset
        history.written[place] = batch  # First, since the node may die in the middle of the write.
        history.sent_at.setdefault(batch, self._sim.clock.now)
        try:
            return write(leader, data, header, *rest)
        except TinylogError:
            del history.written[place]
            raise

    def after_step(self, node, completed=True):
        core = node.core
        metadata_log = core.metadata_log
        if metadata_log.raft.is_leader:
            term = metadata_log.raft.term
            require(self.raft_leaders.setdefault(term, node) is node, "one controller a term", term)
        while node.disk.failed_syncs:
            path = node.disk.failed_syncs.pop()
            in_use = [log for log in node.store.logs.values() if f"{log.directory}/" in path]
            require(not (in_use and completed), "a failed sync stops its replica", node, path)
        is_news = completed and metadata_log.applied_index > self._index
        if is_news:
            self._on_metadata(core)
        for history in self.histories.values():
            log = node.store.logs.get(history.id)
            leader = core.replicas and core.replicas.leaders.get(history.id)
            seen = log and (
                id(log),
                log.end,
                log.high_watermark,
                log.revision,
                leader and leader.epoch,
            )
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
        self._index, self.state = core.metadata_log.applied_index, core.state
        self._sim.membership.on_metadata(self.state)
        for key in [key for key in self.histories if key not in self.state.partitions]:
            del self.histories[key]
        for key, partition in self.state.partitions.items():
            settings = self.state.topics[partition.topic].settings
            if key not in self.histories:
                self.histories[key] = history = History(partition, settings)
                history.on_decided = partial(self.transactions.on_decided, history)
                if partition.topic in (GROUPS_TOPIC, TRANSACTIONS_TOPIC):
                    self._on_internal_partition(partition, settings)
            history = self.histories[key]
            require(partition.log_start <= history.end.offset, "only committed records expire", key)
            history.check_expiry(partition.log_start, settings, self._sim.clock.now)
            history.note_copies(partition)
            history.kept = {n: at for n, at in history.kept.items() if n.id in partition.replicas}
            self._check_dropped(history, partition)
            syncs = settings.fsync == "always" or (settings.fsync, partition.min_isr) == ("auto", 1)
            history.loss_is_possible |= not syncs

    def _on_internal_partition(self, partition, settings):
        self._sim.partition_ids += (partition.id,)
        history = self.histories[partition.id]
        if partition.topic == TRANSACTIONS_TOPIC:
            require(settings.fsync == "always", "decisions are synced")
            self.transactions.coordinator_logs.append(history)
            return
        require(settings.fsync == "always", "offsets are synced")
        self.transactions.group_logs.append(history)
        if partition.index == partition_for_key(GROUP.encode(), settings.partitions):
            self.group = GroupHistory(history, self.transactions.on_group_record)

    def _check_dropped(self, history, partition):
        dropped, history.replicas = (
            set(history.replicas) - set(partition.replicas),
            partition.replicas,
        )
        if dropped and not any(member.lost for member in self.state.members.values()):
            copies = history.copies(self._sim.nodes[node - 1] for node in partition.replicas)
            # `min_isr` may have been raised since, but by default it is the least that was due.
            is_enough = copies >= min(partition.min_isr, len(partition.replicas), 2)
            require(is_enough, "a move leaves enough copies", history.name, dropped, partition)

    def _check_leader(self, history, node, leader):
        history.note_copies(leader.partition)
        who = node, node.core.context.incarnation
        is_new = leader.epoch not in history.leaders
        require(history.leaders.setdefault(leader.epoch, who) == who, "one leader per epoch", who)
        if not is_new:
            return
        counts = self._sim.counts
        counts["steps of moves" if leader.partition.led_since else "partition elections"] += 1
        forced = leader.partition.forced
        is_forced = forced and forced.epoch == leader.epoch
        counts["elections with no safe candidate"] += bool(is_forced)
        if leader.epoch < history.end.epoch or holds(leader.log, history.end):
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
        require(log.start_offset <= history.log_start, "nothing expires unagreed", node, log.start)
        kept = history.kept.get(node, START)
        # To go on from its leader's base, a replica first drops the expired records that it has.
        if log.end == START and 0 < history.log_start >= kept.offset:
            history.kept[node] = kept = START
        require(holds(log, kept), "committed records are never truncated", node, history.name, kept)
        if log.high_watermark.epoch >= history.lost_before_epoch and completed:
            if log.high_watermark > history.end:
                history.commit(log, node)
            agrees = history.includes(log.high_watermark)
            require(agrees, "logs agree below the high watermark", node, history.name)
            if log.end == history.end:
                check_open(history, node, log)
        for other in self._sim.nodes:
            other_log = other.store and other.store.logs.get(history.id)
            is_due = other_log and history.kept.get(other) != history.end
            if is_due and self._is_replica(other, history):
                if holds(other_log, history.end):
                    history.kept[other] = history.end
                elif history.includes(other_log.end):
                    history.kept[other] = other_log.end

    def _is_replica(self, node, history):
        """A learner may start its log afresh, until it hears that it is one no longer."""
        views = [self.state, node.core.state] if node.core.replicas else [self.state]
        partitions = [view.partitions.get(history.id) for view in views]
        is_known = node.core.replicas or node in history.kept
        return is_known and all(p and node.id in p.replicas for p in partitions)

    def _check_electable(self, history):
        partition = self.state.partitions[history.id]
        if partition.forced and partition.forced.epoch > max(
            history.end.epoch, history.lost_before_epoch
        ):
            return  # Judged when its leader begins.
        if history.is_majority:
            # Until a move is finished, every election hears enough of the former replicas.
            replicas = partition.former or partition.replicas
            relied_on = [n for n in replicas if n not in partition.suspects]
            may_lack = (len(replicas) - 1) // 2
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
        return not holds(log, history.end) if log else history.end != START
