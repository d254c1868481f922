"""ACLs in the file of `apply`, and in backups."""

import json

import pytest

from tests.security.secured import TLS
from tinylog_cli.topic_plan import read_file
from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.security.acls import Acl, under_prefix

FILE = """
[[acls]]
user = "restricted"
grant = "shop."

[[acls]]
user = "read"
deny = "all"
topic = ["shop.pay*"]
"""
ACLS = [
    *under_prefix("restricted", "shop."),
    Acl("read", "topic", "shop.pay", "all", "prefixed", "deny"),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "acls.toml").write_text(FILE, encoding, newline="\r\n")
    assert read_file(path).acls == ACLS


@pytest.mark.parametrize(
    ("entry", "refusal"),
    [
        ("topic = 'a'", "needs one of grant, allow and deny"),
        ("allow = 'read'\ndeny = 'write'\ntopic = 'a'", "needs one of"),
        ("deny = 'read'", "name a topic"),
        ("deny = 'reed'\ntopic = 'a'", "'reed' is not an operation"),
        ("deny = 'read'\ntopics = 'a'", "unknown field `topics`"),
        ("deny = 'read'\ntopic = 'a, b'", "no topic's name"),
        ("deny = 'read'\ntopic = '*.pay'", "no topic's name"),
        ("deny = 'read'\ntopic = 'a'\nhost = 'laptop'", "an IP address"),
        (f"deny = 'read'\ntopic = 'a'\nhost = 'fe80::1%{'z' * 100}'", "an IP address"),
        ("grant = '*'", "name is 1 to"),
        ("grant = 'a.'\ntopic = 'b'", "only prefixes"),
    ],
)
def test_an_entry_that_would_not_do_as_it_says_is_refused(tmp_path, entry, refusal):
    (path := tmp_path / "acls.toml").write_text(f"[[acls]]\nuser = 'kim'\n{entry}")
    with pytest.raises(InvalidRequestError, match=f"acls.toml: acls: .*{refusal}"):
        read_file(path)


@pytest.mark.long
def test_apply_back_up_and_restore(make_secured, make_cluster, tinylog, tmp_path):
    (path := tmp_path / "acls.toml").write_text(FILE)
    with make_secured(size=1, without=TLS) as cluster:
        admin, surplus = cluster.environment("admin"), Acl("kim", "group", "g", "read")
        cluster.admin.change_acls([surplus])
        plan = tinylog("apply", "-f", path, "--dry-run", env=admin)
        assert "add ACL: deny read all on topic shop.pay*" in plan.stdout.splitlines()
        assert cluster.admin.acls() == [surplus]
        assert "kept without --prune: 1 ACL" in tinylog("apply", "-f", path, env=admin).stderr
        tinylog("apply", "-f", path, "--prune", "--force", env=admin)
        assert sorted(cluster.admin.acls()) == sorted(ACLS)
        assert [topic["name"] for topic in cluster.admin.topics()] == ["log"]

        backup = tmp_path / "backup"
        assert "may hide" in tinylog.fails("backup", backup, env=cluster.environment("read"))
        assert "4 ACLs" in tinylog("backup", backup, env=cluster.environment("write")).stdout
    assert json.loads((backup / "manifest.json").read_text())["format"] == 2
    empty = make_cluster(size=1)
    assert "ACLs have no effect" in tinylog("restore", backup, "-b", empty.brokers).stderr
    assert sorted(empty.admin.acls()) == sorted(ACLS)
    assert "no login" in tinylog.fails("user", "add", "kim", "-b", empty.brokers, input="a")
