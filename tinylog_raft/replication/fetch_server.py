"""The leader's side of replication: answering the fetches of every other node."""

from collections.abc import Callable, Mapping
from functools import partial

from tinylog_raft.errors import UnreadableError
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.messages import FetchPartition, PartitionData, ReplicaFetchRequest
from tinylog_raft.replication.throttle import Throttle
from tinylog_raft.storage import ages, retention
from tinylog_raft.storage.file_reader import Load, NotInMemoryError
from tinylog_raft.storage.log import Log
from tinylog_raft.storage.position import Position
from tinylog_raft.storage.segment import Run


class FetchServer:
    """Answers fetches from the logs that this node leads.

    It keeps a `FetchSession` for each other node. The sessions decide when to respond, and this
    class decides what to send. They share one throttle for learners, and one cache of reads.
    """

    def __init__(
        self,
        context: Context,
        leaders: Mapping[int, Leader],
        on_failed: Callable[[int, OSError], None],
    ) -> None:
        self.sessions: dict[NodeId, FetchSession] = {}
        self._context = context
        self._leaders = leaders
        self._on_failed = on_failed
        self._throttle = Throttle(context, self.wake)
        # This is empty between flushes, so no read in it can be out of date.
        self._reads: dict[tuple[Log, Position], Run] = {}
        # For each node, the partitions that wait for the disk. Only the first is being loaded, so
        # that a node that catches up on thousands does not keep consumers from the disk.
        self._cold: dict[NodeId, dict[int, Load]] = {}

    def add_node(self, node: NodeId) -> None:
        answer = partial(self._answer, node)
        self.sessions[node] = FetchSession(self._context, node, answer, self._high_watermark_update)

    def remove_node(self, node: NodeId) -> None:
        del self.sessions[node]

    def on_request(self, node: NodeId, request: ReplicaFetchRequest) -> None:
        if self.sessions[node].accept(request):
            for fetch in request.partitions:
                leader = self._leaders.get(fetch.partition_id)
                if leader and leader.epoch == fetch.epoch:
                    leader.on_fetch(node, request.session[0], fetch)

    def wake(self, partition_id: int) -> None:
        """Have the next flush try to answer every fetch of this partition."""
        for session in self.sessions.values():
            session.wake(partition_id)

    def forget(self, partition_id: int) -> None:
        for session in self.sessions.values():
            session.forget(partition_id)

    def active_nodes(self) -> set[NodeId]:
        return {node for node, session in self.sessions.items() if session.is_active}

    def tick(self) -> None:
        for session in self.sessions.values():
            session.tick()

    def flush(self) -> None:
        for session in self.sessions.values():
            if session.woken:
                session.flush()
        if self._reads:
            self._reads.clear()

    def _answer(self, node: NodeId, fetch: FetchPartition, max_bytes: int) -> PartitionData | None:
        """Return what to send for one fetch position, or None to leave the fetch waiting."""
        partition_id, position = fetch.partition_id, fetch.fetch_position
        leader = self._leaders.get(partition_id)
        if leader is None or leader.epoch != fetch.epoch or position is None:
            return None
        log = leader.log
        # Only a replica in sync is pipelined. Any other may have stopped, or have a backlog.
        is_pipelined = fetch.number > 0 and node in leader.partition.isr
        is_usual = is_pipelined and not (fetch.wants_ages or fetch.ages)
        if is_usual and (batches := leader.tail.read(position, log.end, max_bytes)):
            data = PartitionData(partition_id, leader.epoch, log.high_watermark, position, batches)
            data.tombstones_before, data.fetch_number = log.tombstones_before, fetch.number
            fetch.read_round = data.read_round = leader.read_index.round
            fetch.fetch_position = data.next = log.end
            return data
        is_news = position != log.end or fetch.read_round < leader.read_index.round
        if not (is_news or fetch.wants_ages):
            return None
        return self._answer_from_log(node, leader, fetch, position, max_bytes, is_pipelined)

    def _answer_from_log(
        self,
        node: NodeId,
        leader: Leader,
        fetch: FetchPartition,
        position: Position,
        max_bytes: int,
        is_pipelined: bool,
    ) -> PartitionData | None:
        partition_id, log = fetch.partition_id, leader.log
        if fetch.ages and log.contains(position):
            ages.learn(log, fetch.ages)
        if learner := leader.state.learners.get(node):
            max_bytes = min(max_bytes, self._throttle.budget(partition_id, learner))
            if not max_bytes:
                return None
        data = _without_records(leader)
        data.after, data.read_round = position, leader.read_index.round
        data.fetch_number = fetch.number
        batch_count, end = 1, log.end
        try:
            if log.contains(position):
                with log.reader:
                    if learner:
                        learner.backlog_bytes = _backlog_bytes(log, position)
                    run = self._read(log, position, max_bytes)
                data.batches, batch_count, end = run.data, len(run.headers), run.end
            elif position < log.start:
                data.snapshot = retention.snapshot_before(log, log.segments[0])
            else:
                data.diverged = log.epoch_end(position.epoch)
        except NotInMemoryError as error:
            self._wait_for_load(node, partition_id, error.load)
            return None
        except UnreadableError:
            return None  # The fetch waits until the hole is repaired.
        except OSError as error:
            self._on_failed(partition_id, error)
            return None
        if end != log.end:
            data.ends_segment = ages.ends_old_segment(log, end)
        elif fetch.wants_ages or (log.age_ms(log.segments[-1]) and data.batches):
            data.ages = ages.describe(log)  # A follower that keeps up knows the ages by itself.
        if learner:
            self._throttle.spend(learner, len(data.batches), batch_count)
            if learner.keeps_up and end == log.end:
                self._throttle.pause(partition_id, learner, end)
        elif is_pipelined and _is_plain(data):
            fetch.fetch_position = data.next = end
            fetch.read_round, fetch.ages = data.read_round, None
            if end != log.end:
                self.sessions[node].wake(partition_id)
        return data

    def _read(self, log: Log, position: Position, max_bytes: int) -> Run:
        """Read once in each flush, because followers that keep up all want the same bytes."""
        key = log, position
        if (run := self._reads.get(key)) is None:
            run = self._reads[key] = log.read_from(position, max_bytes)
        return run

    def _wait_for_load(self, node: NodeId, partition_id: int, load: Load) -> None:
        waiting = self._cold.setdefault(node, {})
        if not waiting:
            self._context.loads.begin(load, partial(self._on_loaded, node))
        waiting.setdefault(partition_id, load)

    def _on_loaded(self, node: NodeId) -> None:
        waiting = self._cold[node]
        partition_id = next(iter(waiting))
        del waiting[partition_id]
        if session := self.sessions.get(node):
            session.wake(partition_id)
        if waiting:
            self._context.loads.begin(next(iter(waiting.values())), partial(self._on_loaded, node))

    def _high_watermark_update(self, fetch: FetchPartition) -> PartitionData | None:
        leader = self._leaders.get(fetch.partition_id)
        return _without_records(leader) if leader and leader.epoch == fetch.epoch else None


def _is_plain(data: PartitionData) -> bool:
    """Whether the follower's next fetch position would only say where the batches ended."""
    return data.diverged is None and not (data.snapshot or data.ages or data.ends_segment)


def _backlog_bytes(log: Log, position: Position) -> int:
    """Return a lower bound on the bytes after `position`."""
    segment, at, _ = log.locate(position)
    return segment.size - at + (0 if segment is log.segments[-1] else log.segments[-1].size)


def _without_records(leader: Leader) -> PartitionData:
    log = leader.log
    return PartitionData(
        leader.partition.id,
        leader.epoch,
        log.high_watermark,
        tombstones_before=log.tombstones_before,
    )
