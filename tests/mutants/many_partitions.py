"""Mutants of the rules that keep thousands of partitions from holding a node."""

from tests.mutants.guards import STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_many_partitions as scenarios
from tinylog_raft.core.api.internal_topic import InternalTopic
from tinylog_raft.replication.fetch_session import FetchSession
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.replication.sweep import LeaderSweep, Sweep

_UNBOUNDED = "a step does a bounded amount of work"
_IN_USE = "partitions in use come first"
_deletion = scenarios.test_a_deleted_topic_is_out_of_use_at_once_and_removed_a_few_logs_in_each_step
_turns = scenarios.test_idle_leaders_take_turns_to_drop_a_dead_follower_and_a_write_does_not_wait

MUTANTS = [
    Mutant(
        "a step begins only a few roles",
        [Edit(Replicas.update, {"count < backlog.PARTITIONS_PER_STEP": "True"})],
        scenarios.test_logs_are_created_a_few_in_each_step,
        _UNBOUNDED,
    ),
    Mutant(
        "a replica in the backlog has left its old role",
        [Edit(Replicas.update, {"self._leave_role(partition_id)": "pass"})],
        _deletion,
        "only a new role may wait",
    ),
    Mutant(
        "groups are not listed while one of their partitions is in the backlog",
        [Edit(InternalTopic.awaits_a_runtime, {"return any(": "return False and any("})],
        scenarios.test_groups_are_not_listed_while_their_coordinator_waits_for_its_role,
        "an incomplete list is refused",
    ),
    Mutant(
        "a deleted log is out of use before it is removed",
        [Edit(Replicas.update, {"self.store.retire(partition_id)": "pass"})],
        _deletion,
        "nothing works on the logs of a deleted topic",
    ),
    Mutant(
        "partitions in use take their roles first",
        [Edit(Replicas._rank, {"self.store.logs.get(partition_id)": "None"})],
        scenarios.test_a_partition_in_use_gets_its_new_leader_first,
        _IN_USE,
        ("isr",),
    ),
    Mutant(
        "a leader that a client waits for is reconciled at every heartbeat",
        [Edit(LeaderSweep.take, {"in_turn | self._awaited": "in_turn"})],
        _turns,
        _IN_USE,
    ),
    Mutant(
        "only a few idle leaders are reconciled at each heartbeat",
        [Edit(Sweep.take, {"len(partition_ids) <= most": "True"})],
        _turns,
        _UNBOUNDED,
    ),
    Mutant(
        "the idle leaders take turns",
        [Edit(Sweep.take, {"self._left = left[most:]": "pass"})],
        _turns,
        STALL,
    ),
    Mutant(
        "a response has records for only a few partitions",
        [Edit(FetchSession.flush, {"len(answers) == REPLY_PARTITIONS": "False"})],
        scenarios.test_a_follower_gets_records_for_a_few_partitions_in_each_response,
        _UNBOUNDED,
    ),
]
