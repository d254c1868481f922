"""What a node reports of its features, its log directory and the metadata quorum."""

import asyncio
import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.errors import StorageError, UnavailableError
from tinylog_raft.metadata.state import NodeId, Partition

# The level of each of Kafka's features that is served, and the protocol that introduced it.
FEATURES = {
    "eligible.leader.replicas.version": (1, 1),
    "group.version": (1, 3),
    "transaction.version": (2, 3),
}
_ANSWER_WAIT_S = 0.5


def finalized_features(broker: Broker) -> tuple[int, dict[str, int]]:
    """Return the metadata index, and the features that every member is known to have."""
    core = broker.core
    levels = {
        name: level for name, (level, since) in FEATURES.items() if core.versions.allows(since)
    }
    return core.metadata_log.applied_index, levels


class LogDirectory(NamedTuple):
    path: str
    total_bytes: int
    free_bytes: int


async def log_directory(broker: Broker) -> LogDirectory:
    if not (replicas := broker.core.replicas):
        raise UnavailableError("this node has not joined the others yet")
    path = os.path.abspath(replicas.store.directory)
    try:
        usage = await asyncio.to_thread(shutil.disk_usage, path)
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    return LogDirectory(path, usage.total, usage.free)


def log_sizes(broker: Broker) -> Iterator[tuple[Partition, int]]:
    """Yield the bytes of each log on this node. The caller may let the core run in between."""
    core = broker.core
    logs = core.replicas.store.logs if core.replicas else {}
    for key in sorted(logs):
        if (log := logs.get(key)) and (partition := core.state.partitions.get(key)):
            yield partition, sum(segment.size for segment in log.segments)


class Quorum(NamedTuple):
    leader: NodeId | None
    term: int
    voters: frozenset[NodeId]
    applied: dict[NodeId, int]  # The index of the last applied entry, on each node that answered.


async def quorum(broker: Broker, admin: ClusterAdmin) -> Quorum:
    answers = await admin.inspect([], _ANSWER_WAIT_S)
    applied = {node: answer.applied_index for node, answer in answers.items()}
    raft = broker.core.metadata_log.raft
    return Quorum(raft.leader, raft.term, raft.voters, applied)
