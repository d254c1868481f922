"""The cluster's metadata, as the groups' coordinators see it."""

from tinylog_raft.coordinators.groups.cluster import Topics
from tinylog_raft.core.api.access import Access
from tinylog_raft.protocol.groups import User
from tinylog_raft.replication.context import Context
from tinylog_raft.security.authorizer import Principal


class GroupCluster:
    """One is shared by all coordinators of a node."""

    def __init__(self, context: Context, access: Access) -> None:
        self._access = access
        self._context = context
        self._topics = Topics({}, {})
        self._topics_at = 0, 0
        self._acls = context.machine.state.acls

    @property
    def topics(self) -> Topics:
        state = self._context.machine.state
        # Partition ids only rise, so this pair differs after any creation or deletion.
        at = state.last_partition_id, len(state.partitions)
        # A member gets only the topics that it may describe, so assign again if ACLs change.
        if at != self._topics_at or state.acls is not self._acls:
            self._acls = state.acls
            ids = {name: topic.uuid for name, topic in state.topics.items()}
            sizes = {name: len(topic.partition_ids) for name, topic in state.topics.items()}
            self._topics, self._topics_at = Topics(ids, sizes), at
        return self._topics

    @property
    def initial_rebalance_delay_s(self) -> float:
        return self._context.machine.state.settings.initial_rebalance_delay / 1000

    def shows_topic(self, user: User, name: str) -> bool:
        authorizer = self._access.authorizer()
        return bool(
            authorizer and authorizer.allows(Principal._make(user), "describe", "topic", name)
        )
