"""Requests, silences and failovers in any order, from clients that may hold any old identity."""

from contextlib import suppress

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.groups.stage import PLACE, REBALANCE_S, SESSION_S, Stage
from tinylog_raft.coordinators.groups.group import Phase
from tinylog_raft.protocol.groups import Caller, Joined, NewId, RefusedError

recent = st.integers(0, 4)
offers = st.sampled_from([["range"], ["range", "sticky"], ["sticky", "range"], ["sticky"]])


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stage = Stage()
        self.callers = [Caller()]
        self.waiting = []
        self.newest_generation = 0
        self.generations = {}
        self.committed = {}

    def pick(self, age):
        return self.callers[-1 - age % len(self.callers)]

    def ask_to_join(self, caller, names, twice=False):
        with suppress(RefusedError):
            ticket = self.stage.join(
                caller, protocols=dict.fromkeys(names, b""), can_ask_twice=twice
            )
            self.waiting.append((ticket, caller, self.newest_generation))

    @rule(instance_id=st.sampled_from([None, "a", "b"]), names=offers, twice=st.booleans())
    def arrive(self, instance_id, names, twice):
        self.ask_to_join(Caller("", instance_id), names, twice)

    @rule(age=recent, names=offers)
    def join_again(self, age, names):
        self.ask_to_join(self.pick(age), names)

    @precondition(lambda self: self.stage.group)
    @rule()
    def all_join_again(self):
        for member in list(self.stage.group.members.values()):
            self.ask_to_join(Caller(member.id, member.instance_id), member.protocols)

    @rule(age=recent)
    def sync(self, age):
        caller = self.pick(age)
        members = self.stage.group.members if self.stage.group else ()
        with suppress(RefusedError):
            ticket = self.stage.sync(caller, dict.fromkeys(members, b"%d" % caller.generation))
            self.waiting.append((ticket, caller, None))

    @rule(age=recent, offset=st.integers(0, 99))
    def commit(self, age, offset):
        caller, group = self.pick(age), self.stage.group
        with suppress(RefusedError):
            self.stage.commit(caller, offset)
            self.committed[PLACE] = offset
            if caller.generation >= 0 or (group and group.members):
                assert caller.member_id in group.members
                assert caller.generation >= self.newest_generation

    @rule(age=recent)
    def leave(self, age):
        self.stage.leave(self.pick(age))

    @rule(seconds=st.sampled_from([1, SESSION_S + 1, REBALANCE_S + 1]), ages=st.sets(recent))
    def wait(self, seconds, ages):
        self.stage.wait(seconds, beating=list(map(self.pick, ages)))

    @rule()
    def fail_over(self):
        self.stage.fail_over()
        self.waiting.clear()

    @invariant()
    def answers_belong_to_one_line_of_generations(self):
        for ticket, caller, newest_when_asked in self.waiting:
            answer = ticket.answer
            if isinstance(answer, NewId):
                self.callers.append(Caller(answer.member_id))
            elif isinstance(answer, Joined):
                assert answer.generation >= newest_when_asked
                self.newest_generation = max(self.newest_generation, answer.generation)
                self.callers.append(ticket.caller(caller.instance_id))
                if answer.members:
                    assert self.generations.setdefault(answer.generation, answer) == answer
            elif isinstance(answer, bytes):
                assert answer == b"%d" % caller.generation
        self.waiting = [entry for entry in self.waiting if entry[0].answer is None]

    @invariant()
    def offsets_are_the_last_accepted(self):
        assert self.stage.offsets() == self.committed

    @invariant()
    def an_instance_is_one_member_and_only_a_rebalance_keeps_anyone_waiting(self):
        if group := self.stage.group:
            names = [m.instance_id for m in group.members.values() if m.instance_id]
            assert len(names) == len(set(names))
            assert (group.phase is Phase.EMPTY) == (not group.members)
            if group.phase in (Phase.EMPTY, Phase.STABLE):
                assert all(ticket.answer is not None for ticket, _, _ in self.waiting)

    def teardown(self):
        self.stage.wait(2 * (REBALANCE_S + SESSION_S))
        assert all(ticket.answer is not None for ticket, _, _ in self.waiting)
        assert self.stage.join().answer.generation > self.newest_generation


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(
    max_examples=150, deadline=None, suppress_health_check=list(HealthCheck)
)
