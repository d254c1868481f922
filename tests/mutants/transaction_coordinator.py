"""Mutants of the transaction coordinator's rules."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_transaction_coordinator as scenarios
from tests.scenarios.test_transaction_coordinator import (
    DAY_S,
    DELAYED,
    FENCED,
    NO_EARLY_MARKER,
    RETRIED,
)
from tests.scenarios.transaction_stage import COMMITTED_ONLY
from tinylog_raft.coordinators.connections import NewestConnections
from tinylog_raft.coordinators.transactions import coordinator
from tinylog_raft.coordinators.transactions.coordinator import Coordinator
from tinylog_raft.core.api.internal_topic import InternalTopic
from tinylog_raft.core.api.marker_sender import MarkerSender
from tinylog_raft.core.api.transactional_writes import TransactionalWrites
from tinylog_raft.core.api.transactions import Transactions
from tinylog_raft.core.calls import Calls

_TIMES_OUT = "a timeout ends a transaction"
_ONE_AT_A_TIME = "one transaction of an id is under way at a time"

MUTANTS = [
    Mutant(
        "decisions are synced",
        [
            Edit(
                Transactions.__init__,
                {"SETTINGS,": "type(SETTINGS)(cleanup='compact'),"},
            )
        ],
        scenarios.test_the_topic_that_a_cluster_creates_keeps_a_decision_through_a_power_cut,
        "decisions are synced",
    ),
    Mutant(
        "a producer id shows its coordinator",
        [Edit(Transactions._new_producer_id, {"!= index": "== index"})],
        scenarios.test_the_topic_that_a_cluster_creates_keeps_a_decision_through_a_power_cut,
        "a leader finds a producer's coordinator",
    ),
    Mutant(
        "a producer's decision is committed before its markers are sent",
        [Edit(Transactions._run, {"run_and_commit(run, [TransactionKey], ": "run_now(run, "})],
        scenarios.test_no_marker_is_written_before_its_decision_is_committed,
        NO_EARLY_MARKER,
        ("producer",),
    ),
    Mutant(
        "a timeout's decision is committed before its markers are sent",
        [Edit(Transactions._finish_decided, {"run_and_commit(": "run_now(", "[], send": "send"})],
        scenarios.test_no_marker_is_written_before_its_decision_is_committed,
        NO_EARLY_MARKER,
        ("timeout",),
    ),
    Mutant(
        "a new coordinator finishes each decided transaction",
        [Edit(Transactions.tick, {"self._finish_decided(runtime)": "pass"})],
        scenarios.test_the_next_coordinator_goes_on_from_each_phase,
        "a new coordinator finishes each decided transaction",
        (False, "one marker"),
    ),
    Mutant(
        "a repeated end of a transaction succeeds",
        [Edit(coordinator._repeated, {"return decision if": "return None if"})],
        scenarios.test_the_next_coordinator_goes_on_from_each_phase,
        RETRIED,
        (True, "every marker"),
    ),
    Mutant(
        "a repeated end of a transaction cannot have the other outcome",
        [Edit(Coordinator.end, {"decision.is_commit != is_commit": "False"})],
        scenarios.test_a_decision_never_changes,
        "a decision never changes",
        (False, False),
    ),
    Mutant(
        "a timeout leaves a decided transaction alone",
        [Edit(Coordinator.tick, {"metadata.is_open and ": ""})],
        scenarios.test_a_decision_never_changes,
        "a decision never changes",
        (False, True),
    ),
    Mutant(
        "a new instance leaves a decided transaction alone",
        [Edit(Coordinator.init, {"if metadata.is_open:": "if metadata.partition_ids:"})],
        scenarios.test_a_decision_never_changes,
        COMMITTED_ONLY,
        (False, True),
    ),
    *(
        Mutant(
            f"`{function.__name__}` waits for the last transaction's markers",
            [Edit(function, edit)],
            scenarios.test_a_transaction_begins_only_when_the_last_has_every_marker,
            _ONE_AT_A_TIME,
            (True,),
        )
        for function, edit in [
            (Coordinator.add, {"metadata.is_ending": "False"}),
            (Coordinator.end, {"metadata.is_ending": "False"}),
            (Transactions.init, {"if is_complete": "if True"}),
        ]
    ),
    Mutant(
        "the end of a transaction is answered after its markers",
        [Edit(Transactions._decide, {"elif outcome[1]:": "elif False:"})],
        scenarios.test_a_transaction_ends_alike_in_all_its_partitions,
        "CONCURRENT_TRANSACTIONS",
        ("isr", False),
    ),
    Mutant(
        "the end of a transaction waits only a moment for its markers",
        [Edit(MarkerSender.tick, {"while sending.waiters and": "while False and"})],
        scenarios.test_a_lost_marker_is_sent_again,
        "a commit is answered while a marker is late",
    ),
    Mutant(
        "a marker that fails is sent again",
        [Edit(MarkerSender._on_answer, {"if result.code:": "if False:"})],
        scenarios.test_a_lost_marker_is_sent_again,
        COMMITTED_ONLY,
    ),
    Mutant(
        "a call that gets no answer also goes through a third node",
        [Edit(Calls.ask, {"if may_relay and ": "if False and "})],
        scenarios.test_one_cut_link_does_not_stop_transactions,
        "every transaction to end",
        (True,),
    ),
    Mutant(
        "a call between nodes has a deadline",
        [Edit(Calls.give_up_on_lost, {"is_late or ": ""})],
        scenarios.test_a_lost_marker_is_sent_again,
        COMMITTED_ONLY,
    ),
    Mutant(
        "a call between nodes ends when its partition gets another leader",
        [Edit(Calls.give_up_on_lost, {"!= waiting.node": "== -1"})],
        scenarios.test_a_marker_goes_to_a_new_leader_without_waiting_for_the_old,
        COMMITTED_ONLY,
    ),
    Mutant(
        "a deposed coordinator stops sending markers",
        [
            Edit(
                MarkerSender.tick,
                {"if not self._is_coordinator(": "if 0 and self._is_coordinator("},
            )
        ],
        scenarios.test_a_deposed_coordinator_leaves_the_markers_to_its_successor,
        "only the coordinator sends markers again",
    ),
    Mutant(
        "a transaction has few markers in flight",
        [Edit(MarkerSender._send_some, {" and sending.in_flight < _CALLS_MAX": ""})],
        scenarios.test_a_large_transaction_sends_its_markers_a_few_at_a_time,
        "few markers are in flight",
    ),
    Mutant(
        "a deleted partition needs no marker",
        [Edit(MarkerSender._send_some, {"if not self._context": "if True or self._context"})],
        scenarios.test_a_transaction_ends_although_its_topic_is_deleted_and_created_again,
        "the state CompleteCommit",
    ),
    Mutant(
        "a transaction coordinator's refusal waits for a commit",
        [Edit(Transactions._run, {"machine.probe()": "pass"})],
        scenarios.test_a_replaced_coordinator_refuses_no_producer_for_good,
        "only the real coordinator fences",
    ),
    *(
        Mutant(
            f"a repeated `{function.__name__}` waits for a commit",
            [Edit(Coordinator._successor, {"self.probe()": "pass"})],
            scenarios.test_a_replaced_coordinator_repeats_no_answer,
            "only the real coordinator reports a success",
            (function.__name__,),
        )
        for function in (Coordinator.end, Coordinator.init)
    ),
    Mutant(
        "a new instance gets a higher epoch",
        [Edit(Coordinator.init, {"following(raises_epoch=True)": "following(raises_epoch=False)"})],
        scenarios.test_a_new_instance_aborts_and_fences_the_old_one,
        FENCED,
        (False,),
    ),
    Mutant(
        "a new instance aborts the open transaction",
        [Edit(Coordinator.init, {"if metadata.is_open:": "if False:"})],
        scenarios.test_a_new_instance_aborts_and_fences_the_old_one,
        "a new instance finds no open transaction",
        (False,),
    ),
    Mutant(
        "a transaction coordinator fences an older epoch",
        [Edit(Coordinator._identify, {"sender.producer != metadata.producer or ": ""})],
        scenarios.test_a_new_instance_aborts_and_fences_the_old_one,
        FENCED,
        (False,),
    ),
    Mutant(
        "a fenced producer cannot raise the epoch",
        [Edit(Coordinator.init, {"expected != metadata.producer": "False"})],
        scenarios.test_a_new_instance_aborts_and_fences_the_old_one,
        FENCED,
        (True,),
    ),
    Mutant(
        "a partition fences the epochs before its last marker's",
        [Edit(TransactionalWrites.admits, {"< state.next_serial(producer.id).epoch": "< 0"})],
        scenarios.test_a_partition_that_has_the_marker_fences_without_the_coordinator,
        FENCED,
    ),
    Mutant(
        "a producer that raises its own epoch may ask again",
        [Edit(Coordinator.init, {"expected == metadata.previous": "False"})],
        scenarios.test_a_producer_that_raises_its_own_epoch_may_ask_again,
        RETRIED,
    ),
    *(
        Mutant(
            f"`{function.__name__}` gives a new producer id after the last epoch",
            [Edit(function, {call: serial})],
            scenarios.test_an_id_whose_epochs_have_run_out_gets_a_new_producer_id,
            symptom,
            (function.__name__,),
        )
        for function, call, serial, symptom in [
            (Coordinator.end, "_usable(metadata.serial, new_id)", "metadata.serial", RETRIED),
            (Coordinator.init, "_usable(serial, new_id)", "serial", "no epoch is past the last"),
        ]
    ),
    Mutant(
        "with v2 each end raises the epoch",
        [Edit(Coordinator.end, {"raises_epoch = sender.is_v2 or ": "raises_epoch = "})],
        scenarios.test_with_v2_each_end_raises_the_epoch_and_a_write_adds_its_partition,
        "with v2, nothing lands in the next transaction",
    ),
    Mutant(
        "with v2 a write adds its partition",
        [Edit(Coordinator.verify, {"if sender.is_v2:": "if False:"})],
        scenarios.test_with_v2_each_end_raises_the_epoch_and_a_write_adds_its_partition,
        "the write is acknowledged",
    ),
    Mutant(
        "with v2 an abort needs no open transaction",
        [Edit(Coordinator.end, {"(sender.is_v2 and not is_commit)": "False"})],
        scenarios.test_with_v2_each_end_raises_the_epoch_and_a_write_adds_its_partition,
        "a producer may abort what it may not have begun",
    ),
    Mutant(
        "a request from an older connection is refused",
        [Edit(NewestConnections.check, {"raise OldConnectionError": "pass"})],
        scenarios.test_a_request_from_an_older_connection_does_not_land_in_the_next_transaction,
        DELAYED,
        ("commit",),
    ),
    Mutant(
        "a new coordinator ends no transaction on a connection's first request",
        [Edit(NewestConnections.check, {"if needs_proof and not is_proven:": "if False:"})],
        scenarios.test_a_delayed_end_is_refused_by_a_coordinator_that_has_not_heard_the_producer,
        DELAYED,
    ),
    Mutant(
        "a transaction times out",
        [Edit(Coordinator.tick, {"self._fence(name, now)": "pass"})],
        scenarios.test_a_transaction_that_outlives_its_timeout_is_aborted_and_fenced,
        _TIMES_OUT,
    ),
    Mutant(
        "a timeout counts from the transaction's first partition",
        [Edit(Coordinator._put, {".setdefault(name, started_at)": "[name] = started_at"})],
        scenarios.test_a_transaction_that_outlives_its_timeout_is_aborted_and_fenced,
        _TIMES_OUT,
    ),
    Mutant(
        "a timeout fences the producer",
        [Edit(Coordinator._fence, {"raises_epoch=True": "raises_epoch=False"})],
        scenarios.test_a_transaction_that_outlives_its_timeout_is_aborted_and_fenced,
        FENCED,
    ),
    Mutant(
        "a producer that has timed out may ask for the new epoch",
        [Edit(Coordinator._fence, {"previous=producer": "previous=None"})],
        scenarios.test_a_transaction_that_outlives_its_timeout_is_aborted_and_fenced,
        "a producer that nobody has replaced can go on",
    ),
    Mutant(
        "a failover does not restart a timeout",
        [Edit(Coordinator.replay, {" - self._seconds_since(metadata.started_ms)": ""})],
        scenarios.test_a_timeout_holds_across_a_failover,
        _TIMES_OUT,
        (0, 1),
    ),
    Mutant(
        "a date that is behind does not lengthen a timeout",
        [Edit(Coordinator._seconds_since, {"date_ms, 0)": "date_ms, -1e18)"})],
        scenarios.test_a_timeout_holds_across_a_failover,
        _TIMES_OUT,
        (-DAY_S, 3),
    ),
    Mutant(
        "a date that is ahead expires no transactional id at once",
        [Edit(Coordinator.replay, {"IDLE_S_MAX - _IDLE_GRACE_S": "1e18"})],
        scenarios.test_a_wrong_date_expires_no_id_that_is_in_use,
        "an id that is in use is kept",
    ),
    Mutant(
        "a failover does not make an idle transactional id new",
        [Edit(Coordinator.replay, {"now - idle_s": "now"})],
        scenarios.test_an_idle_id_is_forgotten_across_a_failover_unless_it_has_a_transaction,
        "an idle id is forgotten",
    ),
    Mutant(
        "an id with an unfinished transaction is not idle",
        [
            Edit(
                Coordinator._expire_idle,
                {"name not in self._started_at": "[self._started_at.pop(name, None)]"},
            )
        ],
        scenarios.test_an_idle_id_is_forgotten_across_a_failover_unless_it_has_a_transaction,
        "an id that is in use is kept",
    ),
    *(
        Mutant(
            f"a transaction coordinator keeps to {limit}",
            [Edit(function, {f"{comparison} {limit}:": "< 0:"})],
            scenarios.test_a_coordinator_at_a_limit_refuses_more_and_serves_what_it_has,
            "a limit holds",
            (limit,),
        )
        for function, comparison, limit in [
            (Coordinator.init, ">=", "IDS_MAX"),
            (Coordinator.add, ">=", "OPEN_MAX"),
            (Coordinator.add, ">", "PARTITIONS_MAX"),
        ]
    ),
    Mutant(
        "the transactions' topic waits for an upgrade",
        [Edit(InternalTopic._create, {"not self._versions.allows(self._since)": "False"})],
        scenarios.test_no_transaction_starts_until_every_node_is_upgraded,
        "an older node can read all that is stored",
    ),
]
