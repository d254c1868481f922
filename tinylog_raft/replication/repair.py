"""Finds damage before a reader does, and repairs it from other replicas."""

import logging
from functools import partial

from tinylog_raft.errors import UnreadableError
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.records.batch import gap
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.messages import Copy, GiveUp, WantCopy
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.storage import damage, scrub
from tinylog_raft.storage.aborted import EVERY_PRODUCER
from tinylog_raft.storage.changes import Change
from tinylog_raft.storage.file_reader import NotInMemoryError
from tinylog_raft.storage.log import DISK_FULL, Log
from tinylog_raft.storage.position import START, Position
from tinylog_raft.storage.segment import Hole

logger = logging.getLogger(__name__)

SCRUB_BYTES_PER_TICK = 48 << 10  # That is about 1 MB a second, or 80 GB a day.
_SCRUB_STEP_BYTES = 4096  # It is small, because a write that arrives meanwhile has to wait.
SCRUB_REST_S = 30.0
_COPY_BYTES = 1 << 20
_HOLES_AT_ONCE = 16


class Repair:
    """Scrubs the logs on this node, and fills each hole with another replica's copy.

    It asks the other replicas in turn, and answers their requests for copies. It also empties the
    holes that have expired, or that an operator has given up.
    """

    def __init__(self, context: Context, replicas: Replicas) -> None:
        self._context = context
        self._replicas = replicas
        self._logs = replicas.store.logs
        self._turn = 0
        self._announced: set[tuple[int, Position]] = set()
        self._loading: set[tuple[NodeId, int, Position]] = set()  # These requests await the disk.
        # This round has yet to scrub these logs, each up to where it ended when the round began.
        self._to_scrub: list[tuple[int, Position]] = []
        self._scrubbed_to = START
        self._scrub_allowance = 0
        self._scrub_resumes_at = context.now

    def scrub_some(self) -> None:
        if not self._to_scrub:
            if self._context.now < self._scrub_resumes_at:
                return
            self._to_scrub = [(key, log.end) for key, log in self._logs.items()]
        self._scrub_allowance = min(self._scrub_allowance, 0) + SCRUB_BYTES_PER_TICK
        while self._to_scrub and self._scrub_allowance > 0:
            partition_id, end = self._to_scrub[-1]
            reached, size = None, 0
            try:
                if log := self._logs.get(partition_id):
                    with log.reader:
                        reached, size = scrub.check_from(log, self._scrubbed_to, _SCRUB_STEP_BYTES)
            except NotInMemoryError as error:
                self._context.loads.begin(error.load)
                return
            except OSError as error:
                self._replicas.fail(partition_id, error)
            self._scrub_allowance -= max(size, 4096)
            if reached is None or reached >= end:
                self._to_scrub.pop()
                reached = START
            self._scrubbed_to = reached
        self._scrub_resumes_at = self._context.now + SCRUB_REST_S

    def ask_for_copies(self) -> None:
        state = self._context.machine.state
        self._turn += 1
        for partition_id, log in [(key, log) for key, log in self._logs.items() if log.damaged]:
            if partition_id not in state.partitions:
                continue
            partition = state.partitions[partition_id]
            peers = [n for n in partition.replicas if n != self._context.me and state.is_up(n)]
            for hole in log.holes[:_HOLES_AT_ONCE]:
                if (partition_id, hole.start) not in self._announced:
                    self._announced.add((partition_id, hole.start))
                    logger.error("%s: %s", partition.name, hole.describe())
                # The log start may lie inside a batch, which only a peer can give back whole.
                needs_peer = hole.end.offset > partition.log_start and len(partition.replicas) > 1
                if hole.start.offset < partition.log_start and not needs_peer:
                    # These records have expired, so no peer need have them, and no reader misses
                    # them.
                    end = min(hole.end.offset, partition.log_start)
                    filler = memoryview(gap(hole.start.offset, end, hole.start.epoch))
                    self.on_message(self._context.me, Copy(partition_id, hole.start, filler))
                elif peers:
                    self._ask(peers[self._turn % len(peers)], partition_id, hole)

    def _ask(self, peer: NodeId, partition_id: int, hole: Hole) -> None:
        self._context.effects.send(peer, WantCopy(partition_id, hole.start, hole.end.offset))

    def on_message(self, sender: NodeId, message: WantCopy | Copy | GiveUp) -> None:
        log = self._logs.get(message.partition_id)
        if log is None:
            return
        try:
            with log.reader:
                if isinstance(message, WantCopy):
                    self._send_copy(sender, log, message)
                # A copy that is dropped here is asked for again.
                elif isinstance(message, GiveUp) or len(log.changes.queue) < _HOLES_AT_ONCE:
                    copy = b"" if isinstance(message, GiveUp) else bytes(message.batches)
                    log.changes.add(self._fill(sender, log, message, copy))
                    self._replicas.syncer.consider(message.partition_id)
        except OSError as error:
            if error.errno not in DISK_FULL:
                self._replicas.fail(message.partition_id, error)

    def _send_copy(self, to: NodeId, log: Log, request: WantCopy) -> None:
        # A replica in any role may answer, because a position names the same batch on all of them.
        start, key = request.start, request.partition_id
        partition = self._context.machine.state.partitions.get(key)
        if partition and start.offset < log.start_offset <= partition.log_start:
            # This replica has dropped those records, and its own start is the edge of a batch.
            expired = gap(start.offset, min(log.start_offset, request.end_offset), start.epoch)
            self._context.effects.send(to, Copy(key, start, memoryview(expired)))
            return
        if not (log.contains(start) and log.contains(Position(start.epoch, start.offset + 1))):
            return
        try:
            run = log.read_from(start, _COPY_BYTES)
        except NotInMemoryError as error:
            if (to, key, start) not in self._loading:
                self._loading.add((to, key, start))
                self._context.loads.begin(error.load, partial(self._on_loaded, to, request))
            return
        except UnreadableError:
            return
        size = sum(h.size for h in run.headers if h.base_offset < request.end_offset)
        self._context.effects.send(to, Copy(request.partition_id, start, run.data[:size]))

    def _on_loaded(self, to: NodeId, request: WantCopy) -> None:
        self._loading.remove((to, request.partition_id, request.start))
        self.on_message(to, request)

    def _fill(self, sender: NodeId, log: Log, message: Copy | GiveUp, copy: bytes) -> Change[None]:
        key, start = message.partition_id, message.start
        partition = self._context.machine.state.partitions.get(key)
        if partition is None:
            return
        name = partition.name
        try:
            if isinstance(message, GiveUp):
                lost = yield from damage.giving_up(log, start, message.end_offset)
                if lost is not None:
                    last = message.end_offset - 1
                    logger.warning("%s: gave up offsets %d to %d", name, start[1], last)
                    for producer_id, first in lost.items():
                        _report_loss(name, producer_id, first)
            elif (yield from damage.repairing(log, start, copy)):
                logger.info("%s: mended from offset %d with node %d's copy", name, start[1], sender)
                rest = next((hole for hole in log.holes if hole.start > start), None)
                if rest and sender != self._context.me:
                    self._ask(sender, key, rest)
        except OSError as error:
            if error.errno not in DISK_FULL:  # After a full disk, the repair is tried again.
                raise
        self._announced.discard((key, start))
        self._replicas.wake_fetches(key)


def _report_loss(name: str, producer_id: int, first_offset: int) -> None:
    logger.warning(
        "%s: aborted what %s wrote in a transaction from offset %d up to the damage, because its "
        "marker may have been there; if it had been committed, those records are lost",
        name,
        "any producer" if producer_id == EVERY_PRODUCER else f"producer {producer_id}",
        first_offset,
    )
