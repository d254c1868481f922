"""The records of the internal topics have the name of every group, transactional id and topic."""

import pytest

from tinylog_raft.security.acls import Acl
from tinylog_raft.security.authorizer import Authorizer, Principal

HIDING = Acl("*", "topic", "payroll.", "all", "prefixed", "deny")


def may_read(role, *acls, topic="__groups"):
    return Authorizer(acls).allows(Principal("audit", role, "10.0.0.1"), "read", "topic", topic)


@pytest.mark.parametrize("name", [("*", "literal"), ("_", "prefixed")])
def test_an_acl_for_other_topics_too_does_not_open_them(name):
    broad = Acl("audit", "topic", name[0], "all", name[1])
    assert may_read("restricted", broad, HIDING, topic="_orders")
    assert not may_read("restricted", broad)
    assert not may_read("read", broad, HIDING)


def test_who_may_read_them():
    assert may_read("read")
    assert not may_read("read", HIDING)
    assert may_read("restricted", Acl("audit", "topic", "__groups", "read"), HIDING)
