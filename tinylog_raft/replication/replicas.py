"""All the replicas on one node: each takes the role that the metadata gives it.

An OSError from a log stops that replica until the node restarts. It is never retried: after a
failed fsync the kernel may have dropped the bytes, and a second try would report success.
"""

import logging
from functools import partial

from tinylog_raft.errors import StorageError, UnreadableError
from tinylog_raft.metadata.commands import Suspect
from tinylog_raft.metadata.controller import LogEndReport
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication.admissions import Admissions
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.deleter import ThrottledDeleter
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.fetcher import ReplicaFetcher
from tinylog_raft.replication.follower import Follower
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.messages import (
    FetchPartition,
    PartitionData,
    ReplicaFetchRequest,
    ReplicaFetchResponse,
    SessionLost,
)
from tinylog_raft.replication.read_ahead import is_ready
from tinylog_raft.replication.syncer import Syncer
from tinylog_raft.replication.throttle import Throttle
from tinylog_raft.storage import retention
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import Run
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)


class Replicas:
    """Exists only once this start of the node has applied its own registration. By then it has
    applied every fence that an earlier start saw, so no promise needs storing anywhere else.
    """

    def __init__(self, context: Context, store: LogStore) -> None:
        self.store = store
        self.leaders: dict[int, Leader] = {}
        self.followers: dict[int, Follower] = {}
        self.fenced: dict[int, int] = {}  # The epoch of each that has no leader.
        self.without_room: set[int] = set()
        self.has_new_log_ends = False
        self.syncer = Syncer(context, store, self._on_synced, self.fail)
        self._context = context
        self._feeds: dict[NodeId, FetchSession] = {}
        self._pullers: dict[NodeId, ReplicaFetcher] = {}
        self._throttle = Throttle(context, self.offer)
        self._admissions = Admissions(context)
        self._shredder = ThrottledDeleter(context.effects, store.disk)
        self._learning: dict[int, int] = {}  # The move that each learner's log was begun for.
        self._just_read: dict[tuple[Log, Position], Run] = {}
        self._reporting: set[int] = set()
        self.update(sorted({*store.partition_ids, *context.machine.state.partitions}))

    # Roles.

    def update(self, partition_ids: list[int]) -> None:
        context, state = self._context, self._context.machine.state
        for node in state.members:
            if node != context.me and node not in self._feeds:
                self._feeds[node] = FetchSession(
                    context, node, partial(self._answer, node), self._news_for
                )
                self._pullers[node] = ReplicaFetcher(context, node)
        for partition_id in partition_ids:
            partition = state.partitions.get(partition_id)
            try:
                if partition and partition.involves(context.me):
                    self._take_role(partition)
                elif partition or state.was_deleted(partition_id):
                    self._delete(partition_id)
            except OSError as error:
                self.fail(partition_id, error)
        for node in self._feeds.keys() - state.members:
            del self._feeds[node], self._pullers[node]

    def _take_role(self, partition: Partition) -> None:
        context = self._context
        if partition.id in self.store.failed:
            return
        try:
            log = self.store.take(partition.id, partition.topic, partition.index)
            if context.me in partition.learners:
                self._begin_learning(partition, log)
        except StorageError:
            self.without_room.add(partition.id)
            return
        self.without_room.discard(partition.id)
        settings = context.machine.state.topics[partition.topic].settings
        log.segment_bytes = settings.segment_bytes
        copies_to_be = len(partition.target or partition.replicas)
        min_isr_to_be = context.machine.rule(partition).min_isr(settings, copies_to_be)
        one_copy_commits = 1 in (partition.min_isr, min_isr_to_be)
        syncs = settings.fsync == "always" or (settings.fsync == "auto" and one_copy_commits)
        # The copy that a learner replaces has long been on disk.
        log.durability.set_syncing(syncs or context.me in partition.learners, may_promise=syncs)
        self.syncer.consider(partition.id)
        role = self.leaders.get(partition.id) or self.followers.get(partition.id)
        carries_on = isinstance(role, Leader) and role.carries_on_in(partition)
        if role is None or (role.epoch != partition.epoch and not carries_on):
            self._leave_role(partition.id)
            self._begin_role(partition, log)
        if leader := self.leaders.get(partition.id):
            if leader.partition.isr != partition.isr:
                logger.info("%s: in sync are now %s", partition.name, list(partition.isr))
            leader.update(partition, settings)

    def _begin_learning(self, partition: Partition, log: Log) -> None:
        """A copy left from before may have a key whose tombstone the others have since dropped."""
        is_last_copy = partition.leader is None  # Perhaps.
        if self._learning.get(partition.id) != partition.move_epoch and not is_last_copy:
            self._leave_role(partition.id)
            if log.end != START:
                retention.reset(log, LogStartSnapshot())
            self.store.sync_names()
            self._learning[partition.id] = partition.move_epoch

    def _begin_role(self, partition: Partition, log: Log) -> None:
        context = self._context
        if partition.leader is None:
            self.fenced[partition.id] = partition.epoch
            self.has_new_log_ends = True
        elif partition.leader == context.me:
            settings = context.machine.state.topics[partition.topic].settings
            feed_to = self._feeds.__getitem__
            self.leaders[partition.id] = Leader(context, log, partition, settings, feed_to)
            logger.info(
                "%s: leading epoch %d from offset %d", partition.name, partition.epoch, log.end[1]
            )
            if partition.is_led_by_force:
                logger.warning(
                    "%s: no replica was known to be complete; records from offset %d on may "
                    "have been lost",
                    partition.name,
                    log.end.offset,
                )
        else:
            follower = Follower(partition.id, log, partition.leader, partition.epoch)
            self.followers[partition.id] = follower
            self._pullers[partition.leader].add(follower)

    def _leave_role(self, partition_id: int) -> None:
        self.fenced.pop(partition_id, None)
        if follower := self.followers.pop(partition_id, None):
            self._pullers[follower.leader].remove(follower)
        if leader := self.leaders.pop(partition_id, None):
            leader.close()

    def _delete(self, partition_id: int) -> None:
        self._leave_role(partition_id)
        self.without_room.discard(partition_id)
        self._learning.pop(partition_id, None)
        for feed in self._feeds.values():
            feed.forget(partition_id)
        if self.store.has(partition_id):
            has_moved = partition_id in self._context.machine.state.partitions
            remove = self._shredder.add if has_moved else self.remove_in_background
            remove(self.store.discard(partition_id))

    def remove_in_background(self, path: str) -> None:
        remove = partial(self.store.disk.remove_tree, path)
        self._context.effects.in_background(remove, _report_failed_removal)

    def fail(self, partition_id: int, error: OSError) -> None:
        partition = self._context.machine.state.partitions.get(partition_id)
        name = partition.name if partition else "a deleted partition"
        logger.error("%s: this replica stops, after a disk error: %s", name, error)
        if follower := self.followers.get(partition_id):
            self._pullers[follower.leader].withdraw(follower)
        self._leave_role(partition_id)
        if partition:
            self.store.fail(partition_id, str(error))
            self._report_suspect(partition)

    def _report_suspect(self, partition: Partition) -> None:
        """Have the cluster stop relying on this replica, if it still does."""
        me = self._context.me
        unchanged = self._context.machine.rule(partition).with_suspect(partition, me) == partition
        if not unchanged and partition.id not in self._reporting:
            self._reporting.add(partition.id)
            self._context.requests.add(
                Suspect(partition.id, me), lambda _: self._reporting.discard(partition.id)
            )

    def log_end_reports(self) -> list[LogEndReport]:
        self.has_new_log_ends = False
        logs, incarnation = self.store.logs, self._context.incarnation
        return [
            LogEndReport(key, epoch, incarnation, logs[key].end, logs[key].damaged)
            for key, epoch in self.fenced.items()
        ]

    # The leader's side of the fetch streams.

    def on_fetch(self, node: NodeId, fetch: ReplicaFetchRequest) -> None:
        if self._feeds[node].accept(fetch):
            for cursor in fetch.cursors:
                leader = self.leaders.get(cursor.partition_id)
                if leader and leader.epoch == cursor.epoch:
                    leader.on_cursor(node, fetch.session[0], cursor)

    def _answer(self, node: NodeId, wish: FetchPartition, max_bytes: int) -> PartitionData | None:
        leader, wanted = self.leaders.get(wish.partition_id), wish.wanted
        if leader is None or leader.epoch != wish.epoch or wanted is None:
            return None
        log = leader.log
        if wanted == log.end and wish.echo >= leader.echo.counter:
            return None
        if learner := leader.learners.get(node):
            max_bytes = min(max_bytes, self._throttle.room(wish.partition_id, learner))
            if not max_bytes:
                return None
        chunk = _news(leader)
        chunk.after, chunk.echo = wanted, leader.echo.counter
        batch_count, end = 1, log.end
        try:
            if leader.newest and leader.newest[0] == wanted:
                chunk.batches = leader.newest[1]
            elif log.contains(wanted):
                if learner:
                    offer = partial(self.offer, wish.partition_id)
                    if not is_ready(self._context.effects, log, wanted, max_bytes, learner, offer):
                        return None
                run = self._read(log, wanted, max_bytes)
                chunk.batches, batch_count, end = run.data, len(run.headers), run.end
            elif wanted < log.start:
                chunk.base = retention.base_of(log, log.segments[0])
            else:
                chunk.diverged = log.epoch_end(wanted.epoch)
        except UnreadableError:
            return None  # The wish stands until the hole is mended.
        except OSError as error:
            self.fail(wish.partition_id, error)
            return None
        if learner:
            self._throttle.spend(learner, len(chunk.batches), batch_count)
            if learner.keeps_up and end == log.end:
                self._throttle.rest(wish.partition_id, learner, end)
        return chunk

    def _read(self, log: Log, wanted: Position, max_bytes: int) -> Run:
        """Followers that keep up want the same bytes at the same moment."""
        key = log, wanted
        if (run := self._just_read.get(key)) is None:
            run = self._just_read[key] = log.read_from(wanted, max_bytes)
        return run

    def _news_for(self, wish: FetchPartition) -> PartitionData | None:
        leader = self.leaders.get(wish.partition_id)
        return _news(leader) if leader and leader.epoch == wish.epoch else None

    def offer(self, partition_id: int) -> None:
        for feed in self._feeds.values():
            feed.offer(partition_id)

    # The follower's side.

    def on_fetched(self, node: NodeId, reply: ReplicaFetchResponse) -> None:
        puller = self._pullers[node]
        if not puller.accept(reply):
            return
        for chunk in reply.chunks:
            follower = puller.followers.get(chunk.partition_id)
            if follower is None or follower.epoch != chunk.epoch:
                continue  # From a leader that has since been fenced.
            end = follower.log.end
            try:
                follower.on_chunk(chunk)
            except OSError as error:
                self.fail(chunk.partition_id, error)
                continue
            if chunk.after is not None:
                puller.tell(follower)
                self.syncer.consider(chunk.partition_id)
            if follower.log.end < end:
                name = self._context.machine.state.partitions[chunk.partition_id].name
                cut = follower.log.end.offset
                logger.info("%s: cut from offset %d to %d, to match its leader", name, end[1], cut)

    def on_session_lost(self, node: NodeId, message: SessionLost) -> None:
        if message.session == self._pullers[node].session:
            self._pullers[node].restart()

    def on_receiving(self, node: NodeId) -> None:
        self._pullers[node].on_receiving()

    def on_connected(self, node: NodeId) -> None:
        self._pullers[node].restart()

    # Time, and the disk.

    def _on_synced(self, partition_id: int) -> None:
        if leader := self.leaders.get(partition_id):
            leader.on_held()
        elif (follower := self.followers.get(partition_id)) and follower.has_news:
            self._pullers[follower.leader].tell(follower)

    def tick(self) -> None:
        self._shredder.tick()
        for feed in self._feeds.values():
            feed.tick()
        for puller in self._pullers.values():
            puller.tick()

    def reconcile(self) -> None:
        """The slower round, over every replica."""
        partitions = self._context.machine.state.partitions
        heard = {self._context.me, *(node for node, feed in self._feeds.items() if feed.is_lively)}
        for partition_id, leader in list(self.leaders.items()):
            if (
                leader.is_at_rest
                and not self._context.stopping
                and heard.issuperset(leader.partition.replicas)
            ):
                continue
            try:
                leader.reconcile()
                self.syncer.consider(partition_id)
            except OSError as error:
                self.fail(partition_id, error)
        self._admissions.reconcile(self.leaders.values())
        for follower in self.followers.values():
            if follower.has_news:
                follower.disk_is_full = False
                self._pullers[follower.leader].tell(follower)
        damaged = [key for key, log in self.store.logs.items() if log.damaged]
        for partition_id in (*damaged, *self.store.failed, *sorted(self.without_room)):
            partition = partitions.get(partition_id)
            # A forced leader was already the best that there is.
            if partition and not (partition_id in self.leaders and partition.is_led_by_force):
                self._report_suspect(partition)
        self.update(sorted(self.without_room))
        self.syncer.checkpoint_some()

    def flush(self) -> None:
        for feed in self._feeds.values():
            feed.flush()
        if self._just_read:
            self._just_read.clear()
        for puller in self._pullers.values():
            puller.flush()
        self.syncer.flush()


def _news(leader: Leader) -> PartitionData:
    log = leader.log
    return PartitionData(
        leader.partition.id,
        leader.epoch,
        log.high_watermark,
        tombstones_before=log.tombstones_before,
    )


def _report_failed_removal(error: OSError | None) -> None:
    if error and not isinstance(error, FileNotFoundError):
        logger.warning("cannot remove deleted records until the next start: %s", error)
