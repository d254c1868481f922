"""Mutants of the rules for moving replicas."""

from tests.mutants.guards import ELECTABLE_LACKS, LEADER_LACKS, STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_moves as scenarios
from tinylog_raft.metadata.planner import Plan
from tinylog_raft.replication.leader import Leader
from tinylog_raft.replication.majority import MajorityRule
from tinylog_raft.replication.reassignment import Reassignment
from tinylog_raft.replication.replicas import Replicas

_TOO_FEW_LEFT = "a move leaves enough copies"


def _commit_by(nodes):
    return [Edit(MajorityRule.high_watermark, {"partition.replica_sets": f"[{nodes}]"})]


MUTANTS = [
    Mutant(
        "a learner counts for nothing",
        _commit_by("partition.target or partition.replicas"),
        scenarios.test_a_learner_counts_for_nothing,
        ELECTABLE_LACKS,
    ),
    Mutant(
        "a joint election hears the former replicas",
        [
            Edit(
                MajorityRule.proven,
                {"partition.former or": "partition.former and partition.target or"},
            )
        ],
        scenarios.test_a_joint_election_hears_the_former_replicas,
        LEADER_LACKS,
    ),
    Mutant(
        "a move finishes only once the target has its epoch marker",
        [
            Edit(MajorityRule.target_holds_all, {"!= START": ">= START"}),
            Edit(Reassignment._may_finish, {"return len(": "return True or len("}),
        ],
        scenarios.test_a_move_finishes_only_once_the_target_has_its_epoch_marker,
        _TOO_FEW_LEFT,
    ),
    *(
        Mutant(
            f"a joint commit needs the {left_out} replicas",
            _commit_by(f"partition.former and partition.{kept} or partition.replicas"),
            scenarios.test_a_joint_commit_needs_a_majority_of_both_sets,
            ELECTABLE_LACKS,
            (left_out,),
        )
        for left_out, kept in [("former", "target"), ("target", "former")]
    ),
    Mutant(
        "the pending writes outlast a step of a move",
        [Edit(Leader.carries_on_in, {"return 0 <": "return False and 0 <"})],
        scenarios.test_a_move_fails_no_write_and_frees_the_old_disk,
        "a move fails no write",
        ("isr",),
    ),
    Mutant(
        "a joint move that cannot finish is called off",
        [Edit(Plan._cancellations, {"if partition.id not in slow or": "if True or"})],
        scenarios.test_a_joint_move_is_called_off_when_its_new_node_dies,
        STALL,
        ("majority",),
    ),
    Mutant(
        "a move finishes only with min_isr in sync",
        [Edit(Reassignment._may_finish, {", min_isr)": ", 0)"})],
        scenarios.test_a_move_does_not_end_by_dropping_one_of_two_copies,
        _TOO_FEW_LEFT,
        ("prompt",),
    ),
    Mutant(
        "a learner syncs",
        [Edit(Replicas._take_role, {" or context.me in partition.learners": ""})],
        scenarios.test_records_that_were_on_disk_are_on_disk_after_a_move,
        "the log is as the scenario says",
        ("isr",),
    ),
    Mutant(
        "a learner starts from an empty log",
        [Edit(Replicas._begin_learning, {"log.end != START": "False"})],
        scenarios.test_a_copy_that_comes_back_does_not_bring_a_deleted_key,
        "a deleted key stays deleted",
    ),
]
