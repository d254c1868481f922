"""Mutants of the rules for a node whose network flaps or loses packets."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_unsteady as unsteady
from tests.scenarios.test_unsteady import NOT_BLAMED, STEPS_ASIDE
from tests.simulation.faults import lossy_node
from tinylog_raft.core.link_check import LinkCheck
from tinylog_raft.replication.transfer import LeadershipTransfer

_STEPS_ASIDE = unsteady.test_an_unsteady_node_steps_aside_until_it_is_steady

MUTANTS = [
    Mutant(
        "a late heartbeat is a gap",
        [Edit(LinkCheck.on_heartbeat, {"LATE_S": "SILENCE_S"})],
        _STEPS_ASIDE,
        STEPS_ASIDE,
        ("isr", lossy_node),
    ),
    Mutant(
        "a silence is a gap, whatever its cause",
        [Edit(LinkCheck.on_heartbeat, {"SILENCE_S": "WINDOW_S"})],
        _STEPS_ASIDE,
        STEPS_ASIDE,
        ("isr", unsteady.pausing),
    ),
    Mutant(
        "a node is unsteady until its last gap is old",
        [Edit(LinkCheck.reconcile, {"oldest = context.now - WINDOW_S": "oldest = 0.0"})],
        _STEPS_ASIDE,
        "the preferred leader",
        ("isr", unsteady.flapping),
    ),
    Mutant(
        "a heartbeat that left late is no gap",
        [Edit(LinkCheck.on_heartbeat, {"heartbeat.interval_s": "0.25"})],
        unsteady.test_a_busy_node_is_not_unsteady_and_blames_no_other,
        NOT_BLAMED,
        (1,),
    ),
    Mutant(
        "one outage does not make a node unsteady",
        [Edit(LinkCheck.reconcile, {"GAPS_PER_PEER": "1"})],
        unsteady.test_one_outage_is_not_held_against_a_node,
        NOT_BLAMED,
    ),
    Mutant(
        "gaps from every peer count against the node that has them",
        [Edit(LinkCheck.reconcile, {" + inward": ""})],
        unsteady.test_a_lossy_node_is_found_though_chance_spares_most_of_what_it_sends,
        STEPS_ASIDE,
    ),
    Mutant(
        "a restart is no gap",
        [
            Edit(
                LinkCheck.on_heartbeat, {"peer.heartbeat.incarnation != heartbeat.incarnation": "0"}
            )
        ],
        unsteady.test_restarts_are_not_held_against_a_node,
        NOT_BLAMED,
    ),
    Mutant(
        "a node with gaps from all its peers blames none",
        [Edit(LinkCheck.fill_in, {"NOISE": "0"})],
        unsteady.test_nobody_is_blamed_if_every_link_flaps,
        NOT_BLAMED,
    ),
    Mutant(
        "only a majority can find a node unsteady",
        [Edit(LinkCheck.reconcile, {"2 * len(counts) > len(members)": "counts"})],
        unsteady.test_nobody_is_blamed_for_one_link_that_flaps,
        NOT_BLAMED,
    ),
    Mutant(
        "a successor that is down starts to settle anew",
        [Edit(LeadershipTransfer._advance, {" and context.machine.state.is_up(successor)": ""})],
        unsteady.test_a_partition_is_not_handed_to_a_node_that_was_just_down,
        "a node that was down must settle",
    ),
]
