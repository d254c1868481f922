"""Mutants of the rules for the offsets that are sent to a transaction."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_transactional_offsets as scenarios
from tests.scenarios.test_transactional_offsets import ENDED, PENDING, UNCONFIRMED
from tests.scenarios.transaction_stage import GROUPS, SERVED
from tinylog_raft.coordinators.groups import coordinator
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.coordinators.groups.pending_offsets import PendingOffsets
from tinylog_raft.core.api.groups import Groups
from tinylog_raft.core.api.transactional_offsets import TransactionalOffsets
from tinylog_raft.core.api.transactions import Transactions

_HANGS = "no offset stays pending for ever"
_FENCED = "a fenced member sends no offset"
_REPLACES_NEWER = "no offset replaces a newer one"

MUTANTS = [
    *(
        Mutant(
            rule,
            [Edit(function, edit)],
            scenarios.test_an_offset_is_pending_until_its_marker_through_a_failover,
            symptom,
            (GROUPS, False),
        )
        for rule, function, edit, symptom in [
            (
                "a pending offset is stored",
                PendingOffsets.add,
                {"self._store(key, pending)": "pass"},
                PENDING,
            ),
            (
                "a pending offset is unstable",
                Coordinator.stable_offsets,
                {"self.pending.unstable(name)": "()"},
                PENDING,
            ),
            (
                "an abort commits no offset",
                PendingOffsets.end,
                {" and decision.is_commit": ""},
                ENDED,
            ),
            (
                "the end of a pending offset is stored",
                PendingOffsets._drop,
                {"self._store(key, None)": "pass"},
                ENDED,
            ),
        ]
    ),
    Mutant(
        "a marker voids the confirmation of an offset",
        [Edit(PendingOffsets.add, {"if serial < ": "if False and "})],
        scenarios.test_a_marker_between_the_confirmation_and_the_offset_voids_it,
        UNCONFIRMED,
        (False, False),
    ),
    Mutant(
        "a reload voids the confirmation of an offset",
        [Edit(Groups.commit_offsets, {"verified[0] is not coordinator": "False"})],
        scenarios.test_a_marker_between_the_confirmation_and_the_offset_voids_it,
        UNCONFIRMED,
        (True, True),
    ),
    Mutant(
        "only the real transaction coordinator confirms an offset",
        [Edit(TransactionalOffsets.commit, {"must_confirm=True": "must_confirm=False"})],
        scenarios.test_a_replaced_transaction_coordinator_confirms_no_offset,
        UNCONFIRMED,
    ),
    Mutant(
        "only the real group coordinator takes a marker",
        [Edit(Coordinator.end_transaction, {"self._probe()": "pass"})],
        scenarios.test_a_replaced_group_coordinator_takes_no_marker,
        "a transaction is complete when its markers commit",
    ),
    *(
        Mutant(
            f"a late marker {verb} no offset of the next transaction",
            [Edit(PendingOffsets.end, {f"pending.serial {comparison} decision.serial": "True"})],
            scenarios.test_a_late_marker_leaves_the_next_transactions_offsets_pending,
            symptom,
            (False,),
        )
        for verb, comparison, symptom in [("commits", "==", ENDED), ("drops", "<=", PENDING)]
    ),
    Mutant(
        "a group coordinator refuses a delayed offset",
        [
            Edit(
                TransactionalOffsets.commit,
                {"machine.pending.check_connection(sender, result.serial)": "pass"},
            )
        ],
        scenarios.test_a_delayed_offset_does_not_land_in_the_next_transaction,
        "a delayed request is refused",
        (True,),
    ),
    Mutant(
        "a group coordinator asks about offsets that stay pending",
        [Edit(Transactions.tick, {"self._offsets.ask_about_pending()": "pass"})],
        scenarios.test_offsets_whose_marker_is_lost_end_as_the_coordinator_tells,
        _HANGS,
        (True,),
    ),
    Mutant(
        "another transaction's decision is no outcome for pending offsets",
        [Edit(TransactionalOffsets._end_as_told, {" and decision.serial == serial": ""})],
        scenarios.test_offsets_whose_outcome_is_forgotten_are_aborted_and_reported,
        "a possible loss is reported",
    ),
    Mutant(
        "offsets whose outcome is unknown are aborted",
        [Edit(TransactionalOffsets._end_as_told, {"is_commit=False": "is_commit=True"})],
        scenarios.test_offsets_whose_outcome_is_forgotten_are_aborted_and_reported,
        _HANGS,
    ),
    Mutant(
        "a producer has offsets in one transaction at a time",
        [Edit(PendingOffsets.add, {"pending.serial != serial": "False"})],
        scenarios.test_the_next_transaction_neither_joins_nor_commits_offsets_whose_marker_is_lost,
        "a producer has offsets in one transaction at a time",
    ),
    Mutant(
        "a marker drops the offsets of earlier transactions",
        [Edit(PendingOffsets.end, {"pending.serial <= ": "pending.serial == "})],
        scenarios.test_the_next_transaction_neither_joins_nor_commits_offsets_whose_marker_is_lost,
        ENDED,
    ),
    Mutant(
        "an answer about offsets counts only while they are pending",
        [Edit(TransactionalOffsets._end_as_told, {"serial not in machine.pending.serials()": "0"})],
        scenarios.test_a_late_answer_about_offsets_that_have_ended_reports_no_loss,
        "no loss is reported without a cause",
    ),
    Mutant(
        "an older generation sends no offset to a transaction",
        [Edit(coordinator._check_transactional_commit, {"caller != Caller()": "False"})],
        scenarios.test_a_member_of_an_older_generation_cannot_send_offsets,
        _FENCED,
    ),
    Mutant(
        "the current generation sends offsets to a transaction during a rebalance",
        [Edit(coordinator._check_transactional_commit, {"Code.REBALANCE_IN_PROGRESS": "None"})],
        scenarios.test_a_member_of_an_older_generation_cannot_send_offsets,
        SERVED,
    ),
    Mutant(
        "an older member epoch sends no offset to a transaction",
        [Edit(coordinator._check_transactional_commit, {"caller != Caller()": "False"})],
        scenarios.test_a_member_that_has_given_up_a_partition_cannot_send_its_offset,
        _FENCED,
    ),
    Mutant(
        "a plain commit replaces the pending offsets before it",
        [Edit(Coordinator.commit, {"self.pending.supersede(name, taken)": "pass"})],
        scenarios.test_of_a_plain_and_a_transactional_commit_the_later_wins,
        _REPLACES_NEWER,
        (True,),
    ),
    Mutant(
        "a transaction's commit replaces the pending offsets before its own",
        [Edit(PendingOffsets.end, {"at.order < pending.order": "False"})],
        scenarios.test_of_two_transactions_the_one_that_sent_its_offset_later_wins,
        _REPLACES_NEWER,
    ),
    *(
        Mutant(
            f"a deleted {deleted} takes its pending offsets with it",
            [Edit(function, {call: "pass"})],
            scenarios.test_a_commit_does_not_bring_back_an_offset_that_was_deleted,
            "a deleted offset stays deleted",
            (deleted,),
        )
        for deleted, function, call in [
            ("topic", Coordinator.forget_partitions, "self.pending.forget_partitions(was_deleted)"),
            (
                "group",
                Coordinator.delete,
                "self.pending.supersede(name, self.pending.unstable(name))",
            ),
            ("offset", Coordinator.delete_offsets, "self.pending.supersede(name, unused)"),
        ]
    ),
    Mutant(
        "a group coordinator keeps to PENDING_MAX",
        [Edit(PendingOffsets.add, {"> PENDING_MAX": "< 0"})],
        scenarios.test_a_coordinator_holds_a_limited_number_of_pending_offsets,
        "a limit holds",
    ),
]
