"""ElectLeaders."""

from functools import partial
from typing import Any

from tinylog_raft.broker import elections
from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.errors import InvalidRequestError, TinylogError
from tinylog_raft.kafka import outcomes
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.metadata.state import Partition
from tinylog_raft.protocol.codes import Code

_PREFERRED, _UNCLEAN = range(2)
_NOT_NEEDED = {"error_code": Code.ELECTION_NOT_NEEDED, "error_message": "it has such a leader"}
_FAILURES = {
    _PREFERRED: {
        "error_code": Code.PREFERRED_LEADER_NOT_AVAILABLE,
        "error_message": "its first replica is down, slow or behind, and leads once it keeps up",
    },
    _UNCLEAN: {
        "error_code": Code.ELIGIBLE_LEADERS_NOT_AVAILABLE,
        "error_message": "no replica could be made its leader; see `tinylog status`",
    },
}


def apis(broker: Broker, admin: ClusterAdmin) -> list[Api]:
    return [Api(43, "ElectLeaders", 0, 2, partial(_elect, broker, admin))]


async def _elect(
    broker: Broker, admin: ClusterAdmin, request: Any, version: int, client: RequestContext
) -> Fields:
    cluster, kind, named = broker.cluster, request.election_type, request.topic_partitions

    def is_led(partition: Partition) -> bool:
        if kind == _UNCLEAN:
            return partition.leader is not None
        return partition.leader == partition.replicas[0]

    if named is None:
        asked = [(p.topic, p.index) for p in cluster.state.partitions.values() if not is_led(p)]
    else:
        asked = [(t.topic or "", index) for t in named for index in t.partitions or ()]
    results: dict[tuple[str, int], Fields] = {}
    due: dict[int, tuple[str, int]] = {}
    for key in asked:
        await client.budget.yield_if_spent()
        try:
            if kind not in _FAILURES:
                raise InvalidRequestError(f"there is no election of type {kind}")
            if is_led(partition := cluster.partition(*key)):
                results[key] = _NOT_NEEDED
            else:
                due[partition.id] = key
        except TinylogError as error:
            results[key] = outcomes.outcome(error)
    if due and kind == _UNCLEAN:
        await elections.elect_unclean(broker, admin, list(due), client.budget)
    elif due:
        await elections.elect_preferred(broker, admin, list(due), request.timeout_ms / 1000)
    for partition_id, key in due.items():
        found = cluster.state.partitions.get(partition_id)
        results[key] = outcomes.outcome(None) if found and is_led(found) else _FAILURES[kind]
    topics: dict[str, list[Fields]] = {}
    for (name, index), result in results.items():
        await client.budget.yield_if_spent()
        topics.setdefault(name, []).append({"partition_id": index} | result)
    listed = [{"topic": name, "partition_result": found} for name, found in topics.items()]
    return {"replica_election_results": listed}
