"""Transactional producers and their readers, which know only what real ones do."""

import itertools
import math
from functools import partial

from tests.simulation.clients import GAPS, Consumer, random_values
from tests.simulation.cluster import TOPIC, make_batch
from tests.simulation.connection import Connection
from tests.simulation.group_clients import CoordinatorConnection
from tests.simulation.group_requests import GroupRequest, TransactionRequest
from tests.simulation.history import require
from tests.simulation.isolation import check_committed_read
from tinylog_raft.errors import TinylogError
from tinylog_raft.metadata.commands import Trim
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.protocol.groups import Caller, Commit, TopicPartition
from tinylog_raft.protocol.transactions import Sender
from tinylog_raft.storage import producers

# Each transaction sends the same offset for both, so that a part of one would show.
INPUTS = TopicPartition(TOPIC, 0), TopicPartition(TOPIC, 1)
FEW_PRODUCERS = 4  # In some runs, a log remembers only this many.
_POLL_S = 0.1
_DELIVERY_TIMEOUT_S = 5.0
_RETRIABLE = {
    Code.NOT_COORDINATOR,
    Code.COORDINATOR_NOT_AVAILABLE,
    Code.COORDINATOR_LOAD_IN_PROGRESS,
    Code.CONCURRENT_TRANSACTIONS,
    Code.UNKNOWN_TOPIC_OR_PARTITION,
}
_FENCED = {Code.PRODUCER_FENCED, Code.INVALID_PRODUCER_EPOCH, Code.INVALID_PRODUCER_ID_MAPPING}


class _RefusedError(Exception):
    pass


class _Unreliable:
    """A connection that may break after a request, which then arrives at once or much later."""

    number = 0  # It rises with each new connection.
    is_erratic = True

    def close(self):
        super().close()
        self.number = next(self._sim.connection_numbers)

    def send(self, deliver, on_answer):
        sim, node, process = self._sim, self.node, self._process
        chance = sim.rng.random() if self.is_erratic else 1.0
        if chance < 0.05:
            sim.counts["transactions: requests delayed and repeated"] += 1
            delay_s = sim.rng.choice([0.1, 0.3, 1.5]) * sim.rng.expovariate(1)
            sim.clock.after(delay_s, lambda: node.core is process and deliver(node, _ignore))
        else:
            super().send(deliver, on_answer)
        if chance < 0.07:
            self.close()


class _LeaderConnection(_Unreliable, Connection):
    pass


class _CoordinatorConnection(_Unreliable, CoordinatorConnection):
    pass


def _ignore(*_):
    pass


class _Output:
    """One producer's batches for one partition. They are sent in order, without waiting."""

    def __init__(self, worker, index):
        self.worker, self.index, self.history = worker, index, worker.sim.history(index)
        self.connection = _LeaderConnection(worker.sim, self.history.id)
        self.unacknowledged = []
        self.sequence = 0
        self.has_failed = False  # The transaction has to be aborted.
        self._sent = 0  # How many of the unacknowledged are in flight.

    def add(self, transaction):
        sim, producer = self.worker.sim, self.worker.producer
        values = random_values(sim.rng, self.history)
        batch = make_batch(values, producer.id, self.sequence, producer.epoch, True)
        self.sequence += batch.count
        sim.checker.transactions.on_sent(transaction, batch, self.history)
        self.unacknowledged.append(batch)

    def give_up(self):
        """The batches in flight may still be written, so the next ones need a new epoch."""
        if self.unacknowledged and not self.connection.is_idle:
            self.connection.close()
        self.unacknowledged, self.has_failed, self._sent = [], False, 0

    def flush(self, is_retry_due):
        connection = self.connection
        if self.unacknowledged and not self.has_failed and connection.poll():
            if connection.is_idle and is_retry_due:
                self._sent = 0
            elif connection.is_idle and self._sent:
                return
            number, sender = connection.number, self.worker.sender(connection)
            for batch in self.unacknowledged[self._sent :]:
                if connection.number == number:
                    self._sent += 1
                    connection.send(partial(self._deliver, sender, batch), self._on_answer)

    def _deliver(self, sender, batch, node, answer):
        if answer is _ignore and not (sender.is_v2 or self._knows_every_batch()):
            return  # The older protocol would take this delayed batch for a new one.
        tell = lambda write: answer(write.error, batch)  # noqa: E731
        self.worker.sim.send(node, batch, self.index, True, tell, None, True, sender)

    def _knows_every_batch(self):
        """Whether the partition recognises each batch that it has acknowledged."""
        return not (self.history.sequences_may_break or producers.PRODUCERS_MAX == FEW_PRODUCERS)

    def _on_answer(self, error, batch):
        if batch not in self.unacknowledged:
            return
        code = error and code_of(error)
        if error is None:
            count = self.unacknowledged.index(batch) + 1
            del self.unacknowledged[:count]
            self._sent = max(self._sent - count, 0)
        elif code in GAPS and batch is self.unacknowledged[0]:
            is_excused = not (self._knows_every_batch() and self.worker.model.has_decisions)
            require(is_excused, "a producer's next batch is taken", error)
            self.has_failed = True
        elif code in {*_FENCED, Code.INVALID_TXN_STATE, Code.POLICY_VIOLATION}:
            self.worker.check_refusal(code, "produce")
            self.has_failed = True
        self.worker.wake()


