"""Who may do what, as each node decides it from the ACLs that the cluster has agreed on."""

from tests.scenarios.test_client_api import error_of
from tests.scenarios.test_upgrades import releases, require_readable, upgrade
from tests.simulation.checker import require
from tests.simulation.cluster import Simulation
from tinylog_raft.errors import AccessDeniedError, ConflictError, UnavailableError
from tinylog_raft.metadata.commands import ChangeAcls, ChangeUser
from tinylog_raft.security.acls import CLUSTER, Acl, under_prefix
from tinylog_raft.security.authorizer import Principal

SHOP = Principal("shop", "restricted", "10.0.0.1")
WRITER, ADMIN = SHOP._replace(role="write"), SHOP._replace(role="admin")
PASSWORD = {"SCRAM-SHA-256": "a verifier"}


def with_acls(seed, *acls, nodes=1):
    sim = Simulation(seed, nodes=nodes, replicas=nodes)
    sim.command(ChangeAcls(acls, ()))
    return sim


def authorizer(sim, node=0):
    return sim.nodes[node].core.cluster.access.authorizer()


def denial(user, name, operation="all", **more):
    return Acl(user, "topic", name, operation, permission="deny", **more)


def test_a_team_has_its_prefix_and_nothing_else(seed):
    prices, other = Acl("*", "topic", "prices", "read"), Acl("bank", "topic", "*", "all")
    allows = authorizer(with_acls(seed, *under_prefix("shop", "shop."), prices, other)).allows
    for kind in ("topic", "group", "transactional_id"):
        require(allows(SHOP, "delete", kind, "shop.orders"), "a prefix covers its names")
        require(not allows(SHOP, "describe", kind, "shop"), "a team has nothing else", kind)
    require(allows(SHOP, "read", "topic", "prices"), "an ACL for every user counts")
    require(allows(SHOP, "describe", "topic", "prices"), "reading implies describing")
    require(not allows(SHOP, "write", "topic", "prices"), "one operation is not another")
    require(not allows(SHOP, "describe", "cluster"), "a team has nothing else")


def test_a_literal_name_is_no_prefix(seed):
    acls = Acl("shop", "topic", "pay", "read"), Acl("shop", "topic", "abc", "read", "prefixed")
    allows = authorizer(with_acls(seed, *acls)).allows
    require(not allows(SHOP, "read", "topic", "payroll"), "a literal name covers only itself")


def test_a_denial_wins_over_a_role_and_a_grant_but_not_over_an_admin(seed):
    locking = Acl("*", "cluster", CLUSTER, "all", permission="deny")
    acls = *under_prefix("shop", "shop."), denial("*", "shop.pay", "read"), locking
    allows = authorizer(with_acls(seed, *acls)).allows
    for who in (SHOP, WRITER):
        require(not allows(who, "read", "topic", "shop.pay"), "a denial wins", who)
        require(allows(who, "describe", "topic", "shop.pay"), "a denial implies nothing", who)
    require(allows(ADMIN, "alter", "cluster"), "an admin cannot be locked out")
    require(not allows(WRITER, "read", "topic", "__groups"), "a hidden name is not read elsewhere")


def test_an_acl_for_some_hosts_applies_only_there(seed):
    allows = authorizer(
        with_acls(seed, Acl("shop", "topic", "t", "read", host="10.0.0.0/24"))
    ).allows
    require(allows(SHOP, "read", "topic", "t"), "a network covers its addresses")
    for host in ("10.0.1.1", "::1", ""):
        require(not allows(SHOP._replace(host=host), "read", "topic", "t"), "the host counts", host)


def test_a_writer_creates_topics_only_by_writing_to_them(seed):
    rules = authorizer(
        with_acls(seed, denial("shop", "no", "create"), denial("shop", "ro", "write"))
    )
    require(rules.allows_creating(WRITER, "t", True), "a writer keeps its rights")
    require(not rules.allows_creating(WRITER, "t", False), "a writer chooses no settings")
    for name in ("no", "ro"):
        require(not rules.allows_creating(WRITER, name, True), "a denial wins", name)


def test_a_denial_on_a_topic_wins_over_a_right_on_the_cluster(seed):
    rules = authorizer(with_acls(seed, Acl("shop", "cluster", CLUSTER, "all"), denial("*", "pay")))
    for operation in ("create", "delete"):
        require(rules.allows_on_topic_or_cluster(SHOP, operation, "t"), "the cluster covers topics")
        require(not rules.allows_on_topic_or_cluster(SHOP, operation, "pay"), "a denial wins")


