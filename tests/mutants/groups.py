"""Mutants of the coordinator runtime, and of the rules of consumer groups."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_groups as scenarios
from tinylog_raft.coordinators import loader
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.group import Group
from tinylog_raft.coordinators.groups.member import GroupMember
from tinylog_raft.coordinators.groups.members import Members
from tinylog_raft.coordinators.runtime import CoordinatorRuntime
from tinylog_raft.coordinators.version_gate import VersionGate
from tinylog_raft.coordinators.writer import Writer
from tinylog_raft.core.api import groups
from tinylog_raft.core.api.groups import Groups
from tinylog_raft.core.api.internal_log import InternalLog
from tinylog_raft.core.api.internal_topic import InternalTopic

_FALSE_ACKNOWLEDGEMENT = "an acknowledged offset is committed"
_FENCED_COMMIT = "a fenced member cannot commit"
_UP_TO_THE_HIGH_WATERMARK = {"start, end)": "start, leader.log.high_watermark.offset)"}

_LOADING = [
    Mutant(
        "a new coordinator loads only once its log is committed",
        [
            Edit(
                InternalLog.committed_range,
                {" if is_settled else None": "", **_UP_TO_THE_HIGH_WATERMARK},
            )
        ],
        scenarios.test_a_new_coordinator_loads_only_once_its_whole_log_is_committed,
        "an offset fetch has every acknowledged commit",
    ),
    Mutant(
        "a reload waits for the coordinator's own last write",
        [
            Edit(
                InternalLog.committed_range,
                {" and leader.log.high_watermark.offset == end": "", **_UP_TO_THE_HIGH_WATERMARK},
            )
        ],
        scenarios.test_a_reload_waits_for_the_write_that_timed_out,
        "the state is what the log holds",
    ),
    Mutant(
        "a coordinator reads its log in short steps",
        [Edit(loader.load, {"        yield\n    work, now": "    work, now"})],
        scenarios.test_loading_takes_short_steps,
        "a step reads little",
    ),
    Mutant(
        "a coordinator replays its records in short steps",
        [Edit(loader.load, {"work >= STEP_BYTES": "False"})],
        scenarios.test_loading_takes_short_steps,
        "a step replays little",
    ),
    Mutant(
        "a request waits for a load",
        [Edit(CoordinatorRuntime._admit, {"+ PATIENCE_S": "- 1"})],
        scenarios.test_a_new_coordinator_loads_only_once_its_whole_log_is_committed,
        "a request waits for a load",
    ),
    Mutant(
        "a request waits for a load only briefly",
        [Edit(CoordinatorRuntime._admit, {"+ PATIENCE_S": "+ 1000"})],
        scenarios.test_a_request_does_not_wait_long_for_a_load,
        "the wait for a load is short",
    ),
    Mutant(
        "a sync or a heartbeat is never told of a load",
        [Edit(groups._without_loading, {"isinstance(outcome, RefusedError)": "False"})],
        scenarios.test_a_request_does_not_wait_long_for_a_load,
        "a member gets a code that it expects",
    ),
    Mutant(
        "requests that waited for a load run in order",
        [Edit(CoordinatorRuntime._run_oldest, {"popleft()": "pop()"})],
        scenarios.test_requests_that_wait_for_a_load_run_in_order,
        "no offset replaces a newer one",
    ),
    Mutant(
        "requests that waited for a load run in separate steps",
        [Edit(CoordinatorRuntime._drain, {"self._host.soon(self._drain)": "self._drain()"})],
        scenarios.test_requests_that_waited_do_not_all_run_in_one_step,
        "a step runs few of the requests that waited",
    ),
    Mutant(
        "a coordinator does not serve past an unreadable record",
        [
            Edit(
                CoordinatorRuntime._load_some,
                {"self._pause(PAUSE_AFTER_READ_S)": "self._serve(machine)"},
            )
        ],
        scenarios.test_an_unreadable_record_leaves_the_groups_unavailable,
        "an offset fetch has every acknowledged commit",
    ),
]

_WRITING = [
    Mutant(
        "requests that arrive together share a write",
        [Edit(Writer.write_soon, {"self._host.soon(self._write)": "self._write()"})],
        scenarios.test_requests_that_arrive_together_share_a_write,
        "requests share a write",
    ),
    Mutant(
        "a coordinator has one write in flight",
        [Edit(Writer.write_soon, {" or self._batches_in_flight": ""})],
        scenarios.test_one_write_is_in_flight_and_the_next_has_all_that_came_meanwhile,
        "one write is in flight",
    ),
    Mutant(
        "an answer waits for its own changes",
        [Edit(Writer.hold, {"self._machine.has_effects": "False"})],
        scenarios.test_no_answer_shows_what_is_not_committed,
        _FALSE_ACKNOWLEDGEMENT,
    ),
    Mutant(
        "an answer waits for earlier changes",
        [Edit(Writer.hold, {"elif self._batches_in_flight": "elif False"})],
        scenarios.test_no_answer_shows_what_is_not_committed,
        "an answer waits for the write in flight",
    ),
    Mutant(
        "the answer to a join waits for its write",
        [Edit(Writer._write, {"if not batches:": "if True:"})],
        scenarios.test_a_generation_outlives_its_coordinator,
        "a generation is committed before it is given out",
    ),
    Mutant(
        "an answer waits for the last batch of its write",
        [Edit(Writer._on_written, {"if not self._batches_in_flight:": "if True:"})],
        scenarios.test_a_write_of_several_batches_is_answered_after_the_last,
        _FALSE_ACKNOWLEDGEMENT,
    ),
    Mutant(
        "a heartbeat does not wait for a write",
        [Edit(CoordinatorRuntime.run_now, {"AT_ONCE": "AFTER_COMMIT"})],
        scenarios.test_heartbeats_and_refusals_do_not_wait_for_a_write,
        "a heartbeat does not wait",
    ),
    *(
        Mutant(
            f"{method} commits a probe",
            [Edit(rule, {"self._probe()": "pass"})],
            scenarios.test_a_replaced_coordinator_gives_out_no_offsets,
            "a replaced coordinator gives no old offsets",
            (method,),
        )
        for method, rule in [
            ("fetch_offsets", Coordinator.offsets),
            ("fetch_progress", Coordinator.progress),
        ]
    ),
]

_FAILURES = [
    Mutant(
        "a coordinator discards its state after a write in doubt",
        [Edit(Writer._on_written, {"isinstance(outcome, UnknownOutcomeError)": "False"})],
        scenarios.test_a_write_in_doubt_is_not_acknowledged,
        _FALSE_ACKNOWLEDGEMENT,
    ),
    Mutant(
        "a coordinator discards its state after a refused write",
        [
            Edit(
                Writer._write,
                {"except TinylogError:": "except TinylogError:\n            return"},
            )
        ],
        scenarios.test_the_state_is_discarded_after_a_write_is_refused,
        "a refused write ends the state",
    ),
    Mutant(
        "a bug in a state machine does not stop the node",
        [Edit(CoordinatorRuntime._run, {"except Exception": "except ()"})],
        scenarios.test_a_bug_in_the_state_machine_reloads_it,
        "a bug does not stop the node",
    ),
    Mutant(
        "a bug in a state machine discards its state",
        [Edit(CoordinatorRuntime._run, {"self._reload_after_bug()": "pass"})],
        scenarios.test_a_bug_in_the_state_machine_reloads_it,
        "a half-made change is discarded",
    ),
    Mutant(
        "the end of a leadership answers the requests that wait",
        [Edit(InternalTopic._runtime, {".close()": ""})],
        scenarios.test_a_waiting_join_is_told_when_the_coordinator_changes,
        "a waiting member is sent away",
    ),
    Mutant(
        "a node that does not coordinate gives an error that makes clients look again",
        [Edit(Groups._runtime, {"NOT_COORDINATOR": "COORDINATOR_LOAD_IN_PROGRESS"})],
        scenarios.test_members_that_cache_the_coordinator_follow_it,
        "members find the new coordinator",
    ),
    Mutant(
        "a dead node is not named as the coordinator",
        [
            Edit(
                InternalTopic._live_leader,
                {"context.liveness.is_gone(member, context.now)": "False"},
            )
        ],
        scenarios.test_a_lookup_waits_briefly_for_a_failover,
        "no dead coordinator is named",
    ),
    Mutant(
        "a lookup waits for a failover",
        [Edit(InternalTopic._wait, {"after(PATIENCE_S,": "after(0,"})],
        scenarios.test_a_lookup_waits_briefly_for_a_failover,
        "a lookup waits for the election",
    ),
    Mutant(
        "groups are not listed while a partition has no coordinator",
        [Edit(InternalTopic.wait_for_all_coordinators, {" and all(leaders)": ""})],
        scenarios.test_a_lookup_waits_briefly_for_a_failover,
        "an incomplete list is refused",
    ),
    Mutant(
        "a coordinator forgets the offsets of a deleted topic",
        [Edit(Groups.on_metadata, {"runtime.catch_up()": "pass"})],
        scenarios.test_a_recreated_topic_has_no_offsets,
        "a deleted topic's offsets are gone",
        ("serving",),
    ),
    Mutant(
        "a coordinator forgets the offsets of a topic that was deleted before it loaded",
        [Edit(CoordinatorRuntime._serve, {"self.catch_up()": "pass"})],
        scenarios.test_a_recreated_topic_has_no_offsets,
        "a deleted topic's offsets are gone",
        ("loading",),
    ),
]

_UPGRADES = [
    Mutant(
        "a request for a new kind of record is refused before it changes the state",
        [Edit(CoordinatorRuntime._run, {"not self._gate.allows(request.kinds)": "False"})],
        scenarios.test_a_new_kind_of_record_is_refused_until_every_node_is_upgraded,
        "a request that has to wait is refused at once",
    ),
    Mutant(
        "no write has a kind of record that a node cannot read",
        [Edit(Writer._write, {"self._gate.allows(map(type, changes))": "True"})],
        scenarios.test_a_kind_that_a_request_did_not_state_is_still_not_written,
        "an older node can read every record",
    ),
    Mutant(
        "a kind of record that is stored stays allowed",
        [Edit(VersionGate.note_stored, {"key.since": "1"})],
        scenarios.test_a_kind_that_is_stored_stays_in_use_while_a_node_is_down,
        "one dead node stops no commit",
    ),
]

_GENERATIONS = [
    Mutant(
        "each generation is stored",
        [Edit(Group._next_generation, {"self.must_be_stored = True": "pass"})],
        scenarios.test_a_generation_outlives_its_coordinator,
        "a generation is committed before it is given out",
    ),
    Mutant(
        "a new coordinator goes on from the stored generation",
        [Edit(Group.restore, {"stored.generation": "-1"})],
        scenarios.test_a_generation_outlives_its_coordinator,
        "generations never go back",
    ),
    Mutant(
        "each assignment is stored",
        [Edit(Group.sync, {"Phase.STABLE, True": "Phase.STABLE, False"})],
        scenarios.test_an_assignment_outlives_its_coordinator,
        "an assignment is committed before it is given out",
    ),
    Mutant(
        "only a generation's leader assigns",
        [Edit(Group.sync, {"member.id == self.leader": "True"})],
        scenarios.test_a_generation_is_assigned_once_and_by_its_leader,
        "only the leader assigns",
    ),
    Mutant(
        "a generation is assigned once",
        [Edit(Group.sync, {"self.phase is Phase.STABLE": "False"})],
        scenarios.test_a_generation_is_assigned_once_and_by_its_leader,
        "a generation has one assignment",
    ),
    Mutant(
        "a group that was not stable rebalances after a failover",
        [Edit(Group.restore, {" and stored.is_stable": ""})],
        scenarios.test_an_unassigned_generation_is_not_taken_for_stable_after_a_failover,
        "an empty assignment",
    ),
    Mutant(
        "a member of an earlier generation cannot commit",
        [Edit(Group._hear, {"caller.generation != self.generation": "False"})],
        scenarios.test_only_an_assigned_member_of_the_generation_commits,
        _FENCED_COMMIT,
    ),
    Mutant(
        "nobody commits between a generation and its assignment",
        [Edit(Group.check_commit, {"Phase.COMPLETING": "Phase.EMPTY"})],
        scenarios.test_only_an_assigned_member_of_the_generation_commits,
        "nobody commits before assignment",
    ),
    Mutant(
        "an outsider cannot commit for a group that has members",
        [Edit(Group.check_commit, {" or self.members": ""})],
        scenarios.test_only_an_assigned_member_of_the_generation_commits,
        "no outsider commits for members",
    ),
    Mutant(
        "a group that has members cannot be deleted",
        [Edit(Coordinator.delete, {"self._existing(name).members": "False"})],
        scenarios.test_a_member_of_a_deleted_group_cannot_commit,
        "a group with members is not deleted",
    ),
    Mutant(
        "a member of a deleted group cannot commit",
        [Edit(Coordinator.commit, {"caller.generation >= 0": "False"})],
        scenarios.test_a_member_of_a_deleted_group_cannot_commit,
        _FENCED_COMMIT,
    ),
    Mutant(
        "a member that left cannot commit",
        [
            Edit(
                Group.check_commit,
                {"caller.generation >= 0 or self.members": "caller.member_id in self.members"},
            )
        ],
        scenarios.test_a_member_that_left_stays_fenced_after_a_failover,
        _FENCED_COMMIT,
    ),
    Mutant(
        "a member's departure is stored",
        [Edit(Group._remove, {"self.must_be_stored = True": "pass"})],
        scenarios.test_a_member_that_left_stays_fenced_after_a_failover,
        "a member that left is fenced",
    ),
    Mutant(
        "a static member's old id is fenced",
        [
            Edit(
                Members.identify,
                {"caller.member_id)": "caller.member_id) or self.static(caller[1])"},
            )
        ],
        scenarios.test_a_replaced_static_member_stays_fenced_after_a_failover,
        _FENCED_COMMIT,
    ),
    Mutant(
        "a static member's new id is stored",
        [Edit(Group._succeed, {"self.must_be_stored = True": "pass"})],
        scenarios.test_a_replaced_static_member_stays_fenced_after_a_failover,
        "a replaced member is fenced",
    ),
    Mutant(
        "a member's session starts anew at a new coordinator",
        [Edit(GroupMember.restored.__func__, {"heard_at=now": "heard_at=0.0"})],
        scenarios.test_a_member_has_a_whole_session_to_find_the_new_coordinator,
        "a failover drops no member",
    ),
    Mutant(
        "the runtime gives its state machine the time",
        [Edit(CoordinatorRuntime.tick, {"machine.tick(now)": "None"})],
        scenarios.test_a_member_has_a_whole_session_to_find_the_new_coordinator,
        "a silent member is dropped",
    ),
]

MUTANTS = _LOADING + _WRITING + _FAILURES + _UPGRADES + _GENERATIONS
