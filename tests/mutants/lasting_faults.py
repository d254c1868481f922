"""Mutants which show that a run with one lasting fault can fail, for each sort of fault."""

from tests.mutants.guards import NEVER_REPORT_A_FULL_DISK
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios.test_lasting_faults import test_clients_are_served_while_one_fault_lasts
from tests.simulation.lasting import UNNAMED, UNSERVED
from tinylog_raft.broker import status
from tinylog_raft.core.disk_check import DiskCheck
from tinylog_raft.core.isolation import Isolation
from tinylog_raft.core.link_check import LinkCheck
from tinylog_raft.metadata.liveness import Liveness
from tinylog_raft.replication.transfer import LeadershipTransfer


def _mutant(rule, edit, symptom, *arguments):
    scenario = test_clients_are_served_while_one_fault_lasts
    return Mutant(f"while a fault lasts, {rule}", [edit], scenario, symptom, arguments)


MUTANTS = [
    _mutant(
        "a node that is cut off sends its clients elsewhere",
        Edit(Isolation._a_quorum_is_silent, {"return 2 * silent": "return 0 * silent"}),
        UNSERVED,
        "cut_both_ways",
    ),
    _mutant(
        "a silent node is replaced",
        Edit(Liveness.is_alive, {"< SILENCE_S": "< math.inf"}),
        UNSERVED,
        "pause",
    ),
    _mutant(
        "a node with a stuck disk is replaced",
        Edit(DiskCheck.others_are_quick, {"< max(": "< 0 * max("}),
        UNSERVED,
        "hung_disk",
    ),
    Mutant(
        "while a fault lasts, a leader with a full disk resigns",
        [
            Edit(LeadershipTransfer._is_stuck, {"disk_full_since is not None": "False"}),
            NEVER_REPORT_A_FULL_DISK,
        ],
        test_clients_are_served_while_one_fault_lasts,
        UNSERVED,
        ("full_disk",),
    ),
    _mutant(
        "a lossy node steps aside",
        Edit(LinkCheck.reconcile, {"if is_agreed and": "if False and"}),
        UNSERVED,
        "lossy_node",
    ),
    _mutant(
        "a slow disk is named",
        Edit(status.status, {"liveness.disk(member, now).is_slow": "False"}),
        UNNAMED,
        "slow_writes",
    ),
    _mutant(
        "a replica that is behind is named",
        Edit(status._partition_problems, {" without {nodes}": ""}),
        UNNAMED,
        "cut_of_records",
    ),
]
