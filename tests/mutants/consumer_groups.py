"""Mutants of the rules of the consumer protocol."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_consumer_groups as scenarios
from tests.simulation.consumer_history import TWO_OWNERS
from tinylog_raft.coordinators.groups import classic_members, conversion, heartbeats, targets
from tinylog_raft.coordinators.groups.consumer_group import ConsumerGroup
from tinylog_raft.coordinators.groups.consumer_member import ConsumerMember
from tinylog_raft.coordinators.groups.coordinator import Coordinator
from tinylog_raft.core.api.groups import Groups
from tinylog_raft.core.reconciler import Reconciler

_moves = scenarios.test_a_partition_moves_only_after_its_owner_has_given_it_up
_deleted = scenarios.test_a_member_is_not_removed_for_keeping_a_topic_that_it_never_hears_of_again
_hidden = scenarios.test_a_hidden_partition_goes_to_a_member_that_may_see_it

MUTANTS = [
    Mutant(
        "a member gets no partition that another holds",
        [Edit(ConsumerGroup.reconcile, {"target - self._held": "target - member.assigned.keys()"})],
        _moves,
        TWO_OWNERS,
        ("same",),
    ),
    Mutant(
        "a member that does not name its partitions has not given them up",
        [Edit(ConsumerGroup.reconcile, {"owned is None or not": "owned is not None and not"})],
        _moves,
        TWO_OWNERS,
        ("same",),
    ),
    Mutant(
        "a new coordinator knows which partitions are being revoked",
        [
            Edit(
                ConsumerGroup.restore, {"member.assigned, member.revoking)\n": "member.assigned)\n"}
            )
        ],
        _moves,
        TWO_OWNERS,
        ("next",),
    ),
    Mutant(
        "a new coordinator starts from the members' own partitions",
        [Edit(ConsumerGroup.restore, {"frozenset(member.assigned)": "frozenset()"})],
        scenarios.test_members_keep_their_epochs_and_partitions_through_a_failover,
        "a failover changes no member",
    ),
    Mutant(
        "a member has its rebalance timeout to give up a partition",
        [Edit(ConsumerMember.is_overdue, {" or now > self.deadline": ""})],
        scenarios.test_a_member_that_keeps_a_revoked_partition_is_removed,
        "a stuck member holds no partition back",
    ),
    Mutant(
        "the removal of a consumer is stored",
        [Edit(ConsumerGroup._remove, {"self.store(member)": "pass"})],
        scenarios.test_a_silent_member_is_removed_and_stays_so_after_a_failover,
        "a silent member is removed",
    ),
    Mutant(
        "an old epoch cannot commit a partition that was given up",
        [Edit(ConsumerGroup.check_commit, {"is_too_old or ": ""})],
        scenarios.test_an_old_epoch_commits_only_partitions_that_were_kept,
        "a fenced member cannot commit",
    ),
    Mutant(
        "a heartbeat may have the previous epoch",
        [Edit(heartbeats._check_epoch, {" or missed_answer": ""})],
        scenarios.test_a_member_that_missed_an_answer_is_not_fenced,
        "a lost answer costs no partition",
    ),
    Mutant(
        "a heartbeat may have no older epoch",
        [Edit(heartbeats._check_epoch, {"== member.previous_epoch": "< member.epoch"})],
        scenarios.test_a_member_that_missed_an_answer_is_not_fenced,
        "an older epoch is fenced",
    ),
    Mutant(
        "a new member has an epoch that nobody had",
        [Edit(ConsumerGroup.admit, {"not previous and self.epoch == epoch": "False"})],
        scenarios.test_a_removed_member_gets_a_new_epoch_when_it_returns,
        "a commit from before a removal is stale",
    ),
    Mutant(
        "a running static member is not replaced",
        [Edit(heartbeats._join, {"static.is_away or": "True or"})],
        scenarios.test_a_static_member_returns_to_its_partitions_and_is_never_there_twice,
        "an instance runs once",
    ),
    Mutant(
        "an assignment is given out only after a write",
        [Edit(Coordinator.consumer_heartbeat, {"self._probe()": "pass"})],
        scenarios.test_a_replaced_coordinator_gives_out_no_assignment,
        TWO_OWNERS,
    ),
    Mutant(
        "a group's changes share a batch",
        [Edit(Coordinator.take_effects, {"list(changes)[1:]": "()"})],
        scenarios.test_the_records_of_a_group_are_committed_together,
        TWO_OWNERS,
    ),
    Mutant(
        "a change of the topics starts an assignment",
        [Edit(ConsumerGroup.needs_assigning, {"is not self.cluster.topics": "is None"})],
        scenarios.test_the_targets_follow_the_topics,
        "a new topic is assigned",
    ),
    Mutant(
        "a member may give up a deleted topic before its target changes",
        [Edit(ConsumerGroup.reconcile, {"self._release_unseen(member, owned)": "pass"})],
        _deleted,
        "a deleted topic costs no membership",
        (True,),
    ),
    Mutant(
        "a member gets no partition of a deleted topic",
        [Edit(ConsumerGroup.reconcile, {" if self._sees(member, p.topic)": ""})],
        _deleted,
        "a deleted topic costs no membership",
        (False,),
    ),
    Mutant(
        "a target has only the topics that its member's user may describe",
        [Edit(targets.retarget, {"cluster.shows_topic(user, name)": "True"})],
        _hidden,
        "a hidden partition is in no target",
        ("same",),
    ),
    Mutant(
        "a new coordinator knows each member's user",
        [
            Edit(
                ConsumerMember.metadata,
                {"self.settings": "MemberSettings(topics=self.settings.topics)"},
            )
        ],
        _hidden,
        "a hidden partition is in no target",
        ("next",),
    ),
    Mutant(
        "a change of a member's user starts an assignment",
        [Edit(ConsumerGroup.configure, {"settings.user != old.user": "False"})],
        scenarios.test_the_targets_follow_a_members_role,
        "a new role gets its topics",
    ),
    Mutant(
        "a member may give up a hidden topic before its target changes",
        [Edit(ConsumerGroup._sees, {"not user or": "True or"})],
        scenarios.test_a_member_is_not_removed_for_keeping_a_topic_that_was_hidden,
        "a hidden topic costs no membership",
    ),
    Mutant(
        "a classic member's user counts too",
        [Edit(classic_members.join, {"user=join.user": "user=None"})],
        scenarios.test_a_classic_member_is_not_told_of_a_hidden_topic,
        "a hidden topic is not named",
    ),
    Mutant(
        "a conversion keeps the classic assignment",
        [Edit(conversion.to_consumer, {"fromkeys(assignment.partitions,": "fromkeys((),"})],
        scenarios.test_a_classic_member_keeps_its_partitions_until_it_joins_without_them,
        TWO_OWNERS,
    ),
    Mutant(
        "a classic member is told when it can get nearer to its target",
        [Edit(classic_members.heartbeat, {"group.can_advance(member)": "False"})],
        scenarios.test_a_classic_member_keeps_its_partitions_until_it_joins_without_them,
        "a classic member is told to join",
    ),
    Mutant(
        "a conversion keeps what a cooperative member still owns",
        [Edit(conversion.to_consumer, {"sorted(owned - held)": "()"})],
        scenarios.test_a_conversion_during_a_cooperative_rebalance_keeps_what_is_still_owned,
        TWO_OWNERS,
    ),
    Mutant(
        "a consumer's heartbeat states the new kinds of record",
        [Edit(Groups.consumer_heartbeat, {", ConsumerGroupKey, ConsumerMemberKey": ""})],
        scenarios.test_the_protocol_waits_until_every_node_can_read_its_records,
        "an older node can load",
    ),
    Mutant(
        "the controller records that every node speaks the newest protocol",
        [Edit(Reconciler.reconcile, {"[FINALIZE_PROTOCOL]": "[]"})],
        scenarios.test_a_dead_node_of_this_release_does_not_hold_up_the_first_group,
        "the cluster remembers that every node was upgraded",
    ),
]
