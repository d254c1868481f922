"""The transaction coordinator's state machine alone, with a fake clock and log."""

import itertools
import random
from contextlib import suppress

import pytest

from tests.groups.stage import refusal
from tinylog_raft.coordinators.transactions import coordinator
from tinylog_raft.coordinators.transactions.coordinator import EPOCH_MAX, Coordinator, Fate
from tinylog_raft.coordinators.transactions.stored import (
    TransactionKey,
    TransactionMetadata,
    encode,
)
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import NAME_LENGTH_MAX, RefusedError
from tinylog_raft.protocol.transactions import TIMEOUT_MS_MAX, Decision, Producer, Sender
from tinylog_raft.records.markers import Serial, marker

TIMEOUT_S = 10


class Stage:
    def __init__(self, serial=None):
        """With `serial`, the id is known, and that is its next transaction."""
        self.now, self.log, self.new_id = 0.0, {}, itertools.count(100).__next__
        if serial:
            metadata = TransactionMetadata(serial, 1000 * TIMEOUT_S, updated_ms=0)
            self.log[encode(TransactionKey("id"))] = encode(metadata)
        self.fail_over()

    def fail_over(self):
        self.rules = Coordinator(lambda: int(1000 * self.now), lambda _: coordinator.LeaderEpochs())
        for key, value in self.log.items():
            if value:
                self.rules.replay(key, value, self.now)

    def settle(self):
        for key, value in self.rules.take_effects().changes.items():
            self.log[encode(key)] = value and encode(value)

    def wait(self, seconds):
        self.now += seconds
        self.rules.tick(self.now)
        self.settle()

    def init(self, expected=None, name="id", timeout_ms=1000 * TIMEOUT_S):
        return self.rules.init(name, timeout_ms, expected, self.new_id, self.now)

    def add(self, producer, *partition_ids, is_v2=False):
        return self.rules.add(Sender("id", producer, is_v2), partition_ids, self.now)

    def end(self, producer, is_commit, is_v2=False):
        return self.rules.end(Sender("id", producer, is_v2), is_commit, self.new_id, self.now)

    def complete(self):
        for ending in self.rules.endings():
            self.rules.complete(ending)

    def resolve(self, producer, partition_id, is_in_doubt=False):
        return self.rules.resolve(producer, partition_id, is_in_doubt, self.now)

    @property
    def state(self):
        return next(self.rules.describe(["id"], self.now)).state


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"name": ""}, Code.INVALID_REQUEST),
        ({"name": "x" * (NAME_LENGTH_MAX + 1)}, Code.INVALID_REQUEST),
        ({"timeout_ms": 0}, Code.INVALID_TRANSACTION_TIMEOUT),
        ({"timeout_ms": TIMEOUT_MS_MAX + 1}, Code.INVALID_TRANSACTION_TIMEOUT),
    ],
)
def test_a_bad_id_or_timeout_is_refused(fields, code):
    stage = Stage()
    assert refusal(stage.init, **fields) is code
    assert not stage.rules.has_effects
    stage.init(name="x" * NAME_LENGTH_MAX, timeout_ms=TIMEOUT_MS_MAX)


@pytest.mark.parametrize(("is_commit", "outcome"), [(True, "Commit"), (False, "Abort")])
def test_a_transaction_goes_through_kafkas_states(is_commit, outcome):
    stage = Stage()
    producer = stage.init()
    assert refusal(stage.end, producer, is_commit) is Code.INVALID_TXN_STATE
    states = [stage.state]
    for step in lambda: stage.add(producer, 1), lambda: stage.end(producer, is_commit):
        step()
        states.append(stage.state)
    for step in stage.complete, stage.init:
        step()
        states.append(stage.state)
    assert states == ["Empty", "Ongoing", f"Prepare{outcome}", f"Complete{outcome}", "Empty"]


def test_a_late_completion_does_not_complete_the_next_transaction():
    stage = Stage()
    producer, endings = stage.init(), []
    for _ in range(2):
        stage.complete()
        stage.add(producer, 1)
        stage.end(producer, True)
        endings += stage.rules.endings()
    stage.rules.complete(endings[0])
    assert stage.rules.endings() == endings[1:]


