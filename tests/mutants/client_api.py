"""Mutants of the rules in the core's client API."""

from tests.mutants.guards import FALSE_ACKNOWLEDGEMENT
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_client_api as scenarios
from tests.scenarios import test_producers, test_recreated_topics
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.core.api.partitions import Partitions
from tinylog_raft.core.api.refusals import Refusals
from tinylog_raft.core.api.restore import Restore
from tinylog_raft.metadata.machine import MetadataStateMachine

_APPENDS = [
    Mutant(
        "a failed append is not answered with an offset",
        [Edit(Partitions.write, {"done(UnknownOutcomeError(": "done(0 and UnknownOutcomeError("})],
        test_producers.test_a_disk_error_is_never_reported_as_success,
        FALSE_ACKNOWLEDGEMENT,
    ),
    Mutant(
        "a leader confirms that it leads before it reports a gap",
        [
            Edit(
                Refusals.refuse,
                {"isinstance(error, OutOfSequenceError | UnknownProducerError)": "0"},
            )
        ],
        scenarios.test_only_the_real_leader_reports_a_sequence_gap,
        "a false gap is not reported",
        ("isr", 1, None),
    ),
    Mutant(
        "a recreated topic goes on from the epochs of the deleted one",
        [
            Edit(
                MetadataStateMachine._next_epoch, {"partition.epoch or ": "partition.epoch or 0 * "}
            )
        ],
        test_recreated_topics.test_a_recreated_topic_goes_on_from_the_deleted_epochs,
        "the epochs under one name never fall",
        ("isr",),
    ),
    Mutant(
        "a refusal is held during a leadership transfer",
        [Edit(Refusals.refuse, {"leader.is_transferring": "False"})],
        scenarios.test_a_refusal_waits_until_the_transfer_is_over,
        "a refused client finds the new leader",
    ),
    Mutant(
        "a refusal is held for a bounded time",
        [Edit(Refusals._hold, {"after(TRANSFER_WAIT_S,": "after(1000,"})],
        scenarios.test_a_refusal_does_not_wait_for_a_transfer_that_does_not_end,
        "a refusal is held only briefly",
        ("stuck",),
    ),
    Mutant(
        "a node that does not lead gives an error that makes clients refresh",
        [
            Edit(
                Partitions._leader,
                {
                    'raise NotLeaderError(f"this node does not': 'raise UnknownOutcomeError(f"',
                    "epoch is not None and": "False and",
                },
            )
        ],
        scenarios.test_clients_that_cache_the_leader_follow_a_transfer,
        "a client finds the new leader",
        ("isr",),
    ),
    Mutant(
        "clients cannot change an internal topic",
        [Edit(Partitions._writable, {"check_not_internal(topic)": "pass"})],
        scenarios.test_clients_cannot_change_an_internal_topic,
        "an internal topic is protected",
    ),
]

_CONDITIONAL_APPENDS = [
    Mutant(
        "a conditional append is written only at the expected offset",
        [Edit(Partitions._append_at, {"log.end.offset == expected": "log.end.offset >= expected"})],
        scenarios.test_of_two_appends_at_one_offset_only_the_first_is_written,
        "a conditional append is at its offset",
        ("isr",),
    ),
    Mutant(
        "only a committed record is a conflict",
        [
            Edit(
                Partitions._append_at,
                {
                    "log.high_watermark.offset > expected:\n"
                    "                raise _conflict(partition.name, log.high_watermark.": (
                        "log.end.offset > expected:\n"
                        "                raise _conflict(partition.name, log.end."
                    )
                },
            )
        ],
        scenarios.test_an_uncommitted_record_is_no_conflict,
        "a conflict is with a committed record",
        ("majority",),
    ),
    Mutant(
        "a leader confirms that it leads before it says that the log ends sooner",
        [Edit(Partitions._append_at, {"elif is_confirmed:": "elif True:"})],
        scenarios.test_only_the_real_leader_says_that_the_log_ends_sooner,
        "a conflict is with the real end of the log",
        ("majority",),
    ),
    Mutant(
        "the retry of a conditional append is recognised",
        [Edit(Partitions._append_at, {"log.producers.find_duplicate(header)": "False"})],
        scenarios.test_the_retry_of_a_conditional_append_gets_its_offset,
        "a retry is acknowledged",
    ),
    Mutant(
        "a damaged log reports no conflict to an idempotent producer",
        [Edit(Partitions._append_at, {"is_idempotent and log.damaged": "False"})],
        scenarios.test_a_damaged_log_reports_no_conflict_to_a_retry,
        "a retry is not told that it lost",
    ),
]

