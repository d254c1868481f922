"""Saves the ACLs."""

from tinylog_raft.client import routes
from tinylog_raft.client.admin import AdminClient, NoSuchRouteError
from tinylog_raft.errors import AccessDeniedError
from tinylog_raft.security.acls import Acl


def save(admin: AdminClient) -> list[Acl]:
    """Refuse a user from whom anything is hidden, since its backup would only seem whole."""
    try:
        listed = admin.request(*routes.LIST_ACLS)
    except NoSuchRouteError:  # An earlier release has no ACLs.
        return []
    if not listed["sees_all"]:
        raise AccessDeniedError(
            "ACLs may hide topics or groups from this user; take the backup as one who sees all"
        )
    return sorted(Acl(**fields) for fields in listed["acls"])
