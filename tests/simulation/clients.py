"""Producers and readers that behave as Kafka clients do, and check what they are told."""

from functools import partial

from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tinylog_raft.core import partitions
from tinylog_raft.errors import OffsetOutOfRangeError, OutOfSequenceError, TinylogError
from tinylog_raft.storage.producers import IN_FLIGHT_MAX

_RETRY_S = 0.4


class _Client:
    pace_s = 0.1

    def __init__(self, sim, index):
        self.sim, self.index, self.rng = sim, index, sim.rng
        self.history = sim.history(index)
        self.is_running = True
        self.node = sim.leader(index)
        self._turn()

    def _turn(self):
        if self.is_running:
            self.sim.clock.after(self.rng.expovariate(1 / self.pace_s), self._act_and_repeat)

    def _act_and_repeat(self):
        if self.is_running:
            self.act()
        self._turn()

    def find_leader(self):
        """Ask any node, however stale."""
        asked = self.rng.choice(self.sim.nodes)
        partition = asked.core and asked.core.state.partitions.get(self.history.id)
        if partition and partition.leader:
            self.node = self.sim.nodes[partition.leader - 1]

    def values(self):
        size = self.rng.choice([0, 20, 20, 300, 700])
        serials = [self.rng.getrandbits(48) for _ in range(self.rng.randint(1, 3))]
        values = [b"%x" % serial + b"." * size for serial in serials]
        if not self.history.compacts:
            return values
        keys = [b"%d" % self.rng.expovariate(0.3) for _ in values]
        return [
            self.rng.choice([(key, value)] * 12 + [(key, None)] * 7 + [value])
            for key, value in zip(keys, values, strict=True)
        ]


class IdempotentProducer(_Client):
    def __init__(self, sim, index):
        super().__init__(sim, index)
        self.acknowledged = 0
        self._start_anew()

    def _start_anew(self):
        self._id = self.rng.getrandbits(40)
        self._sequence = self._epoch = 0
        self._unacknowledged = {}  # Batch: when it was last sent.

    def act(self):
        now = self.sim.clock.now
        overdue = [batch for batch, at in self._unacknowledged.items() if now - at > _RETRY_S]
        if overdue:
            self.find_leader()
        oldest = next(iter(self._unacknowledged), None)
        # Room for five whole batches past the oldest, as the smallest have one record.
        if oldest is None or self._sequence - oldest.sequence < IN_FLIGHT_MAX:
            batch = make_batch(self.values(), self._id, self._sequence)
            self._sequence += batch.count
            overdue.append(batch)
        for batch in overdue:
            self._unacknowledged[batch] = now
            if self.rng.random() > 0.02:  # Else the request is lost, and later ones overtake it.
                self.sim.send(self.node, batch, self.index, on_answer=self._on_answer)

    def _on_answer(self, write):
        if write.batch not in self._unacknowledged or self.rng.random() < 0.05:
            return  # The answer is late, or is lost.
        if write.error is None:
            del self._unacknowledged[write.batch]
            self.acknowledged += 1
            self._epoch = max(self._epoch, write.epoch)
        elif (
            isinstance(write.error, OutOfSequenceError)
            and write.epoch >= self._epoch
            and write.batch is next(iter(self._unacknowledged))
        ):
            excused = self.history.sequences_may_break
            require(excused, "a producer's next batch is taken", write.error)
            self._start_anew()


class PlainProducer(_Client):
    """Never retries, so a refused write that shows up anyway is noticed."""

    pace_s = 0.25

    def act(self):
        acks_all = self.rng.random() < 0.5
        write = self.sim.send(self.node, make_batch(self.values()), self.index, acks_all)
        if write.error or self.rng.random() < 0.2:
            self.find_leader()


class Reader(_Client):
    pace_s = 0.2

    def __init__(self, sim, index):
        super().__init__(sim, index)
        self._offset = 0

    def act(self):
        self.find_leader()
        if self.rng.random() < 0.2:
            self._offset = self.rng.randint(0, self.history.end.offset)
        if self.node.core and not self.node.is_paused:
            self.node.step(self._read, self.node.core)

    def _on_confirmed(self, leader, committed_when_asked, refusal):
        if refusal is None and leader.epoch >= self.history.lost_before_epoch:
            self.sim.counts["confirmed reads"] += 1
            is_fresh = leader.log.high_watermark >= committed_when_asked
            require(is_fresh, "a confirmed leader has the latest record", self.history.name)

    def _read(self, core):
        history = self.history
        try:
            leader = partitions.leader_of(core, TOPIC, self.index)
            if leader.epoch < history.lost_before_epoch:
                return
            leader.confirm(1.0, partial(self._on_confirmed, leader, history.end))
            data = partitions.read(core, leader, self._offset, self.rng.choice([1, 4096]))
            is_due = self._offset < leader.log.high_watermark.offset
            require(data or not is_due, "a size limit hides no record", self._offset)
            self._offset = history.check_read(self._offset, data)
            end = leader.committed_end()
        except OffsetOutOfRangeError:
            is_stale = leader.epoch < history.end.epoch or self._offset < history.log_start
            require(is_stale or self._offset > history.end.offset, "committed offsets are in range")
            self._offset = min(max(self._offset, history.log_start), history.end.offset)
        except TinylogError:
            pass
        else:
            if leader.epoch >= history.end.epoch:
                require(end == history.end.offset, "the latest offset never goes back", end)
