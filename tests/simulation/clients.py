"""Clients that call the core's client API, and know only what real ones do.

They act on error codes and on the metadata that a node gives them. The history is used only to
check their answers, and to pick offsets that are worth reading.
"""

from functools import partial

from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC, make_batch
from tests.simulation.connection import DEFAULT_METADATA_AGE_S, Connection, ask_for_leader
from tinylog_raft.errors import OffsetConflictError, OffsetOutOfRangeError, TinylogError
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.storage.file_reader import NotInMemoryError
from tinylog_raft.storage.producers import IN_FLIGHT_MAX

GAPS = (Code.OUT_OF_ORDER_SEQUENCE_NUMBER, Code.UNKNOWN_PRODUCER_ID)


def random_values(rng, history):
    size = rng.choice([0, 20, 20, 300, 700])
    serials = [rng.getrandbits(48) for _ in range(rng.randint(1, 3))]
    values = [b"%x" % serial + b"." * size for serial in serials]
    if not history.compacts:
        return values
    keys = [b"%d" % rng.expovariate(0.3) for _ in values]
    return [
        rng.choice([(key, value)] * 12 + [(key, None)] * 7 + [value])
        for key, value in zip(keys, values, strict=True)
    ]


class _Client:
    """One that `is_steady` has an even pace, and nothing but the nodes' answers disturbs it."""

    pace_s = 0.1

    def __init__(self, sim, index, is_steady=False):
        self.is_steady = is_steady
        self.sim, self.index, self.rng = sim, index, sim.rng
        self.history = sim.history(index)
        self.is_running = True
        self.successes = 0
        self._schedule()

    def _schedule(self):
        paces = self.rng.uniform(0.5, 1.5) if self.is_steady else self.rng.expovariate(1)
        self.sim.clock.after(paces * self.pace_s, self._act_and_repeat)

    def _act_and_repeat(self):
        if self.is_running:
            self.act()
            self._schedule()

    def values(self):
        return random_values(self.rng, self.history)


class _KafkaClient(_Client):
    def __init__(self, sim, index, metadata_age_s=DEFAULT_METADATA_AGE_S, is_steady=False):
        super().__init__(sim, index, is_steady)
        self.connection = Connection(sim, self.history.id, metadata_age_s)

    def produce(self, batch, on_answer, acks_all=True):
        def deliver(node, answer):
            tell = lambda write: answer(write.error, batch)  # noqa: E731
            self.sim.send(node, batch, self.index, acks_all, tell, gap_is_fatal=True)

        self.connection.send(deliver, on_answer)


class IdempotentProducer(_KafkaClient):
    """Keeps up to five batches in flight, and sends them again until they are acknowledged.

    Like librdkafka, it takes a sequence gap at its oldest batch as the loss of earlier records.
    """

    def __init__(self, sim, index, metadata_age_s=DEFAULT_METADATA_AGE_S, is_steady=False):
        super().__init__(sim, index, metadata_age_s, is_steady)
        self._start_anew()

    def _start_anew(self):
        self._id, self._sequence = None, 0
        self._unacknowledged = []
        self._has_failed = False

    def act(self):
        connection = self.connection
        if not self.is_steady and self.rng.random() < 0.03:
            connection.close()  # Its answers are lost, while its requests may still be handled.
        if not connection.poll():
            return
        self._id = self._id or self.sim.new_producer_id(connection.node)
        if not self._id:
            return
        if connection.is_idle:
            self._has_failed = False
            for batch in self._unacknowledged:
                self.produce(batch, self._on_answer)
        if len(self._unacknowledged) < IN_FLIGHT_MAX and not self._has_failed:
            batch = make_batch(self.values(), self._id, self._sequence)
            self._sequence += batch.count
            self._unacknowledged.append(batch)
            self.produce(batch, self._on_answer)

    def _on_answer(self, error, batch):
        if batch not in self._unacknowledged:
            return
        if error is None:
            # A batch is stored only after those before it, so they are committed too.
            del self._unacknowledged[: self._unacknowledged.index(batch) + 1]
            self.successes += 1
        elif code_of(error) in GAPS and batch is self._unacknowledged[0]:
            require(self.history.sequences_may_break, "a producer's next batch is taken", error)
            self._start_anew()
        else:
            self._has_failed = True


