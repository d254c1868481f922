"""Mutants of a partition leader's rules for transactions."""

from tests.mutants.guards import WRONG_OPEN
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_transactional_writes as scenarios
from tests.scenarios.test_transactional_writes import NOT_JOINED, OWN_MARKER, REPORTED, UNCONFIRMED
from tests.scenarios.transaction_stage import COMMITTED_ONLY, SERVED
from tinylog_raft.coordinators.transactions.coordinator import Coordinator
from tinylog_raft.core.api import transactional_writes
from tinylog_raft.core.api.transactional_writes import TransactionalWrites
from tinylog_raft.core.api.transactions import Transactions
from tinylog_raft.core.calls import Calls
from tinylog_raft.replication.leader import Leader

_AT_ONCE = "a transaction that is in doubt is aborted at once"
_HANGS = "every transaction to end"
_TRUST_EACH_ANSWER = Edit(
    TransactionalWrites._on_verified, {" and result.serial >= state.next_serial(producer.id)": ""}
)

MUTANTS = [
    Mutant(
        "a batch that came after the question is not refused for good",
        [Edit(TransactionalWrites._on_verified, {"kind is NotInTransactionError": "False"})],
        scenarios.test_a_refusal_of_a_stray_batch_does_not_end_the_next_transaction,
        "a refusal is for its own batch",
    ),
    *(
        Mutant(
            rule,
            [Edit(function, edit)],
            scenarios.test_a_first_batch_needs_an_open_transaction_that_includes_its_partition,
            UNCONFIRMED,
            (state,),
        )
        for rule, function, edit, state in [
            (
                "a transaction's first batch waits for the coordinator",
                TransactionalWrites.admits,
                {"self._hold(request, batch, sender, leader)": "return True"},
                "not begun",
            ),
            (
                "a coordinator confirms only a partition that was added",
                Coordinator.verify,
                {" and partition_id in metadata.partition_ids": ""},
                "elsewhere",
            ),
            (
                "a coordinator confirms only an open transaction",
                Coordinator.verify,
                {"metadata.is_open and ": ""},
                "decided",
            ),
            (
                "a marker ends a leader's confirmation",
                TransactionalWrites._append_marker,
                {"self._of(leader).verified.pop(producer_id, None)": "pass"},
                "ended",
            ),
        ]
    ),
    Mutant(
        "a marker voids a confirmation that is on its way",
        [_TRUST_EACH_ANSWER],
        scenarios.test_a_marker_between_the_confirmation_and_the_append_voids_it,
        UNCONFIRMED,
        (False,),
    ),
    Mutant(
        "a marker voids the confirmations of a replaced coordinator",
        [_TRUST_EACH_ANSWER],
        scenarios.test_a_replaced_coordinator_confirms_no_transaction_that_has_its_marker,
        UNCONFIRMED,
    ),
    Mutant(
        "a call's number includes the caller's incarnation",
        [Edit(Calls.ask, {"(context.incarnation, ": "(0, "})],
        scenarios.test_an_answer_to_an_earlier_start_confirms_nothing,
        "an answer is taken only for its own call",
    ),
    Mutant(
        "held batches are appended in their order",
        [Edit(TransactionalWrites._on_verified, {".pop(producer)": ".pop(producer)[::-1]"})],
        scenarios.test_batches_behind_a_held_one_keep_their_order,
        "held batches keep their order",
        (True,),
    ),
    Mutant(
        "batches behind a held one share its confirmation",
        [
            Edit(
                TransactionalWrites._hold,
                {"if held is None:\n            done": "if 1:\n            done"},
            )
        ],
        scenarios.test_batches_behind_a_held_one_keep_their_order,
        "a transaction is confirmed once",
        (False,),
    ),
    Mutant(
        "a held batch is copied",
        [Edit(TransactionalWrites._hold, {"memoryview(bytearray(batch))": "batch"})],
        scenarios.test_a_held_batch_does_not_depend_on_the_connections_buffer,
        "the write is acknowledged",
    ),
    Mutant(
        "a held batch is refused when its call fails",
        [Edit(Transactions.tick, {"self.calls.give_up_on_lost()": "pass"})],
        scenarios.test_held_batches_are_refused_and_can_be_sent_again,
        "a held batch is answered",
        ("lost answer",),
    ),
    Mutant(
        "a producer in a transaction writes no plain batch",
        [
            Edit(
                TransactionalWrites.admits, {"if opened:\n                raise": "if False: raise"}
            )
        ],
        scenarios.test_a_producer_in_a_transaction_writes_nothing_outside_it,
        "a producer's batches are all in its transaction",
    ),
    Mutant(
        "a transactional batch needs acks=all",
        [Edit(TransactionalWrites.admits, {" or request.acks != ACKS_ALL": ""})],
        scenarios.test_a_transactional_batch_needs_its_id_and_every_acknowledgement,
        "the batch is refused",
    ),
    Mutant(
        "held batches count toward a partition's open transactions",
        [Edit(TransactionalWrites._hold, {" + len(leadership.held)": ""})],
        scenarios.test_a_partition_has_a_limited_number_of_open_transactions,
        "a limit holds",
    ),
    Mutant(
        "a marker is exempt from the limit on batches",
        [
            Edit(
                Leader.append,
                {"max_batch_bytes and not header.attributes & CONTROL": "max_batch_bytes"},
            )
        ],
        scenarios.test_a_marker_is_written_whatever_the_limit_on_batches,
        _HANGS,
    ),
    Mutant(
        "the last marker shows that another is a repeat",
        [Edit(TransactionalWrites._is_over, {"serial < state.next_serial(producer_id)": "False"})],
        scenarios.test_a_repeated_marker_does_not_end_the_next_transaction,
        OWN_MARKER,
        (False, True),
    ),
    *(
        Mutant(
            f"{what} shows that a forgotten marker is late",
            [Edit(TransactionalWrites._is_over, {guard: "False"})],
            scenarios.test_a_repeat_of_a_forgotten_marker_does_not_end_the_next_transaction,
            OWN_MARKER,
            (is_v2,),
        )
        for what, guard, is_v2 in [
            (
                "a confirmation",
                "serial < self._of(leader).verified.get(producer_id, serial)",
                False,
            ),
            ("an open transaction's epoch", "serial.epoch < opened.producer_epoch", True),
        ]
    ),
    *(
        Mutant(
            f"{what} is answered once it is committed",
            [Edit(function, edit)],
            scenarios.test_a_transaction_is_complete_only_when_its_marker_is_committed,
            "a transaction is complete when its markers commit",
            ("isr",),
        )
        for what, function, edit in [
            ("a marker", TransactionalWrites._append_marker, {"(batch), True": "(batch), False"}),
            (
                "a repeated marker",
                TransactionalWrites.write_marker,
                {"leader.log.end.offset - 1": "-1"},
            ),
        ]
    ),
    Mutant(
        "a coordinator says that an open transaction is under way",
        [Edit(Coordinator.resolve, {"return Fate.UNDER_WAY": "pass"})],
        scenarios.test_an_open_transaction_goes_on_under_the_next_leader,
        "a transaction that is under way is left alone",
        ("isr",),
    ),
    Mutant(
        "a leader asks about a transaction that stays open",
        [Edit(Transactions.tick, {"self.writes.ask_about_open()": "pass"})],
        scenarios.test_a_lost_marker_is_written_again_as_the_coordinator_tells,
        _HANGS,
        (False, True, "isr"),
    ),
    Mutant(
        "a coordinator tells a partition of its last decision",
        [
            Edit(
                Coordinator.resolve, {"return decision if decision and": "return decision if 0 and"}
            )
        ],
        scenarios.test_a_lost_marker_is_written_again_as_the_coordinator_tells,
        COMMITTED_ONLY,
        (True, True, "isr"),
    ),
    Mutant(
        "a later transaction's commit is no outcome for one that is in doubt",
        [Edit(transactional_writes._is_same, {"serial != lowest": "False"})],
        scenarios.test_a_lost_abort_is_not_replaced_by_a_later_commit_elsewhere,
        COMMITTED_ONLY,
        (False,),
    ),
    Mutant(
        "a later epoch's marker aborts a transaction that has lost its own",
        [Edit(transactional_writes._is_same, {"opened.producer_epoch != serial.epoch": "False"})],
        scenarios.test_a_lost_abort_is_not_replaced_by_the_next_transactions_marker,
        COMMITTED_ONLY,
        (True,),
    ),
    Mutant(
        "a marker that finds an earlier transaction open reports a loss",
        [Edit(TransactionalWrites._append_marker, {"if not is_own:": "if False:"})],
        scenarios.test_a_lost_abort_is_not_replaced_by_the_next_transactions_marker,
        REPORTED,
        (False,),
    ),
    Mutant(
        "no batch joins a transaction that is in doubt",
        [Edit(transactional_writes._check_continues, {" or _is_in_doubt(opened, leader)": ""})],
        scenarios.test_the_next_transaction_does_not_join_one_that_lost_its_marker,
        NOT_JOINED,
        (False,),
    ),
    Mutant(
        "a transaction that is in doubt is aborted at its coordinator",
        [Edit(Coordinator.resolve, {"self._fence(name, now)": "pass"})],
        scenarios.test_a_transaction_that_may_have_lost_a_batch_is_aborted_everywhere,
        _AT_ONCE,
        (True,),
    ),
    Mutant(
        "a leader asks at once about a transaction that is in doubt",
        [Edit(TransactionalWrites.ask_about_open, {"if is_in_doubt or ": "if "})],
        scenarios.test_a_transaction_that_may_have_lost_a_batch_is_aborted_everywhere,
        _AT_ONCE,
        (False,),
    ),
    *(
        Mutant(
            rule,
            [Edit(function, edit)],
            scenarios.test_a_commit_after_a_loss_is_refused_though_no_leader_has_asked,
            symptom,
            (False, kept),
        )
        for rule, function, edit, symptom, kept in [
            (
                "a coordinator commits nothing after a partition's loss",
                Coordinator.end,
                {"is_commit and self._may_lack_records(name)": "False"},
                scenarios.NO_PART,
                1,
            ),
            (
                "a partition keeps the epoch in which it was first added",
                Coordinator.add,
                {"added_in |= metadata.added_in": "added_in = metadata.added_in | added_in"},
                scenarios.NO_PART,
                0,
            ),
            (
                "a loss before a partition was added stops no commit",
                Coordinator._may_lack_records,
                {"epoch < self": "0 < self"},
                SERVED,
                0,
            ),
        ]
    ),
    Mutant(
        "a transaction whose outcome is unknown is aborted",
        [
            Edit(
                TransactionalWrites._end_as_told,
                {"(serial, False, False)": "(serial, True, False)"},
            )
        ],
        scenarios.test_a_transaction_whose_outcome_is_forgotten_is_aborted_and_reported,
        COMMITTED_ONLY,
    ),
    Mutant(
        "a transaction whose outcome is unknown is reported",
        [Edit(TransactionalWrites._end_as_told, {"if is_own and not decision:": "if False:"})],
        scenarios.test_a_transaction_whose_outcome_is_forgotten_is_aborted_and_reported,
        REPORTED,
    ),
    Mutant(
        "only the real coordinator says that an outcome is unknown",
        [Edit(Coordinator.resolve, {"self.probe()": "pass"})],
        scenarios.test_a_replaced_coordinator_does_not_have_an_open_transaction_aborted,
        COMMITTED_ONLY,
    ),
    Mutant(
        "an answer about a transaction counts only while that one is open",
        [Edit(TransactionalWrites._end_as_told, {" or state.open.get(producer_id) != opened": ""})],
        scenarios.test_a_late_answer_about_one_transaction_does_not_end_the_next,
        OWN_MARKER,
    ),
    Mutant(
        "no batch joins a transaction of an earlier epoch",
        [
            Edit(
                transactional_writes._check_continues,
                {"producer.epoch > opened.producer_epoch or ": ""},
            )
        ],
        scenarios.test_with_v2_the_next_transactions_batch_waits_for_a_late_marker,
        WRONG_OPEN,
    ),
    Mutant(
        "an epoch's first decision is an outcome for a transaction that is in doubt",
        [Edit(transactional_writes._is_same, {" and serial.number and": " and"})],
        scenarios.test_a_lost_marker_is_written_again_as_the_coordinator_tells,
        COMMITTED_ONLY,
        (True, True, "isr"),
    ),
    Mutant(
        "a transaction that is in doubt fences only its own epoch",
        [Edit(Coordinator.resolve, {" and producer == metadata.producer": ""})],
        scenarios.test_a_transaction_that_lost_its_marker_does_not_fence_the_next_instance,
        "a transaction that is under way is left alone",
    ),
    Mutant(
        "an answer about a transaction counts only in the leadership that asked",
        [Edit(TransactionalWrites._end_as_told, {"not is_leading": "False"})],
        scenarios.test_a_deposed_leader_does_not_act_on_an_answer,
        "only a leader writes a marker",
    ),
    Mutant(
        "an earlier transaction's decision is no outcome for an open one",
        [Edit(TransactionalWrites._end_as_told, {"decision.serial < serial": "False"})],
        scenarios.test_a_transaction_that_its_coordinator_has_lost_does_not_get_an_earlier_outcome,
        COMMITTED_ONLY,
    ),
]