class _Process:
    """Runs the generator `work`, which yields whenever it waits for an answer or for time."""

    def __init__(self, sim):
        self.sim, self.rng, self.model = sim, sim.rng, sim.checker.transactions
        self.is_running = True
        self._steps = self.work()
        sim.clock.after(self.rng.random() * _POLL_S, self._poll)

    def _poll(self):
        if self.is_running:
            self.wake(is_retry_due=True)
            self.sim.clock.after(_POLL_S * self.rng.uniform(0.5, 1.5), self._poll)

    def wake(self, is_retry_due=False):
        if self.is_running:
            try:
                next(self._steps)
            except _RefusedError:
                self.is_running = False

    def sleep(self, seconds):
        until = self.sim.clock.now + seconds
        while self.sim.clock.now < until:
            yield

    def ask(self, connection, make_request):
        """Send a request until it succeeds, and return its result."""
        while True:
            while not connection.poll():
                yield
            answers = []
            connection.ask(request := make_request(), partial(self._on_answer, answers))
            while not connection.is_idle:
                yield
                connection.poll()
            for refusal, result in answers:
                if not refusal:
                    return result
                if refusal.code not in _RETRIABLE:
                    self.check_refusal(refusal.code, request.method)
                    raise _RefusedError
                yield from self.sleep(0.02)

    def _on_answer(self, answers, *answer):
        answers.append(answer)
        self.wake()

    def check_refusal(self, code, method):
        """It may be fenced, or time out before its commit. Any other refusal would be unfair."""
        is_fair = code in {*_FENCED, Code.POLICY_VIOLATION} or not self.model.has_decisions
        is_fair |= (code, method) == (Code.INVALID_TXN_STATE, "end")
        require(is_fair, "a producer that keeps the rules is not refused", code.name, method)

    def fetch_position(self, connection, name):
        """Return the group's offset, or None if it is unstable."""
        check = self.model.begin_fetch(name, INPUTS)
        found = yield from self.ask(connection, partial(GroupRequest, "fetch_stable_offsets", name))
        check(found)
        if None in found.values():
            self.sim.counts["transactions: unstable offset fetches"] += 1
            return None
        return max((offset.offset for offset in found.values()), default=0)


class Worker(_Process):
    """One start of a program that transforms an input into records for several partitions.

    Its input is the whole numbers, and its group keeps how far it has come. It stops for good after
    a fatal error.
    """

    def __init__(self, application):
        self.application, self.name = application, application.name
        super().__init__(sim := application.sim)
        self.producer = None
        self._is_v2 = self.rng.random() < application.v2_share
        self._timeout_s = self.rng.choice([1.0, 2.0, 2.0])
        self._coordinator = _CoordinatorConnection(sim, TransactionRequest, self.name)
        self._group = _CoordinatorConnection(sim, GroupRequest, self.name)
        count = len(sim.checker.state.topics[TOPIC].partition_ids)
        self._outputs = [_Output(self, index) for index in range(count)]

    def sender(self, connection):
        return Sender(self.name, self.producer, self._is_v2, connection.number)

    def wake(self, is_retry_due=False):
        for each in (self._coordinator, self._group, *(o.connection for o in self._outputs)):
            each.is_erratic = self.application.is_erratic
        super().wake()
        for output in self._outputs if self.is_running else ():
            output.flush(is_retry_due)

    def _chance(self, probability):
        return self.application.is_erratic and self.rng.random() < probability

    def _call(self, method, *args, connection=None):
        connection = connection or self._coordinator
        return self.ask(
            connection, lambda: TransactionRequest(method, self.sender(connection), *args)
        )

    def _become(self, producer):
        if producer != self.producer:
            self.producer = producer
            for output in self._outputs:
                output.sequence = 0

    def _init(self):
        request = "init", self.name, int(1000 * self._timeout_s), self.producer
        self._become(
            (yield from self.ask(self._coordinator, partial(TransactionRequest, *request)))
        )

    def work(self):
        yield from self._init()
        position = None
        while True:
            while position is None:
                position = yield from self.fetch_position(self._group, self.name)
                yield from self.sleep(0.02 * (position is None))
            inputs = range(position, position + self.rng.choice([0, 1, 2, 3]))
            transaction = self.model.begin(self.name, inputs)
            try:
                is_whole = yield from self._write(transaction)
                is_commit = transaction.may_commit = is_whole and not self._chance(0.25)
                yield from self._end(transaction, is_commit, is_whole)
            except _RefusedError:
                # It may only have timed out. Some clients try to go on, and others stop.
                if self._chance(0.3):
                    raise
                yield from self._end(transaction, is_commit=False, is_whole=False)
                self.sim.counts["transactions: workers that went on after a timeout"] += 1
                is_commit, position = False, None
            if is_commit:
                self.application.successes += 1
                position = inputs.stop
            elif self.rng.random() < 0.5:
                position = None
            is_steady = self.application.is_steady
            yield from self.sleep(0.25 if is_steady else self.rng.choice([0, 0, 0.3, 0.9]))

    def _write(self, transaction):
        """Return whether every batch is acknowledged."""
        added, some = set(), self.rng.choices(self._outputs, k=self.rng.randint(1, 4))
        for output in self._outputs if self.application.is_steady else some:
            if not (self._is_v2 or output in added):
                yield from self._call("add_partitions", [TopicPartition(TOPIC, output.index)])
                added.add(output)
            output.add(transaction)
            yield from self.sleep(self.rng.choice([0, 0, 0.01]))
        if transaction.inputs:
            if not self._is_v2:
                yield from self._call("add_offsets", self.name)
            commit = Commit(transaction.inputs.stop, metadata=str(transaction.number))
            commits = dict.fromkeys(INPUTS, commit)
            yield from self._call(
                "commit_offsets", self.name, Caller(), commits, connection=self._group
            )
        if self._chance(0.04):
            self.sim.counts["transactions: stalled until about their timeout"] += 1
            yield from self.sleep(self._timeout_s * self.rng.uniform(0.7, 1.3))
        patience_s = math.inf if self.application.is_steady else _DELIVERY_TIMEOUT_S
        deadline = self.sim.clock.now + (0.0 if self._chance(0.1) else patience_s)
        yield
        while any(output.unacknowledged for output in self._outputs):
            if self.sim.clock.now > deadline or any(o.has_failed for o in self._outputs):
                return False
            yield
        return True

    def _end(self, transaction, is_commit, is_whole):
        """After a failed batch, the older protocol needs a new epoch (KIP-360). That aborts too."""
        for output in self._outputs:
            output.give_up()
        needs_init = not (is_whole or self._is_v2)
        if not needs_init or self.rng.random() < 0.5:
            producer = yield from self._call("end", is_commit)
            self.model.on_outcome(transaction, is_commit, "the producer's answer")
            if self._is_v2:
                self._become(producer)
        if needs_init:
            self.sim.counts["transactions: inits for a new epoch"] += 1
            yield from self._init()


