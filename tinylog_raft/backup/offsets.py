"""Saves and restores the groups' committed offsets.

It uses Kafka's requests, because HTTP cannot name every group or carry every commit.
"""

from tinylog_raft.backup.files import Position
from tinylog_raft.client.admin import AdminClient
from tinylog_raft.client.kafka import group_requests
from tinylog_raft.client.kafka.coordinators import Coordinators
from tinylog_raft.errors import UnknownTopicError
from tinylog_raft.protocol.groups import Caller, Commit, TopicPartition

_COMMITS_AT_ONCE = 200  # This many fit in one request, even with the longest metadata.


def save(admin: AdminClient) -> dict[str, list[Position]]:
    try:
        coordinators = Coordinators(admin.brokers, admin.timeout_s, create=False)
    except UnknownTopicError:  # The cluster has never had a group.
        return {}
    return {
        group: [
            Position(*place, at.offset, at.metadata)
            for place, at in coordinators.get(group, group_requests.commits(group)).items()
        ]
        for group in coordinators.names()
    }


def restore(admin: AdminClient, groups: dict[str, list[Position]]) -> None:
    """Commit the saved offsets, but never move one back.

    A group may have read further since an earlier run.
    """
    if not groups:
        return
    coordinators = Coordinators(admin.brokers, admin.timeout_s, create=True)
    for group, positions in groups.items():
        now = coordinators.get(group, group_requests.commits(group))
        ahead = [
            (place, Commit(at.offset, metadata=at.metadata))
            for at in positions
            if (place := TopicPartition(at.topic, at.partition)) not in now
            or at.offset > now[place].offset
        ]
        for first in range(0, len(ahead), _COMMITS_AT_ONCE):
            commits = dict(ahead[first : first + _COMMITS_AT_ONCE])
            coordinators.get(group, group_requests.commit_all(group, Caller(), commits))