class PlainProducer(_KafkaClient):
    """Never retries, so a refused write that shows up anyway is noticed.

    It is often started anew, so it also finds a new leader while the old one has its other clients.
    """

    pace_s = 0.25

    def act(self):
        if self.rng.random() < 0.3:
            self.connection = Connection(self.sim, self.history.id)
        if self.connection.poll():
            self.produce(make_batch(self.values()), lambda *_: None, self.rng.random() < 0.5)


class Consumer(_KafkaClient):
    pace_s = 0.2

    def __init__(self, sim, index, metadata_age_s=DEFAULT_METADATA_AGE_S, is_steady=False):
        super().__init__(sim, index, metadata_age_s, is_steady)
        self.offset = 0

    def act(self):
        if self.connection.poll() and self.connection.is_idle:
            if not self.is_steady and self.rng.random() < 0.2:
                self.offset = self.rng.randint(0, self.history.end.offset)
            fetch = partial(self._fetch, self.connection.epoch, self.offset)
            self.connection.send(lambda node, answer: node.step(fetch, node, answer), self._on_read)

    def _fetch(self, epoch, offset, node, answer):
        try:
            partition = node.core.partitions.leading(TOPIC, self.index, epoch)
            max_bytes = 1 << 20 if self.is_steady else self.rng.choice([1, 4096])
            answer(None, self.read(partition, offset, max_bytes))
        except NotInMemoryError as miss:  # The front ends wait for the disk, and then try again.
            partition.wait_for_load(miss, lambda _: self._fetch(epoch, offset, node, answer))
        except TinylogError as error:
            answer(error, None)

    def read(self, partition, offset, max_bytes):
        return checked_read(self.history, partition, offset, max_bytes)

    def _on_read(self, error, next_offset):
        if error is None:
            # An empty answer from a leader that was replaced would otherwise pass for service.
            self.successes += not self.is_steady or next_offset > self.offset
            self.offset = next_offset
        elif isinstance(error, OffsetOutOfRangeError):
            self.offset = error.log_start  # As with auto.offset.reset=earliest.


def checked_read(history, partition, offset, max_bytes):
    """Read, compare the answer with the history, and return the next offset."""
    if partition.epoch < history.lost_before_epoch:
        return offset
    try:
        batches, _, high_watermark, *_ = partition.read(offset, max_bytes)
    except OffsetOutOfRangeError:
        is_stale = partition.epoch < history.end.epoch or offset < history.log_start
        require(is_stale or offset > history.end.offset, "committed offsets are in range")
        raise
    require(batches or offset >= high_watermark, "a size limit hides no record", offset)
    if not batches and partition.epoch >= history.end.epoch:
        is_latest = high_watermark == history.end.offset
        require(is_latest, "the latest offset never goes back", high_watermark)
    return history.check_read(offset, batches)


class _HttpClient(_Client):
    """Asks any node, which forwards the request to the leader that its own metadata names."""

    pace_s = 0.3

    def act(self):
        found = ask_for_leader(self.sim, self.history.id)
        if found and found[0].core:
            self.request(found[0])


class LatestReader(_HttpClient):
    """Reads the latest record, which must be no older than what was committed when it asked."""

    def request(self, node):
        node.step(self._confirm, node)

    def _confirm(self, node):
        try:
            partition = node.core.partitions.leading(TOPIC, self.index)
        except TinylogError:
            return
        partition.confirm_leadership(partial(self._on_confirmed, partition, self.history.end))

    def _on_confirmed(self, partition, committed_when_asked, doubt):
        if doubt is None and partition.epoch >= self.history.lost_before_epoch:
            self.sim.counts["confirmed reads"] += 1
            self.successes += 1
            if committed_when_asked.epoch >= self.history.lost_before_epoch:
                is_fresh = partition.committed_end() >= committed_when_asked.offset
                require(is_fresh, "a confirmed leader has the latest record", self.history.name)


class ConditionalProducer(_HttpClient):
    """Appends with `expect_offset`, at the end that it last heard of or a little past it."""

    def __init__(self, sim, index):
        super().__init__(sim, index)
        self._end = 0

    def request(self, node):
        expected = self._end + self.rng.choice([0, 0, 0, 1, 5])
        batch = make_batch(self.values())
        self.sim.send(node, batch, self.index, on_answer=self._on_answer, expect_offset=expected)

    def _on_answer(self, write):
        if write.error is None:
            self.sim.counts["conditional writes"] += 1
            self._end = write.offset + write.batch.count
        elif isinstance(write.error, OffsetConflictError):
            self.sim.counts["offset conflicts"] += 1
            self._end = write.error.high_watermark