def test_a_producer_id_needs_a_topic_that_is_not_denied(seed):
    sim = with_acls(seed, *under_prefix("shop", "shop."), denial("shop", "shop."))
    require(authorizer(sim).allows_idempotence(SHOP), "a writer gets a producer id")
    sim.command(ChangeAcls((denial("shop", "sh", pattern="prefixed"),), ()))
    require(not authorizer(sim).allows_idempotence(SHOP), "a denial wins")


def test_a_revoked_right_is_gone_on_every_node(seed):
    grant = Acl("shop", "topic", "t", "read")
    sim = with_acls(seed, grant, nodes=3)
    sim.run(1)
    assert all(authorizer(sim, node).allows(SHOP, "read", "topic", "t") for node in range(3))
    sim.command(ChangeAcls((), (grant,)))
    sim.run(1)
    for node in range(3):
        require(not authorizer(sim, node).allows(SHOP, "read", "topic", "t"), "a change applies")


def test_a_node_that_was_down_goes_by_no_old_acls_or_users(seed):
    sim = with_acls(seed, nodes=3)
    late = next(node for node in sim.nodes if node is not sim.controller())
    late.crash()
    sim.command(ChangeAcls((denial("shop", "t"),), ()))
    sim.command(ChangeUser("shop", None, PASSWORD, None, True))
    late.start()

    def has_answers():
        rules, users = late.core.cluster.access.authorizer(), late.core.cluster.access.users()
        require(not (rules and rules.allows(WRITER, "read", "topic", "t")), "no old ACLs are used")
        require(users is None or "shop" in users, "no old users are used")
        return rules and users

    sim.run_until(has_answers, "the node to catch up")


def test_a_client_that_old_metadata_let_in_changes_nothing(seed):
    sim = with_acls(seed, nodes=3)
    late = next(node for node in sim.nodes if node is not sim.controller())
    late.crash()
    sim.command(ChangeUser("shop", None, PASSWORD, None, True))
    late.start()
    cluster = late.core.cluster
    cluster.access.admit_without_login()
    sim.run_until(lambda: cluster.has_joined, "the node to catch up")
    refusal = error_of(cluster.submit, ChangeAcls((denial("shop", "t"),), ()), [].append)
    require(isinstance(refusal, UnavailableError), "a change needs a login", refusal)


def test_no_acl_is_stored_while_an_older_node_could_return(seed):
    protocols, change = {3: 2}, ChangeAcls((denial("shop", "t"),), ())
    with releases(protocols):
        sim = Simulation(seed, nodes=3)
        sim.nodes[2].crash()
        sim.run(4)
        refusal = error_of(sim.controller().core.cluster.submit, change, [].append)
        sim.run(1)
        require_readable(sim, 2)
        assert isinstance(refusal, ConflictError)
        sim.nodes[2].start()
        upgrade(sim, sim.nodes[2], protocols)
        assert error_of(sim.controller().core.cluster.submit, change, [].append) is None


def test_only_an_admin_touches_a_user_with_a_role(seed):
    sim = with_acls(seed)
    sim.command(ChangeUser("root", "admin", PASSWORD, False, True))
    sim.command(ChangeUser("shop", None, PASSWORD, None, False))
    for change in (
        ChangeUser("shop", "admin", {}, True, False),
        ChangeUser("root", "restricted", {}, True, False),
        ChangeUser("root", None, {"SCRAM-SHA-512": "another"}, None, False),
        ChangeUser("root", None, dict.fromkeys(PASSWORD), None, False),
    ):
        refusal = error_of(sim.command, change)
        require(
            isinstance(refusal, AccessDeniedError), "only an admin makes or unmakes one", change
        )
    users = sim.nodes[0].core.cluster.access.users()
    assert {name: user.role for name, user in users.items()} == {
        "root": "admin",
        "shop": "restricted",
    }


def test_a_role_is_given_only_with_passwords_that_an_admin_has_set(seed):
    sim = with_acls(seed)
    sim.command(ChangeUser("shop", None, PASSWORD, False, True))
    sim.command(ChangeUser("shop", None, {"SCRAM-SHA-512": "planted"}, None, False))
    for verifiers in ({}, PASSWORD):
        refusal = error_of(sim.command, ChangeUser("shop", "admin", verifiers, True, True))
        require(isinstance(refusal, ConflictError), "a planted password gets no role", verifiers)
    sim.command(ChangeUser("shop", "admin", {"SCRAM-SHA-512": "new"}, True, True))
    assert sim.nodes[0].core.cluster.access.users()["shop"].role == "admin"