_READS = [
    Mutant(
        "a fetch returns at least one whole batch",
        [
            Edit(
                LedPartition._read_batches,
                {
                    "return leader.read(offset, max_bytes)": (
                        "return (data := bytes(leader.read(offset, max_bytes))) "
                        "* (len(data) <= max_bytes)"
                    )
                },
            )
        ],
        test_producers.test_a_fetch_returns_one_whole_batch_whatever_its_limit,
        "a size limit hides no record",
    ),
    Mutant(
        "a leader confirms that it leads before it says that an offset is too high",
        [Edit(LedPartition.confirm_range, {"offset > self.log_end": "False"})],
        scenarios.test_only_the_real_leader_says_that_an_offset_is_out_of_range,
        "a committed offset is not out of range",
        ("isr",),
    ),
    Mutant(
        "an empty read carries a high watermark that is known to be the end",
        [Edit(LedPartition.read, {" if batches else self.latest_offset()": ""})],
        scenarios.test_a_new_leader_gives_no_empty_read_until_it_knows_its_end,
        "a reader is not told of an early end",
        ("isr",),
    ),
    Mutant(
        "a leadership is not used after it has ended",
        [Edit(LedPartition.check_current, {"not self.is_current": "False"})],
        scenarios.test_a_leadership_that_has_ended_serves_nothing,
        "an old leadership is not used",
    ),
]

_ADMINISTRATION = [
    Mutant(
        "a restore is answered only once it is committed",
        [Edit(Restore._advance, {"self._reached - 1": "-1"})],
        scenarios.test_a_restore_is_answered_once_it_is_committed,
        "a restore waits for its commit",
    ),
    Mutant(
        "a restore stops if another client writes between its steps",
        [Edit(Restore._steps, {"partition.log_end != self._reached": "False"})],
        scenarios.test_a_long_restore_lets_other_work_in_and_moves_no_record,
        "a restored record has its own offset",
    ),
    Mutant(
        "a restore does a bounded amount of work in each step",
        [Edit(Restore._advance, {">= WORK_PER_STEP": "< 0"})],
        scenarios.test_a_long_restore_lets_other_work_in_and_moves_no_record,
        "a step does a bounded amount of work",
    ),
    Mutant(
        "a restore that wrote something is not simply refused",
        [Edit(Restore._finish, {"if error and self._reached != self._start:": "if False:"})],
        scenarios.test_a_restore_that_is_cut_short_has_an_unknown_outcome,
        "a refused restore wrote nothing",
    ),
    Mutant(
        "only committed records can be deleted",
        [Edit(Partitions.plan_trim, {"leader.committed_end()": "leader.log.end.offset"})],
        scenarios.test_only_committed_records_can_be_deleted,
        "an uncommitted record is not deleted",
    ),
    Mutant(
        "a node gives out producer ids only once it is registered",
        [Edit(ClusterView.new_producer_id, {"not self.has_joined": "False"})],
        scenarios.test_no_two_producers_get_one_id,
        "producer ids are unique",
    ),
    Mutant(
        "a node denies no topic until it is registered",
        [Edit(ClusterView.knows_every_topic, {"self.has_joined and ": ""})],
        scenarios.test_a_node_that_is_behind_does_not_deny_a_topic,
        "a topic that exists is not denied",
    ),
    Mutant(
        "metadata waits for a failover",
        [Edit(ClusterView._is_failing_over, {"any(map(self.state.is_up, gone)) or ": ""})],
        scenarios.test_metadata_waits_for_a_failover_that_is_under_way,
        "a client that waited is told of the new leader",
    ),
    Mutant(
        "metadata waits for a stuck election only once",
        [Edit(ClusterView._is_electing, {"not is_stuck and ": ""})],
        scenarios.test_metadata_waits_for_a_stuck_election_only_once,
        "a stuck election delays no more requests",
    ),
]

MUTANTS = _APPENDS + _CONDITIONAL_APPENDS + _READS + _ADMINISTRATION
