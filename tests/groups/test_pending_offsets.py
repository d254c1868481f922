"""Pending offsets against a plain list of the commits, in the order in which they were sent."""

import itertools
import random

import pytest

from tinylog_raft.coordinators.groups import pending_offsets
from tinylog_raft.coordinators.groups.pending_offsets import PendingOffsets
from tinylog_raft.coordinators.groups.stored import Offset
from tinylog_raft.protocol.groups import RefusedError, TopicPartition
from tinylog_raft.protocol.transactions import Decision
from tinylog_raft.records.markers import Serial

PLACES = [(group, TopicPartition("orders", index)) for group in "gh" for index in range(2)]


class Model:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.stored, self.committed = {}, {}
        self.sent = []  # The place, the offset and the serial of each commit. A plain one has None.
        self.serials = {producer_id: Serial(producer_id, 0) for producer_id in range(3)}
        self.decisions = {}
        self.fail_over()

    def fail_over(self):
        self.pending = PendingOffsets(self.stored.__setitem__)
        for key, value in self.rng.sample(list(self.stored.items()), len(self.stored)):
            if value:
                self.pending.restore(key, value)

    def _next_commit(self, serial):
        place, offset = self.rng.choice(PLACES), Offset(0, next(self.numbers), -1, "")
        self.sent.append((place, offset, serial))
        return *place, offset

    def _commit(self, group, place, offset):
        self.committed[group, place] = offset

    def send(self):
        serial = self.serials[self.rng.randrange(3)]
        group, place, offset = self._next_commit(serial)
        self.pending.add(group, {place: offset}, serial)

    def commit_plainly(self):
        group, place, offset = self._next_commit(None)
        self._commit(group, place, offset)
        self.pending.supersede(group, [place])

    def end(self):
        serial = self.serials[self.rng.randrange(3)]
        decision = Decision(serial, self.rng.random() < 0.6, self.rng.random() < 0.5)
        self.decisions[serial], self.serials[serial.producer_id] = decision, decision.following
        self.pending.end(decision, self._commit)

    def repeat_a_marker(self):
        if self.decisions:
            decision = self.rng.choice(list(self.decisions.values()))
            self.pending.end(decision, self._commit)
            with pytest.raises(RefusedError):
                self.pending.add("g", {PLACES[0][1]: Offset(0, -1, -1, "")}, decision.serial)

    def check(self):
        committed, unstable = {}, set()
        for place, offset, serial in self.sent:
            if serial and serial not in self.decisions:
                unstable.add(place)
            elif not serial or self.decisions[serial].is_commit:
                committed[place] = offset
                unstable.discard(place)
        assert self.committed == committed
        assert {(g, place) for g in "gh" for place in self.pending.unstable(g)} == unstable
        assert set(self.pending.serials()) == {at.serial for at in self.stored.values() if at}


@pytest.mark.parametrize("seed", range(20))
def test_the_committed_offset_is_the_last_one_sent_that_is_not_aborted_or_pending(
    seed, monkeypatch
):
    monkeypatch.setattr(pending_offsets, "PENDING_MAX", 3 * len(PLACES) + 1)  # A leak would hit it.
    model = Model(seed)
    actions = model.send, model.end, model.commit_plainly, model.repeat_a_marker, model.fail_over
    for action in model.rng.choices(actions, [12, 4, 2, 2, 1], k=150):
        action()
        model.check()
