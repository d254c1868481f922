"""A `Stage` with a transaction coordinator, a group coordinator, and producers that use them."""

import msgspec
import pytest

from tests.scenarios.group_stage import OUTSIDER, PLACE, GroupStage
from tests.scenarios.stage import Stage
from tests.simulation.cluster import TOPIC, make_batch
from tests.simulation.group_history import GROUP
from tests.simulation.group_requests import GroupRequest, TransactionRequest
from tests.simulation.history import require
from tinylog_raft.core.api import groups, transactions
from tinylog_raft.core.messages import Call, CallAnswer, WriteMarker
from tinylog_raft.metadata.commands import CreateAssigned, Reassign, Reshape, Resign
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import Commit, TopicPartition
from tinylog_raft.protocol.transactions import Sender
from tinylog_raft.records.batch import read_header
from tinylog_raft.records.codec import decode_batch
from tinylog_raft.records.markers import is_marker
from tinylog_raft.records.runs import batches_in

# The indexes of the two internal partitions.
TRANSACTIONS, GROUPS = -2, -1
LONG_TIMEOUT_S = 600
SERVED = "the request is served"
COMMITTED_ONLY = "a reader gets exactly the committed records"

# The older protocol is the harder case, and many of the other scenarios use v2.
in_both_protocols = pytest.mark.parametrize(
    "is_v2", [False, pytest.param(True, marks=pytest.mark.long)], ids=["older", "v2"]
)


class TransactionStage(GroupStage):
    """The topic's first leader, each coordinator and the controller are four different nodes."""

    def __init__(self, seed, **settings):
        Stage.__init__(self, seed, **settings)
        a, b, c = self.replicas()
        # The planner leaves chosen replicas where they are.
        self.command(Reassign(self.partition().id, self.partition().replicas))
        for api, replicas in (transactions, (self.bystanders[1], c, b)), (groups, (b, c, a)):
            own = msgspec.structs.replace(api.SETTINGS, partitions=1, replica_lag=60_000)
            uuid, chosen = api.TOPIC.encode().ljust(16), tuple(node.id for node in replicas)
            self.command(CreateAssigned(api.TOPIC, uuid, own, {}, (chosen,)))
        self.wait_until_quiet()
        self.group = self.checker.group

    # Requests.

    def begin(self, request, node=None):
        is_for_groups = request.api == "groups"
        return request.send(self, node or self.leader(GROUPS if is_for_groups else TRANSACTIONS))

    def producer(self, name="id", is_v2=False, timeout_s=LONG_TIMEOUT_S):
        producer = TransactionalProducer(self, name, is_v2, timeout_s)
        producer.adopt(self.succeed(producer.initing()).result)
        return producer

    def state(self, name="id"):
        return self.succeed(TransactionRequest("describe", name)).result.state

    def wait_for_state(self, state, name="id"):
        def is_reached():
            core = (node := self.leader(TRANSACTIONS)) and node.core
            runtimes = core.transactions.topic.runtimes() if core else []
            machines = (runtime.loaded for runtime in runtimes if runtime.loaded)
            return any(d.state == state for each in machines for d in each.describe([name], 0))

        self.run_until(is_reached, f"the state {state}")

    def stable_offset(self):
        """The group's, which is "unstable" while a transaction may change it."""
        found = self.succeed(GroupRequest("fetch_stable_offsets", GROUP)).result
        return None if PLACE not in found else found[PLACE].offset if found[PLACE] else "unstable"

    # Reading.

    def led(self, index=0):
        self.run_until(lambda: self.knows_its_end(index), "a leader that knows its end")
        return self.leader(index).core.partitions.leading(TOPIC, index)

    def knows_its_end(self, index):
        leadership = self.leadership(self.leader(index), index)
        return leadership and leadership.knows_its_end

    def read_committed(self, index=0, offset=None):
        """The values that a `read_committed` consumer gets, and its position after them."""
        partition, values = self.led(index), []
        offset = partition.log_start if offset is None else offset
        while (result := partition.read_committed(offset, 1 << 20)).batches:
            for header, batch in batches_in(result.visible()):
                values += [each.value for each in decode_batch(batch) if each.offset >= offset]
                offset = header.end_offset
        return values, offset

    def shows(self, *values, index=0):
        """A consumer gets these now."""
        found, _ = self.read_committed(index)
        require(found == list(values), COMMITTED_ONLY, found)

    def comes_to_show(self, *values, index=0):
        """Every transaction ends, and a consumer then gets these and reaches the log's end."""
        history = self.history(index)
        self.run_until(lambda: not history.transactions.open, "every transaction to end")
        self.shows(*values, index=index)
        position = self.read_committed(index)[1]
        require(position == history.end.offset, "a reader reaches the end", position)

    def markers_written(self, index=0):
        """How many any leader has appended, committed or not."""
        batches = self.history(index).written.values()
        return sum(is_marker(read_header(batch.data)) for batch in batches)

    def losses(self):
        cores = (node.core for node in self.nodes if node.core)
        return sum(core.transactions.coordinator_calls.lost for core in cores)

    # Faults.

    def hold_calls(self, kind, *receivers):
        def is_of_kind(call):
            return isinstance(call.request, kind)

        return self.network.block(None, receivers or None, Call, is_of_kind)

    def hold_markers(self, *receivers):
        return self.hold_calls(WriteMarker, *receivers)

    def hold_answers(self, *receivers):
        return self.network.block(None, receivers, CallAnswer)

    def caught(self, barrier):
        """Wait until it has caught something, and then let all later messages pass."""
        self.run_until(lambda: barrier.caught, "a message to be sent")
        barrier.lift()
        return barrier

    def deliver(self, barrier):
        barrier.release()
        self.run(0.1)

    def wait_for_successor(self, old, index):
        self.run_until(lambda: self.leader(index) is not old and self.knows_its_end(index))
        return self.leader(index)

    def kill_leader(self, index=0):
        (old := self.leader(index)).crash()
        return self.wait_for_successor(old, index)

    def replace_unawares(self, index):
        """Return the old leader, which hears of no election and no record, but still gets calls."""
        old, partition = self.leader(index), self.partition(index)
        self.keep_unaware(old)
        self.hide_metadata_from(old)
        self.cut_records(old)
        for name in transactions.TOPIC, groups.TOPIC:  # So they commit without it.
            self.command(Reshape(name, self.checker.state.topic(name).uuid, {"replica_lag": 200}))
        self.command(Resign(partition.id, partition.epoch))
        self.wait_for_successor(old, index)
        assert self.leadership(old, index)
        return old

    def cut_power(self):
        """To each replica of the topic, which loses all that it has not written back."""
        for node in self.replicas():
            node.lose_power(survival=0)
        self.start(*self.replicas())
        self.run_until(lambda: all(map(self.knows_its_end, (0, TRANSACTIONS, GROUPS))), "leaders")

    def write_back_everywhere(self):
        self.wait_until_quiet()
        for node in self.replicas():
            self.write_back(node)