class Application:
    """Keeps a `Worker` running for one transactional id.

    While `is_erratic`, it also kills the worker, or starts another and leaves the first running.
    One that `is_steady` has an even pace, and each of its transactions writes to every partition.
    """

    def __init__(self, sim, name, v2_share, is_steady=False):
        self.sim, self.name, self.v2_share, self.is_steady = sim, name, v2_share, is_steady
        self.is_running, self.is_erratic = True, not is_steady
        self.successes = 0
        self._workers = [Worker(self)]
        self._supervise()

    def _supervise(self):
        if not self.is_running:
            return
        sim, newest = self.sim, self._workers[-1]
        chance = sim.rng.random() if self.is_erratic else 1.0
        if not newest.is_running or 0.03 <= chance < 0.06:
            sim.counts["transactions: workers replaced alive"] += newest.is_running
            self._workers.append(Worker(self))
        elif chance < 0.03:
            sim.counts["transactions: workers killed"] += 1
            newest.is_running = False
        sim.clock.after(sim.rng.expovariate(4), self._supervise)

    def stop(self):
        """Its workers are killed, wherever they are."""
        for each in (self, *self._workers):
            each.is_running = False


class StableOffsetReader(_Process):
    def __init__(self, sim, names):
        super().__init__(sim)
        self._names = names
        self._connection = CoordinatorConnection(sim)

    def work(self):
        for name in itertools.cycle(self._names):
            yield from self.fetch_position(self._connection, name)
            yield from self.sleep(self.rng.expovariate(1.5))


class CommittedConsumer(Consumer):
    """Reads with `read_committed`."""

    pace_s = 0.3

    def read(self, partition, offset, max_bytes):
        if partition.epoch < self.history.lost_before_epoch:
            return offset
        result = partition.read_committed(offset, max_bytes)
        self.sim.counts["transactions: reads that skip aborted records"] += bool(result.aborted)
        return check_committed_read(self.sim.checker.transactions, self.history, offset, result)

    def read_everything(self):
        """Start again from the beginning, and go on without a pause."""
        self.connection.close()
        self.is_steady, self.pace_s, self.offset = True, 0.04, 0


class RecordDeleter:
    """Now and then it deletes the records before an offset, which may be inside a transaction."""

    def __init__(self, sim, index):
        self.sim, self.index, self.history = sim, index, sim.history(index)
        self.is_running = True
        self._act()

    def _act(self):
        if self.is_running:
            if (node := self.sim.leader(self.index)) and node.core:
                node.step(self._delete, node)
            self.sim.clock.after(self.sim.rng.expovariate(0.7), self._act)

    def _delete(self, node):
        before = max(self.history.end.offset - int(self.sim.rng.expovariate(0.1)), 0)
        try:
            command = node.core.partitions.plan_trim(TOPIC, self.index, before)
        except TinylogError:
            return
        if isinstance(command, Trim):
            self.sim.counts["deletions of records"] += 1
            self.history.deleted_before = max(self.history.deleted_before, before)
            node.core.context.requests.add(command, None)
