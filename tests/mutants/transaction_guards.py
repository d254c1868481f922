"""Mutants of the rules that keep a coordinator and its producers able to go on."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_transaction_guards as scenarios
from tinylog_raft.coordinators.transactions.coordinator import Coordinator
from tinylog_raft.core.api import transactions
from tinylog_raft.core.api.transactions import Transactions

MUTANTS = [
    Mutant(
        "a client adds no internal partition to its transaction",
        [Edit(Transactions.add_partitions, {"is_internal(at.topic)": "False"})],
        scenarios.test_a_client_cannot_have_a_marker_written_to_an_internal_topic,
        "the state CompleteCommit",
        (transactions.TOPIC,),
    ),
    Mutant(
        "a timeout in the last epoch leads to a new producer id",
        [Edit(Coordinator._successor, {"_usable(metadata.serial, new_id)": "metadata.serial"})],
        scenarios.test_a_producer_goes_on_after_a_timeout_in_its_last_epoch,
        scenarios.GOES_ON,
        (True,),
    ),
]
