"""Reads the ACLs in the file of `apply`."""

import msgspec

from tinylog_raft.errors import InvalidRequestError
from tinylog_raft.security.acl_text import acls_of
from tinylog_raft.security.acls import ANY, Acl, under_prefix

_Texts = str | list[str]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    user: str
    grant: _Texts = []
    allow: _Texts = []
    deny: _Texts = []
    topic: _Texts = []
    group: _Texts = []
    transactional_id: _Texts = []
    cluster: bool = False
    host: str = ANY


def parse_acls(tables: object) -> list[Acl]:
    try:
        entries = msgspec.convert(tables, list[_Entry])
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"{error}; begin each entry with a line [[acls]]") from None
    return list(dict.fromkeys(acl for entry in entries for acl in _acls_of(entry)))


def _acls_of(entry: _Entry) -> list[Acl]:
    user, names = entry.user, list(map(_list, (entry.topic, entry.group, entry.transactional_id)))
    if sum(map(bool, (entry.grant, entry.allow, entry.deny))) != 1:
        raise InvalidRequestError(f"an entry for {user!r} needs one of grant, allow and deny")
    if not entry.grant:
        topic, group, transactional_id = names
        operations = _list(entry.allow or entry.deny)
        on = topic, group, transactional_id, entry.cluster, entry.host
        return acls_of(user, "allow" if entry.allow else "deny", operations, *on)
    if any(names) or entry.cluster or entry.host != ANY:
        raise InvalidRequestError(f"a grant for {user!r} takes only prefixes")
    return [acl for prefix in _list(entry.grant) for acl in under_prefix(user, prefix)]


def _list(texts: _Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else texts
