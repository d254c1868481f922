"""Mutants of the rules for transactions that a hole may hide."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_hidden_transactions as scenarios
from tests.scenarios.test_hidden_transactions import READS_AGAIN
from tests.scenarios.test_read_committed import STABLE
from tinylog_raft.coordinators.transactions.coordinator import Coordinator
from tinylog_raft.core.api.hidden_transactions import HiddenTransactions
from tinylog_raft.core.api.led_partition import LedPartition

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
                "a hole may hide a log's first transaction",
                LedPartition.read_committed,
                {" and self._leader.damaged_from is None": ""},
                STABLE,
                True,
            ),
            (
                "a hidden transaction holds readers back until its marker is committed",
                Coordinator.end_earlier,
                {"return not earlier": "return True"},
                STABLE,
                False,
            ),
            (
                "a transaction that a hole may hide is aborted",
                Coordinator.end_earlier,
                {"self._fence(name, now)": "pass"},
                READS_AGAIN,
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
