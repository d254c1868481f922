"""Mutants of the rules that hold new commands back during an upgrade."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_upgrades as scenarios
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.core.core import Core
from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.core.reconciler import Reconciler
from tinylog_raft.core.versions import Versions

UNREADABLE = "an older node can read every"

MUTANTS = [
    Mutant(
        "the controller holds a new command back",
        [Edit(MetadataLog.decide, {"self._versions.allows(protocol_of(each))": "True"})],
        scenarios.test_no_new_command_is_used_unasked_until_every_node_is_upgraded,
        UNREADABLE,
        ("",),
    ),
    Mutant(
        "a node holds its description back",
        [Edit(Core._reconcile_membership, {"self.versions.allows(protocol_of(describe))": "True"})],
        scenarios.test_no_new_command_is_used_unasked_until_every_node_is_upgraded,
        UNREADABLE,
        ("a rack",),
    ),
    Mutant(
        "an older node that is down still holds the cluster's own commands back",
        [Edit(Versions.allows, {"_maybe_older": "_running_older"})],
        scenarios.test_no_new_command_is_used_unasked_until_every_node_is_upgraded,
        UNREADABLE,
        ("",),
    ),
    Mutant(
        "a change of voters is held back",
        [Edit(Reconciler.reconcile, {"self._versions.allows(VOTER_CHANGES_SINCE)": "True"})],
        scenarios.test_the_voters_do_not_change_until_every_node_is_upgraded,
        UNREADABLE,
    ),
    Mutant(
        "a client's command is refused while an older node runs",
        [Edit(ClusterView.submit, {"self._versions.require(protocol_of(command))": "pass"})],
        scenarios.test_a_request_that_has_to_wait_is_refused_at_once,
        UNREADABLE,
    ),
    Mutant(
        "a node that has not been heard may be older",
        [Edit(Versions._maybe_older, {"get(node, 1)": "get(node, protocol)"})],
        scenarios.test_a_node_that_has_not_been_heard_is_not_taken_for_upgraded,
        "a request waits for every node's version",
    ),
    Mutant(
        "a dead older node does not hold a client's command back",
        [Edit(Versions.require, {"_running_older": "_maybe_older"})],
        scenarios.test_a_dead_older_node_can_be_removed,
        "a dead node holds no request up",
    ),
    Mutant(
        "each command waits only for its own protocol",
        [Edit(ClusterView.submit, {"protocol_of(command)": "self._versions.own"})],
        scenarios.test_only_the_commands_of_the_newer_protocol_wait,
        "a command that every node can read does not wait",
    ),
]