@pytest.mark.parametrize("way", ["end", "init", "timeout"])
def test_a_marker_has_room_for_the_epoch_after_the_last(way):
    stage, last = Stage(Serial(1, EPOCH_MAX)), Producer(1, EPOCH_MAX)
    stage.add(last, 7, is_v2=True)
    if way == "timeout":
        stage.wait(TIMEOUT_S + 1)
        assert refusal(stage.add, Producer(1, EPOCH_MAX + 1), 7) is Code.PRODUCER_FENCED
    producer = stage.end(last, False, is_v2=True) if way == "end" else stage.init()
    assert producer == (100, 0)
    [ending] = stage.rules.endings()
    marker(ending.decision.following, 0, 0)
    assert stage.resolve(last, 7) is Fate.UNDER_WAY
    stage.complete()
    assert stage.resolve(last, 7) == Decision(Serial(*last), False, True)


def test_an_epoch_of_the_older_protocol_ends_with_its_last_number():
    stage, producer = Stage(Serial(1, 0, coordinator.NUMBER_MAX)), Producer(1, 0)
    stage.add(producer, 7)
    stage.add(producer, 8)
    stage.end(producer, True)
    marker(stage.rules.endings()[0].decision.following, None, 0)
    stage.complete()
    assert refusal(stage.add, producer, 7) is Code.PRODUCER_FENCED
    assert stage.init(producer) == (1, 1)


def test_an_idle_id_leaves_nothing_behind():
    stage = Stage()
    producer = stage.init()
    stage.add(producer, 7)
    stage.end(producer, True)
    stage.complete()
    stage.wait(coordinator.IDLE_S_MAX - 100)
    assert stage.rules.names() == ["id"]
    stage.wait(200)
    assert (stage.rules.names(), any(stage.log.values())) == ([], False)
    assert stage.resolve(producer, 7) is Fate.UNKNOWN
    assert stage.init(producer).id != producer.id


class AnyOrder(Stage):
    """Requests of any producer that the id has had, in any order, with failovers between them."""

    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)
        self.is_v2 = bool(seed % 2)
        self.producers = [self.init()]
        self.joined = {}  # serial: the partitions that were confirmed for it.
        self.decisions = {}
        self.marked = {}  # serial: the partitions that have its marker.
        self.asked_to_commit = set()

    @property
    def someone(self):
        return self.producers[-1] if self.rng.random() < 0.7 else self.rng.choice(self.producers)

    def _adopt(self, producer):
        assert producer >= self.producers[-1]
        assert producer.epoch <= coordinator.EPOCH_MAX
        self.producers.append(producer)

    def start_again(self):
        self._adopt(self.init(self.rng.choice([None, self.someone])))

    def write(self):
        producer, partition_id = self.someone, self.rng.randrange(3)
        serial = self.add(producer, partition_id, is_v2=self.is_v2)
        assert serial[:2] == producer == self.producers[-1]
        assert serial not in self.decisions
        assert all(self.joined[old] <= self.marked[old] for old in self.joined if old != serial)
        self.joined.setdefault(serial, set()).add(partition_id)

    def finish(self):
        producer, is_commit = self.someone, self.rng.random() < 0.6
        own = [serial for serial in self.joined if serial[:2] == producer]
        following = self.end(producer, is_commit, self.is_v2)
        self.asked_to_commit.update(own[-1:] * is_commit)
        self._note_decisions()
        assert self.decisions[own[-1]].is_commit == is_commit if own else not is_commit
        self._adopt(following)

    def send_markers(self):
        for ending in self.rules.endings():
            self.marked[ending.decision.serial] = set(ending.partition_ids)
        self.complete()

    def ask(self):
        """A partition asks about the last transaction, of which it may have lost the marker."""
        for serial in list(self.joined)[-1:]:
            fate = self.resolve(Producer(*serial[:2]), min(self.joined[serial]))
            if serial not in self.marked:
                assert fate is Fate.UNDER_WAY
            elif isinstance(fate, Decision):
                assert fate == self.decisions[serial]

    def pass_time(self):
        self.wait(self.rng.choice([0.1, TIMEOUT_S + 1]))

    def _note_decisions(self):
        for _, decision, _ in self.rules.endings():
            assert self.decisions.setdefault(decision.serial, decision) == decision
            assert not decision.is_commit or decision.serial in self.asked_to_commit

    def step(self):
        actions = [self.write, self.finish, self.send_markers] * 3
        actions += [self.start_again, self.ask, self.pass_time, self.fail_over]
        self.settle()
        with suppress(RefusedError):
            self.rng.choice(actions)()
        self._note_decisions()


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_each_transaction_has_one_outcome_and_reaches_its_partitions(
    seed, monkeypatch
):
    monkeypatch.setattr(coordinator, "EPOCH_MAX", 3)
    stage = AnyOrder(seed)
    for _ in range(400):
        stage.step()
    stage.wait(TIMEOUT_S + 1)
    stage.send_markers()
    assert len(stage.joined) > 5
    assert stage.marked == stage.joined