class TransactionalProducer:
    """Methods that end in "ing" only build or send a request. The others require its success."""

    def __init__(self, sim, name, is_v2, timeout_s):
        self.sim, self.timeout_ms = sim, round(1000 * timeout_s)
        self.sender = Sender(name, None, is_v2)
        self.sequences = {}

    def adopt(self, producer):
        if producer != self.sender.producer:
            self.sender, self.sequences = self.sender._replace(producer=producer), {}

    def initing(self, expected=None):
        return TransactionRequest("init", self.sender.transactional_id, self.timeout_ms, expected)

    def adding(self, *indexes):
        places = [TopicPartition(TOPIC, index) for index in indexes or [0]]
        return TransactionRequest("add_partitions", self.sender, places)

    def ending(self, is_commit):
        return TransactionRequest("end", self.sender, is_commit)

    def add(self, index=0):
        if not self.sender.is_v2:
            self.sim.succeed(self.adding(index))

    def next_batch(self, value, index=0):
        producer, sequence = self.sender.producer, self.sequences.get(index, 0)
        return make_batch([value], producer.id, sequence, producer.epoch, is_transactional=True)

    def sending(self, value, index=0):
        """The next batch follows this one, unless this one is refused."""

        def on_answer(write):
            if write.error:
                sequences[index] = min(sequences[index], batch.sequence)

        sim, batch, sequences = self.sim, self.next_batch(value, index), self.sequences
        sequences[index] = batch.sequence + 1
        return sim.send(sim.leader(index), batch, index, on_answer=on_answer, sender=self.sender)

    def refusal_of(self, value, index=0):
        return self.sim.answer(self.sending(value, index)).error

    def write(self, *values, index=0):
        self.add(index)
        for value in values:
            error = self.refusal_of(value, index)
            require(error is None, "the write is acknowledged", error)

    def sending_offset(self, caller=OUTSIDER, node=None):
        offset = self.sim.group.next_offset(caller)
        commits = {PLACE: Commit(offset)}
        request = TransactionRequest("commit_offsets", self.sender, GROUP, caller, commits)
        request.offset = offset
        return self.sim.begin(request, node or self.sim.leader(GROUPS))

    def add_group(self):
        if not self.sender.is_v2:
            self.sim.succeed(TransactionRequest("add_offsets", self.sender, GROUP))

    def send_offset(self, caller=OUTSIDER):
        self.add_group()
        request = self.sim.finish(self.sending_offset(caller))
        if request.code is Code.COORDINATOR_LOAD_IN_PROGRESS:  # It is the connection's first.
            request = self.sim.finish(self.sending_offset(caller))
        require(not request.refusal, SERVED, request)
        return request.offset

    def end(self, is_commit):
        self.adopt(self.sim.succeed(self.ending(is_commit)).result)

    def commit(self, *values):
        if values:
            self.write(*values)
        self.end(True)

    def abort(self, *values):
        if values:
            self.write(*values)
        self.end(False)
