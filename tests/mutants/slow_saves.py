"""Mutants of the rules that keep a slow save of the metadata from causing an election."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_slow_disks
from tests.scenarios import test_stuck_disks as scenarios
from tinylog_raft.core.metadata_log import MetadataLog

_SLOW_SAVE = scenarios.test_a_slow_save_of_the_metadata_causes_no_election
_ELECTION = "a slow sync causes no election"

MUTANTS = [
    Mutant(
        "the silence of a controller whose disk is slow is not excused",
        [Edit(MetadataLog.on_heartbeat, {"heartbeat.disk.is_slow or ": ""})],
        test_slow_disks.test_a_controller_too_slow_to_transfer_its_role_is_replaced,
        test_slow_disks.DEPOSED,
    ),
    Mutant(
        "a peer's silence is excused while it saves the metadata",
        [Edit(MetadataLog.on_heartbeat, {"heartbeat.is_saving or ": ""})],
        _SLOW_SAVE,
        _ELECTION,
        ("controller",),
    ),
    Mutant(
        "a controller that is saving does not expect answers",
        [Edit(MetadataLog.on_heartbeat, {" or self.is_saving": ""})],
        _SLOW_SAVE,
        _ELECTION,
        ("controller",),
    ),
    Mutant(
        "a controller whose disk alone is stuck is replaced",
        [Edit(MetadataLog.on_heartbeat, {" and not is_to_be_replaced": ""})],
        scenarios.test_clients_leave_a_leader_whose_disk_is_stuck,
        "clients are served during one fault",
        ("isr", True),
    ),
    Mutant(
        "a save is excused only for a while",
        [Edit(MetadataLog.is_saving, {"< _SAVE_EXCUSED_S": "< 1e9"})],
        scenarios.test_a_controller_whose_save_never_ends_is_replaced,
        "a stuck controller is not waited for without end",
        ("unprobed",),
    ),
]
