"""Corners of managing topics, ACLs and users."""

import hashlib

import pytest
from kafka.protocol.admin import AlterUserScramCredentialsRequest

from tests.kafka import wire
from tests.security.kafka_rights import Row, request_for
from tests.security.secured import TLS, SecuredCluster
from tinylog_raft.errors import TinylogError
from tinylog_raft.security.acls import ACLS_MAX, CLUSTER, Acl, under_prefix


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecuredCluster(tmp_path_factory.mktemp("administration"), 1, TLS) as cluster:
        yield cluster
        cluster.check_logs()


def denial(name, operation="all"):
    return Acl("*", "topic", name, operation, permission="deny")


def set_sha_512(connection, name, password):
    salted = hashlib.pbkdf2_hmac("sha512", password.encode(), b"salt", 4096)
    new = {"name": name, "mechanism": 2, "iterations": 4096, "salt": b"salt"}
    fields = {"upsertions": [new | {"salted_password": salted}], "deletions": []}
    [result] = connection.ask(wire.build(AlterUserScramCredentialsRequest, 0, **fields)).results
    assert result.error_code == 0


@pytest.mark.parametrize("protocol", ["kafka", "http"])
def test_a_right_on_the_cluster_covers_each_topic_that_is_not_denied(cluster, protocol):
    def create(name):
        if protocol == "http":
            body = f'{{"name": "{name}"}}'
            return cluster.call("POST", "/v1/topics", "restricted", body=body).status
        return kafka.ask(wire.create_topic(name, 1, 1, version=7)).topics[0].error_code

    def delete(name):
        if protocol == "http":
            return cluster.call("DELETE", f"/v1/topics/{name}", "restricted").status
        request = request_for(Row("DeleteTopics", "", {"name": name}), 6, None)
        return kafka.ask(request).responses[0].error_code

    created, deleted, refused = (201, 200, 403) if protocol == "http" else (0, 0, 29)
    free, banned, kept, hidden = (f"{protocol}-{number}" for number in range(4))
    for name in (kept, hidden):
        cluster.create_topic(name, 1)
    rights = [Acl("restricted", "cluster", CLUSTER, each) for each in ("create", "delete")]
    denials = [denial(banned, "create"), denial(kept, "delete"), denial(hidden, "describe")]
    cluster.admin.change_acls(rights + denials)
    with cluster.connect("restricted") as kafka:
        assert (create(free), create(banned)) == (created, refused)
        assert (delete(free), delete(kept), delete(hidden)) == (deleted, refused, refused)


def test_a_user_with_only_sha_512_uses_the_commands(cluster, tinylog):
    with cluster.connect("admin") as admin:
        set_sha_512(admin, "lee", "lees")
    cluster.admin.change_acls(under_prefix("lee", "lee."))
    lee = cluster.environment("admin") | {"TINYLOG_USER": "lee", "TINYLOG_PASSWORD": "lees"}
    tinylog("produce", "lee.orders", input="tea\n", env=lee)
    assert tinylog("consume", "lee.orders", "-e", env=lee).stdout == "tea\n"


def test_a_promotion_does_not_reach_a_password_that_another_user_has_set(cluster, tinylog):
    admin, promote = cluster.environment("admin"), ("user", "alter", "kim", "--role", "admin")
    cluster.admin.add_user("kim", "kims")
    cluster.admin.change_acls([Acl("write", "cluster", CLUSTER, "alter")])
    with cluster.connect("write") as manager:
        set_sha_512(manager, "kim", "planted")
    assert "--new-password" in tinylog.fails(*promote, env=admin)
    tinylog(*promote, "--new-password", input="a new one", env=admin)
    assert cluster.call("GET", "/v1/users", "kim", "planted").status == 401
    assert cluster.call("GET", "/v1/users", "kim", "a new one").status == 200


@pytest.mark.long
def test_no_denial_is_removed_if_the_ones_that_replace_it_are_refused(make_secured):
    old = [denial(f"old-{number}") for number in range(ACLS_MAX)]
    with make_secured(size=1, without=TLS) as full:
        full.admin.change_acls(old)
        with pytest.raises(TinylogError, match="at most"):
            full.admin.change_acls([denial(f"new-{number}") for number in range(20)], old[:20])
        assert set(full.admin.acls()) == set(old)
        full.admin.change_acls([denial("new")], old[:1])  # A small change is one command.
        assert denial("new") in full.admin.acls()
