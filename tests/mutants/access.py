"""Mutants of the rules that decide who may do what."""

from tests.mutants.mutant import Edit, Mutant
from tests.scenarios import test_access as scenarios
from tinylog_raft.core.api.access import Access
from tinylog_raft.metadata import access
from tinylog_raft.security.acls import Acl
from tinylog_raft.security.authorizer import Authorizer

DENIAL = scenarios.test_a_denial_wins_over_a_role_and_a_grant_but_not_over_an_admin
TEAM = scenarios.test_a_team_has_its_prefix_and_nothing_else
WAS_DOWN = scenarios.test_a_node_that_was_down_goes_by_no_old_acls_or_users
NOT_JOINED = {"self._partitions.replicas is None": "False"}

MUTANTS = [
    Mutant(
        "a denial wins",
        [Edit(Authorizer._decide, {"self.denies(who, operation, resource, name)": "False"})],
        DENIAL,
        "a denial wins",
    ),
    Mutant(
        "no ACL applies to an admin",
        [
            Edit(
                Authorizer._decide,
                {'who.role == "admin":': 'who.role == "admin" and not self.acls:'},
            ),
            Edit(Authorizer.denies, {'who.role != "admin" and ': ""}),
        ],
        DENIAL,
        "an admin cannot be locked out",
    ),
    Mutant(
        "a user with a denial may not read the internal topics by its role",
        [Edit(Authorizer._decide, {" and not is_withheld": ""})],
        DENIAL,
        "a hidden name is not read elsewhere",
    ),
    Mutant(
        "an ACL allows only its operation",
        [Edit(Authorizer._decide, {" and acl.operation in enough": ""})],
        TEAM,
        "one operation is not another",
    ),
    Mutant(
        "allowing to read allows to describe",
        [Edit(Authorizer._decide, {"*_IMPLIED_BY.get(operation, ())": ""})],
        TEAM,
        "reading implies describing",
    ),
    Mutant(
        "an ACL for every user counts",
        [Edit(Authorizer._matching, {"(who.user, ANY)": "(who.user,)"})],
        TEAM,
        "an ACL for every user counts",
    ),
    Mutant(
        "a literal name is no prefix",
        [Edit(Authorizer._matching, {"acl.covers(name) and ": ""})],
        scenarios.test_a_literal_name_is_no_prefix,
        "a literal name covers only itself",
    ),
    Mutant(
        "an ACL applies only at its hosts",
        [Edit(Acl.applies_at, {"self.host == ANY": "True"})],
        scenarios.test_an_acl_for_some_hosts_applies_only_there,
        "the host counts",
    ),
    Mutant(
        "the role write creates a topic only by writing to it",
        [Edit(Authorizer.allows_creating, {"is_automatic and is_writer": "is_writer"})],
        scenarios.test_a_writer_creates_topics_only_by_writing_to_them,
        "a writer chooses no settings",
    ),
    Mutant(
        "a denial on a topic wins over a right on the cluster",
        [
            Edit(
                Authorizer.allows_on_topic_or_cluster,
                {'self.denies(who, operation, "topic", topic)': "False"},
            )
        ],
        scenarios.test_a_denial_on_a_topic_wins_over_a_right_on_the_cluster,
        "a denial wins",
    ),
    Mutant(
        "remembered decisions go when the ACLs change",
        [
            Edit(
                Access.authorizer, {"is not self._authorizer.acls": "and not self._authorizer.acls"}
            )
        ],
        scenarios.test_a_revoked_right_is_gone_on_every_node,
        "a change applies",
    ),
    Mutant(
        "a node has no ACLs until it has caught up",
        [Edit(Access.authorizer, NOT_JOINED)],
        WAS_DOWN,
        "no old ACLs are used",
    ),
    Mutant(
        "a node has no users until it has caught up",
        [Edit(Access.users, NOT_JOINED)],
        WAS_DOWN,
        "no old users are used",
    ),
    Mutant(
        "a change with no login is checked again once the node has caught up",
        [Edit(Access.check_still_admitted, {"self._has_served_without_login": "False"})],
        scenarios.test_a_client_that_old_metadata_let_in_changes_nothing,
        "a change needs a login",
    ),
    Mutant(
        "a password that no admin has set gets no role",
        [Edit(access._change_user, {"if by_others and ": "if False and "})],
        scenarios.test_a_role_is_given_only_with_passwords_that_an_admin_has_set,
        "a planted password gets no role",
    ),
    Mutant(
        "an older node that is down holds ACLs back",
        [Edit(Access.check_upgraded, {"isinstance(command, AccessCommand)": "False"})],
        scenarios.test_no_acl_is_stored_while_an_older_node_could_return,
        "an older node can read every command",
    ),
    Mutant(
        "only an admin changes a user that is not restricted",
        [Edit(access._change_user, {"not command.is_by_admin and": "False and"})],
        scenarios.test_only_an_admin_touches_a_user_with_a_role,
        "only an admin makes or unmakes one",
    ),
]
