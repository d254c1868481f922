"""Mutants of the rules for a disk that is far slower than the other nodes'."""

from tests.mutants.guards import STALL
from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_slow_disks as disks
from tests.scenarios.test_slow_disks import DEPOSED, NOT_DEPOSED
from tinylog_raft.core.disk_check import DiskCheck
from tinylog_raft.metadata.elections import Elections
from tinylog_raft.replication.isr_tracker import IsrTracker
from tinylog_raft.replication.replicas import Replicas
from tinylog_raft.replication.transfer import LeadershipTransfer

_GIVES_UP = disks.test_a_slow_leader_gives_up_leading_until_its_disk_recovers
_NEEDED = disks.test_a_slow_follower_rejoins_if_writes_need_it_but_does_not_lead
_NO_RECOVERY = disks.test_a_disk_does_not_recover_while_it_is_near_the_limit_or_often_slow
_KEPT_FROM_LEADING = "a slow disk's node is given no partition back"
_FLAPS = "a slow disk does not flap"

_NOTICING = [
    Mutant(
        "a slow write raises a doubt",
        [Edit(DiskCheck._note_use, {"use.longest_write_s": "0.0"})],
        _GIVES_UP,
        DEPOSED,
        ("isr", disks.slow_writes),
    ),
    Mutant(
        "a node probes its disk for a peer that has a doubt",
        [Edit(DiskCheck.reconcile, {"has_doubt or any(": "has_doubt or False and any("})],
        _GIVES_UP,
        DEPOSED,
        ("isr", disks.slow_syncs),
    ),
    Mutant(
        "no disk is probed without a doubt",
        [Edit(DiskCheck._note_use, {"if is_late or": "if True or"})],
        disks.test_quick_disks_are_not_probed,
        "a disk is probed only after a doubt",
    ),
    Mutant(
        "a slow disk is compared with a majority of the disks",
        [Edit(DiskCheck._majority_cost_s, {"costs[len(members) // 2]": "costs[0]"})],
        disks.test_nobody_is_deposed_if_most_disks_are_slow,
        NOT_DEPOSED,
        (disks.slow_syncs, 2),
    ),
    Mutant(
        "a slow disk is slower than a queue of syncs explains",
        [Edit(DiskCheck._is_far_slower, {"RATIO": "5"})],
        disks.test_nobody_is_deposed_for_having_more_syncs_running,
        NOT_DEPOSED,
    ),
    Mutant(
        "a disk is allowed the time to write its backlog",
        [Edit(DiskCheck._note_use, {"use.written_bytes": "0"})],
        disks.test_nobody_is_deposed_for_writing_much,
        NOT_DEPOSED,
    ),
    Mutant(
        "a wait for a CPU is not held against the disk",
        [Edit(DiskCheck._on_probed, {"WAKES": "0"})],
        disks.test_nobody_is_deposed_for_lacking_a_cpu,
        NOT_DEPOSED,
    ),
    Mutant(
        "a disk must be slow for a while",
        [Edit(DiskCheck._is_far_slower, {"SLOW_FOR_S": "0"})],
        disks.test_nobody_is_deposed_for_short_spells,
        NOT_DEPOSED,
    ),
]

_RECOVERING = [
    Mutant(
        "a slow disk is probed even while it is idle",
        [Edit(DiskCheck.reconcile, {"self._is_slow or (": "False or ("})],
        disks.test_each_relapse_doubles_the_time_to_recover,
        STALL,
    ),
    Mutant(
        "each relapse lengthens the recovery",
        [Edit(DiskCheck._become_slow, {"2 * self._recovery_s": "self._recovery_s"})],
        disks.test_each_relapse_doubles_the_time_to_recover,
        _FLAPS,
    ),
    Mutant(
        "a disk near the limit does not recover",
        [Edit(DiskCheck._recover, {"SLOW_S / 2": "SLOW_S"})],
        _NO_RECOVERY,
        _FLAPS,
        (0.15,),
    ),
    Mutant(
        "a slow disk is not compared with itself",
        [Edit(DiskCheck._recover, {"without=self._context.me": ""})],
        _NEEDED,
        _KEPT_FROM_LEADING,
        ("isr",),
    ),
    Mutant(
        "a slow probe sets a recovery back",
        [Edit(DiskCheck._recover, {"_left_s + SETBACK_S": "_left_s"})],
        _NO_RECOVERY,
        _FLAPS,
        (0.0,),
    ),
]

_ROLES = [
    Mutant(
        "a leader whose disk is slow transfers its partition",
        [Edit(LeadershipTransfer._successor, {"if self._is_slow:": "if False:"})],
        _GIVES_UP,
        DEPOSED,
        ("majority", disks.slow_syncs),
    ),
    Mutant(
        "a slow leader does not resign if that would elect another slow replica",
        [Edit(LeadershipTransfer._successor, {"self._next_eligible() in slow": "False"})],
        disks.test_two_slow_nodes_do_not_pass_a_partition_back_and_forth,
        "a partition settles on one leader",
        (3,),
    ),
    Mutant(
        "a leader whose disk is slow resigns when its drain times out",
        [Edit(LeadershipTransfer._advance, {"is_late and self._is_slow": "False"})],
        disks.test_a_slow_leader_resigns_even_if_it_cannot_finish_its_writes,
        DEPOSED,
    ),
    Mutant(
        "an idle leader whose disk is slow transfers its partition",
        [Edit(Replicas._leaders_to_reconcile, {" - context.liveness.slow": ""})],
        disks.test_a_slow_leader_gives_up_its_idle_partitions_too,
        DEPOSED,
    ),
    Mutant(
        "an election prefers a replica whose disk is not slow",
        [Edit(Elections._elect, {", *self._slow": ""})],
        disks.test_an_election_passes_over_a_slow_replica,
        "a slow disk's node is not elected",
    ),
    Mutant(
        "a controller whose disk is slow transfers its role",
        [Edit(DiskCheck.reconcile, {"self._raft.is_leader": "False"})],
        _GIVES_UP,
        "a slow disk's node is not the controller",
        ("isr", disks.slow_writes),
    ),
    Mutant(
        "a follower whose disk is slow leaves the ISR",
        [Edit(IsrTracker._without_slow, {"in_sync.remove(node)": "pass"})],
        disks.test_commits_do_not_wait_for_a_slow_follower,
        "a slow disk is not waited for",
    ),
    Mutant(
        "a follower whose disk is slow does not rejoin",
        [Edit(IsrTracker._past_probation, {"node not in context.liveness.slow": "True"})],
        _GIVES_UP,
        "a slow disk's node stays out",
        ("isr", disks.slow_syncs),
    ),
    Mutant(
        "a follower whose disk is slow stays in the ISR if writes need it",
        [Edit(IsrTracker._without_slow, {"len(in_sync) > partition.min_isr": "True"})],
        _NEEDED,
        "a slow disk serves if it is needed",
        ("isr",),
    ),
    Mutant(
        "a preferred leader whose disk is slow gets no partition back",
        [Edit(LeadershipTransfer._successor, {"if preferred in slow": "if False"})],
        _NEEDED,
        _KEPT_FROM_LEADING,
        ("isr",),
    ),
]

MUTANTS = _NOTICING + _RECOVERING + _ROLES
