import pytest

from tests.metadata.machines import decide, started
from tinylog_raft.errors import ConflictError
from tinylog_raft.metadata import commands
from tinylog_raft.security.acls import ACLS_MAX, Acl


def test_acls_and_users_survive_the_log_and_a_snapshot():
    machine, copy, acl = started(1), started(1), Acl("kim", "group", "zoë", "read", host="::1")
    changes = [
        commands.ChangeAcls((acl, acl), ()),
        commands.ChangeUser("kim", None, {"a": "1", "b": "2"}, False, True),
        commands.ChangeUser("kim", "write", {"a": "3"}, True, True),
    ]
    entry = commands.decode_entry(commands.encode(commands.Decision(changes)))
    assert machine.apply(entry) == [None] * 3
    copy.restore(machine.snapshot())
    assert (copy.state.protocol, copy.state.acls) == (3, (acl,))
    kim = copy.state.users["kim"]
    assert (kim.role, list(kim.verifiers.items())) == ("write", [("b", "2"), ("a", "3")])


def test_too_many_acls_are_refused_and_change_nothing():
    machine = started(1)
    acls = tuple(Acl("kim", "topic", str(number), "read") for number in range(ACLS_MAX + 2))
    decide(machine, commands.ChangeAcls(acls[:-2], ()))
    with pytest.raises(ConflictError, match="at most"):
        decide(machine, commands.ChangeAcls(acls[-2:], acls[:1]))
    assert machine.state.acls == acls[:-2]
