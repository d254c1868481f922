"""All the replicas on one node, each in the role that the metadata gives it.

An OSError from a log stops that replica until the node restarts. The operation is never retried:
after a failed fsync the kernel may have dropped the bytes, and a second try would report success.
"""

import logging

from tinylog_raft.errors import StorageError, invariant
from tinylog_raft.metadata.commands import Suspect
from tinylog_raft.metadata.elections import LogEndReport
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.replication import backlog, sweep
from tinylog_raft.replication.admissions import Admissions
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.deleter import Deleter, ThrottledDeleter
from tinylog_raft.replication.fetch_server import FetchServer
from tinylog_raft.replication.fetcher import ReplicaFetcher
from tinylog_raft.replication.follower import Follower
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.messages import ReplicaFetchResponse, SessionLost
from tinylog_raft.replication.syncer import Syncer
from tinylog_raft.storage import retention
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.log_start_snapshot import LogStartSnapshot
from tinylog_raft.storage.position import START
from tinylog_raft.storage.store import LogStore

logger = logging.getLogger(__name__)


class Replicas:
    """Makes each replica on this node a leader, a follower or fenced, as the metadata says.

    It also deletes the replicas that the node no longer has, and reports those that fail. It passes
    fetch requests to the `FetchServer`, and responses to the `ReplicaFetcher` for their sender.

    It is created only after this start of the node has applied its own registration. By then the
    node has applied every fence that an earlier start saw, so no epoch needs storing elsewhere.
    """

    def __init__(self, context: Context, store: LogStore) -> None:
        self.store = store
        # A partition is in at most one of these three.
        self.leaders: dict[int, Leader] = {}
        self.followers: dict[int, Follower] = {}
        self.fenced: dict[int, int] = {}  # It gives the epoch of each partition that has no leader.
        self._led_until_fence: set[int] = set()  # Each of these is in `fenced`.
        # The disk was too full to open or reset these logs.
        self.without_disk_space: set[int] = set()
        self.has_new_log_ends = False
        self.syncer = Syncer(context, store, self._on_synced, self.fail)
        self._context = context
        # The server has a session for exactly the nodes that have a fetcher: all other members.
        self._server = FetchServer(context, self.leaders, self.fail)
        self.on_fetch = self._server.on_request  # A method here would add a call to every fetch.
        self._fetchers: dict[NodeId, ReplicaFetcher] = {}
        self._admissions = Admissions(context)
        self._deleter = ThrottledDeleter(context.effects, store.disk)
        self.remove_in_background = Deleter(context.effects, store.disk).add
        # These partitions have left their old role, and wait for their new one or their deletion.
        self.backlog = backlog.Backlog(context.effects, self._update)
        self._leader_sweep, self._follower_sweep = sweep.LeaderSweep(self.leaders), sweep.Sweep()
        self._learning: dict[int, int] = {}  # It gives the move that each learner was reset for.
        self._reporting: set[int] = set()  # A `Suspect` command is pending for each of these.
        self.update(sorted({*store.partition_ids, *context.machine.state.partitions}))

    # Roles.

    def update(self, partition_ids: list[int]) -> None:
        """Bring these partitions, and the set of fetch streams, into line with the metadata."""
        context, state = self._context, self._context.machine.state
        for node in state.members:
            if node != context.me and node not in self._fetchers:
                self._server.add_node(node)
                self._fetchers[node] = ReplicaFetcher(context, node, self.syncer, self.fail)
        ranked = sorted((self._rank(partition_id), partition_id) for partition_id in partition_ids)
        for count, (rank, partition_id) in enumerate(ranked):
            if count < backlog.PARTITIONS_PER_STEP or self._is_quick_to_update(partition_id):
                self._update(partition_id)
            else:
                # Only the new role may wait. In the old one, a replica could act on stale facts.
                self._leave_role(partition_id)
                if partition_id not in state.partitions:
                    self.store.retire(partition_id)
                self.backlog.add(partition_id, rank)
        for node in self._fetchers.keys() - state.members:
            self._server.remove_node(node)
            del self._fetchers[node]

    def _rank(self, partition_id: int) -> backlog.Rank:
        """Partitions in use come first. Then topics take turns, so a small one never waits long."""
        partition = self._context.machine.state.partitions.get(partition_id)
        if partition is None:
            return backlog.NEVER_USED, -1
        return backlog.idleness(self.store.logs.get(partition_id)), partition.index

    def _is_quick_to_update(self, partition_id: int) -> bool:
        """Whether it begins no role that writes to the disk, and belongs to no deleted topic."""
        state = self._context.machine.state
        partition = state.partitions.get(partition_id)
        if partition is None:
            return not (state.was_deleted(partition_id) and self.store.has(partition_id))
        if not partition.involves(self._context.me):
            return True
        is_fenced = partition.leader is None and partition_id in self.store.logs
        return is_fenced or not self._needs_new_role(partition)

    def _needs_new_role(self, partition: Partition) -> bool:
        role = self.leaders.get(partition.id) or self.followers.get(partition.id)
        carries_on = isinstance(role, Leader) and role.carries_on_in(partition)
        epoch = role.epoch if role else self.fenced.get(partition.id)
        return epoch != partition.epoch and not carries_on

    def _update(self, partition_id: int) -> None:
        context, state = self._context, self._context.machine.state
        if state.was_removed(context.me):
            return  # An operator gave this node up while the partition was in the backlog.
        partition = state.partitions.get(partition_id)
        try:
            if partition and partition.involves(context.me):
                self._take_role(partition)
            elif partition or state.was_deleted(partition_id):
                self._delete(partition_id)
        except OSError as error:
            self.fail(partition_id, error)

    def _take_role(self, partition: Partition) -> None:
        context = self._context
        if partition.id in self.store.failed:
            return
        try:
            log = self.store.take(partition.id, partition.topic, partition.index)
            if context.me in partition.learners:
                self._begin_learning(partition, log)
        except StorageError:
            self.without_disk_space.add(partition.id)
            return
        self.without_disk_space.discard(partition.id)
        settings = context.machine.state.topics[partition.topic].settings
        log.segment_bytes = settings.segment_bytes
        copies_to_be = len(partition.target or partition.replicas)
        min_isr_to_be = context.machine.rule(partition).min_isr(settings, copies_to_be)
        one_copy_commits = 1 in (partition.min_isr, min_isr_to_be)
        syncs = settings.syncs(one_copy_commits)
        # A learner always syncs, because the copy that it replaces has long been on disk.
        log.durability.set_syncing(syncs or context.me in partition.learners, may_create_flag=syncs)
        self.syncer.consider(partition.id)
        if self._needs_new_role(partition):
            role = self.leaders.get(partition.id) or self.followers.get(partition.id)
            self._leave_role(partition.id)
            self._begin_role(partition, log)
            # With any other epoch in between, another node may have led.
            if isinstance(role, Leader) and self.fenced.get(partition.id) == role.epoch + 1:
                self._led_until_fence.add(partition.id)
        self.has_new_log_ends |= partition.id in self.fenced
        if leader := self.leaders.get(partition.id):
            if leader.partition.isr != partition.isr:
                logger.info("%s: in sync are now %s", partition.name, list(partition.isr))
            leader.update(partition, settings)

    def _begin_learning(self, partition: Partition, log: Log) -> None:
        """Empty a learner's log, once for each move.

        An older copy may have a key whose tombstone the other replicas have since dropped.
        """
        may_be_last_copy = partition.leader is None
        if self._learning.get(partition.id) != partition.move_epoch and not may_be_last_copy:
            self._leave_role(partition.id)
            if log.end != START:
                retention.reset(log, LogStartSnapshot())
            self._learning[partition.id] = partition.move_epoch

    def _begin_role(self, partition: Partition, log: Log) -> None:
        context = self._context
        roles = self.leaders, self.followers, self.fenced
        invariant(all(partition.id not in role for role in roles), "a replica has only one role")
        if partition.leader is None:
            self.fenced[partition.id] = partition.epoch
        elif partition.leader == context.me:
            settings = context.machine.state.topics[partition.topic].settings
            session_of = self._server.sessions.__getitem__
            self.leaders[partition.id] = Leader(context, log, partition, settings, session_of)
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
            self._fetchers[partition.leader].add(follower)

    def _leave_role(self, partition_id: int) -> None:
        self.fenced.pop(partition_id, None)
        self._led_until_fence.discard(partition_id)
        if follower := self.followers.pop(partition_id, None):
            self._fetchers[follower.leader].remove(follower)
        if leader := self.leaders.pop(partition_id, None):
            leader.close()

    def _delete(self, partition_id: int) -> None:
        self._leave_role(partition_id)
        self.without_disk_space.discard(partition_id)
        self._learning.pop(partition_id, None)
        self._server.forget(partition_id)
        if self.store.has(partition_id):
            has_moved = partition_id in self._context.machine.state.partitions
            remove = self._deleter.add if has_moved else self.remove_in_background
            remove(self.store.discard(partition_id))

    def fail(self, partition_id: int, error: OSError) -> None:
        """Stop a replica after a disk error, until the node restarts."""
        partition = self._context.machine.state.partitions.get(partition_id)
        name = partition.name if partition else "a deleted partition"
        logger.error("%s: this replica stops, after a disk error: %s", name, error)
        if follower := self.followers.get(partition_id):
            self._fetchers[follower.leader].withdraw(follower)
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
        """Return where each fenced log ends, for the controller to compare in an election."""
        self.has_new_log_ends = False
        logs, incarnation, led = self.store.logs, self._context.incarnation, self._led_until_fence
        return [
            LogEndReport(key, epoch, incarnation, logs[key].end, logs[key].damaged, key in led)
            for key, epoch in self.fenced.items()
        ]

    # Fetch streams.

    def wake_fetches(self, partition_id: int) -> None:
        self._server.wake(partition_id)

    def on_fetched(self, node: NodeId, response: ReplicaFetchResponse) -> None:
        self._fetchers[node].on_response(response)

    def on_session_lost(self, node: NodeId, message: SessionLost) -> None:
        self._fetchers[node].on_session_lost(message)

    def on_receiving(self, node: NodeId) -> None:
        self._fetchers[node].on_receiving()

    def on_connected(self, node: NodeId) -> None:
        self._fetchers[node].restart()

    # Time, and the disk.

    def _on_synced(self, partition_id: int) -> None:
        if leader := self.leaders.get(partition_id):
            leader.update_own_match()
        elif (follower := self.followers.get(partition_id)) and follower.should_report:
            self._fetchers[follower.leader].report(follower)

    def tick(self) -> None:
        self._deleter.tick()
        self._server.tick()
        for fetcher in self._fetchers.values():
            fetcher.tick()

    def reconcile(self) -> None:
        """Do the periodic work of the replicas. It runs at each heartbeat, not at each tick."""
        partitions = self._context.machine.state.partitions
        leaders = self._leaders_to_reconcile()
        for leader in leaders:
            end = leader.log.end
            try:
                leader.reconcile()
                if leader.log.end != end:
                    self.syncer.consider(leader.partition.id)
            except OSError as error:
                self.fail(leader.partition.id, error)
        running = (leader for leader in leaders if leader.partition.id in self.leaders)
        self._admissions.reconcile(leader.reassignment for leader in running)
        for partition_id in self._follower_sweep.take(self.followers, sweep.PARTITIONS_PER_BEAT):
            follower = self.followers[partition_id]
            if follower.should_report:
                follower.retry_full_disk()
                self._fetchers[follower.leader].report(follower)
        damaged = [key for key, log in self.store.logs.items() if log.damaged]
        for partition_id in (*damaged, *self.store.failed, *sorted(self.without_disk_space)):
            partition = partitions.get(partition_id)
            # A leader that was elected by force is already the best replica that there is.
            if partition and not (partition_id in self.leaders and partition.is_led_by_force):
                self._report_suspect(partition)
        self.update(sorted(self.without_disk_space))
        self.syncer.checkpoint_some()

    def _leaders_to_reconcile(self) -> list[Leader]:
        context, leaders = self._context, self._leader_sweep.take(self.syncer.take_considered())
        if context.stopping or context.is_cut_off:
            return leaders
        well = {context.me, *self._server.active_nodes()} - context.liveness.slow
        return [
            x for x in leaders if not (x.is_quiescent and well.issuperset(x.partition.replicas))
        ]

    def flush(self) -> None:
        """Most steps leave work for only one of these, so each is first asked cheaply."""
        for session in self._server.sessions.values():
            if session.woken:
                self._server.flush()
                break
        for fetcher in self._fetchers.values():
            if fetcher.is_due:
                fetcher.flush()
        if self.syncer.touched:
            self.syncer.flush()
