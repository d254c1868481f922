"""Mutants of the rules for transactions that a hole may hide."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_hidden_transactions as scenarios
from tests.scenarios.test_hidden_transactions import READS_AGAIN
from tests.scenarios.test_read_committed import STABLE
from tinylog_raft.coordinators.transactions.coordinator import Coordinator
from tinylog_raft.core.api.hidden_transactions import HiddenTransactions
from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.core.api.marker_sender import MarkerSender

MUTANTS = [
    *(
        Mutant(
            rule,
            [Edit(function, edit)],
            scenarios.test_readers_wait_until_a_hidden_transaction_has_its_marker,
            symptom,
            (is_first,),
        )
        for rule, function, edit, symptom, is_first in [
            (
                "no reader passes a hole that may hide an open transaction",
                LedPartition.known_stable_end,
                {"if is_past_hole and": "if False and"},
                STABLE,
                False,
            ),
            (
                "a full response gives no stable offset past such a hole",
                LedPartition.read_nothing,
                {"if is_read_committed": "if False"},
                STABLE,
                False,
            ),
            (
                "a hole may hide a log's first transaction",
                LedPartition.read_committed,
                {" and self._leader.damaged_from is None": ""},
                STABLE,
                True,
            ),
            (
                "a hidden transaction holds readers back until its marker is committed",
                Coordinator.end_earlier,
                {"return [ending for": "return [] and [ending for"},
                STABLE,
                False,
            ),
            (
                "a transaction that a hole may hide is aborted",
                Coordinator.end_earlier,
                {"self._fence(name, now)": "pass"},
                STABLE,
                False,
            ),
            (
                "readers pass a hole once no transaction can be hidden",
                HiddenTransactions._on_answer,
                {"leader.damaged_from = None": "pass"},
                READS_AGAIN,
                False,
            ),
        ]
    ),
    Mutant(
        "readers behind a hole wait only for their own partition's markers",
        [Edit(MarkerSender.has_reached, {"return sending is": "return False and sending is"})],
        scenarios.test_readers_do_not_wait_for_the_markers_of_other_partitions,
        READS_AGAIN,
    ),
    Mutant(
        "readers are served once the hole is gone",
        [Edit(HiddenTransactions.ask, {"if not leader.log.damaged:": "if False:"})],
        scenarios.test_readers_wait_for_no_coordinator_once_the_hole_is_gone,
        READS_AGAIN,
    ),
    Mutant(
        "a hole hides no transaction that began after it",
        [Edit(Coordinator.end_earlier, {"epoch) < epoch": "epoch) <= epoch"})],
        scenarios.test_a_transaction_that_begins_after_the_damage_is_left_alone,
        "a transaction that is under way is left alone",
    ),
    Mutant(
        "only the real coordinator says that no transaction is hidden",
        [Edit(Coordinator.end_earlier, {"self.probe()": "pass"})],
        scenarios.test_a_replaced_coordinator_does_not_say_that_no_transaction_is_hidden,
        STABLE,
    ),
]
