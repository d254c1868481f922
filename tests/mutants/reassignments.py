"""Mutants of the rules for replicas that an operator chooses."""

from tests.mutants.guards import STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_reassignments as scenarios
from tinylog_raft.metadata import assignments, balance
from tinylog_raft.metadata.planner import Plan

MUTANTS = [
    Mutant(
        "balancing leaves chosen replicas alone",
        [Edit(balance._movable, {" or partition.pinned": ""})],
        scenarios.test_the_planner_leaves_chosen_replicas_alone,
        "chosen replicas stay",
    ),
    Mutant(
        "chosen replicas leave a node that leaves",
        [Edit(Plan._needed, {"or not is_sound:\n": "or not (is_sound or partition.pinned):\n"})],
        scenarios.test_chosen_replicas_still_leave_a_node_that_leaves,
        STALL,
        ("isr",),
    ),
    Mutant(
        "a reassignment that waits delays no repair",
        [Edit(Plan._needed, {"elif not is_sound:": "elif not partition.requested:"})],
        scenarios.test_a_reassignment_that_waits_for_a_node_delays_no_repair,
        STALL,
    ),
    Mutant(
        "a cancellation pins no partition below its min_isr",
        [Edit(assignments._cancelled, {"pinned != partition.pinned": "False"})],
        scenarios.test_a_cancellation_pins_no_partition_below_min_isr,
        "the topic gets its min_isr",
    ),
    Mutant(
        "a cancellation pins no more replicas than there are nodes",
        [Edit(assignments._cancelled, {"pinned > len(state.hosts_of(partition.topic))": "False"})],
        scenarios.test_a_cancellation_pins_no_more_replicas_than_there_are_nodes,
        "the removal to finish",
    ),
    Mutant(
        "min_isr is raised after a move that ended with both sets",
        [Edit(Plan._min_isr_raises, {"if are_ready and": "if False and"})],
        scenarios.test_a_growth_that_ends_early_still_raises_min_isr,
        "the topic gets its min_isr",
    ),
    Mutant(
        "a joint move is not cancelled",
        [Edit(assignments._may_call_off, {"not partition.former and ": ""})],
        scenarios.test_a_joint_move_cannot_be_cancelled,
        "a joint move is not cancelled",
    ),
    Mutant(
        "a move without a leader is not cancelled",
        [Edit(assignments._may_call_off, {" and partition.leader is not None": ""})],
        scenarios.test_a_cancellation_does_not_drop_what_may_be_the_last_copy,
        "the last copy is kept",
    ),
]
