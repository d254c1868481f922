"""Holding back a kind of record until every node can read it."""

from collections.abc import Iterable

from tinylog_raft.coordinators.interfaces import CoordinatorHost, RecordKey

Kinds = Iterable[type[RecordKey]]


class VersionGate:
    """An older node that meets an unknown kind of key cannot load that partition."""

    def __init__(self, host: CoordinatorHost) -> None:
        self._host = host
        self._protocol = 1  # The newest that is in this partition or was allowed. It never falls.

    def note_stored(self, key: RecordKey) -> None:
        """A kind that is in the log stays allowed, even while a node's release is unknown."""
        self._protocol = max(self._protocol, key.since)

    def allows(self, kinds: Kinds) -> bool:
        for kind in kinds:
            if kind.since > self._protocol:
                if not self._host.allows(kind.since):
                    return False
                self._protocol = kind.since
        return True
