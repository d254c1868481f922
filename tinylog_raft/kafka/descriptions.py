"""DescribeLogDirs, DescribeQuorum and DescribeTopicPartitions."""

import time
from typing import Any
from uuid import UUID

from tinylog_raft.broker import inventory
from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.errors import InvalidTopicError, TinylogError
from tinylog_raft.kafka import operations
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.outcomes import code_for
from tinylog_raft.metadata.settings import check_topic_name, is_internal
from tinylog_raft.metadata.state import NodeId, Partition
from tinylog_raft.protocol.codes import Code, code_of
from tinylog_raft.util.address import split_address

_METADATA_LOG = "__cluster_metadata"  # Kafka's name for it.
_PAGE_PARTITIONS_MAX = 2000


def apis(broker: Broker, admin: ClusterAdmin) -> list[Api]:
    descriptions = _Descriptions(broker, admin)
    return [
        Api(35, "DescribeLogDirs", 1, 5, descriptions.log_dirs),
        Api(55, "DescribeQuorum", 0, 2, descriptions.quorum),
        Api(75, "DescribeTopicPartitions", 0, 0, descriptions.topic_partitions),
    ]


class _Descriptions:
    def __init__(self, broker: Broker, admin: ClusterAdmin) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._admin = admin

    async def log_dirs(self, request: Any, version: int, client: RequestContext) -> Fields:
        try:
            directory = await inventory.log_directory(self._broker)
        except TinylogError as error:
            return {"error_code": code_of(error)}
        wanted = {(t.topic, index) for t in request.topics or () for index in t.partitions or ()}
        topics: dict[str, list[Fields]] = {}
        for partition, size in inventory.log_sizes(self._broker):
            is_wanted = request.topics is None or (partition.topic, partition.index) in wanted
            if is_wanted and not client.rights.hides("topic", partition.topic):
                # Kafka's lag is from the replica's own high watermark, which is never past its end.
                entry = {"partition_index": partition.index, "partition_size": size}
                topics.setdefault(partition.topic, []).append(entry | {"offset_lag": 0})
            await client.budget.yield_if_spent()
        result = {
            "log_dir": directory.path,
            "topics": [{"name": name, "partitions": found} for name, found in topics.items()],
            "total_bytes": directory.total_bytes,
            "usable_bytes": directory.free_bytes,
        }
        return {"results": [result]}

    async def quorum(self, request: Any, version: int, client: RequestContext) -> Fields:
        asked = [(t.topic_name, p.partition_index) for t in request.topics for p in t.partitions]
        if asked != [(_METADATA_LOG, 0)]:
            message = f"only partition 0 of {_METADATA_LOG} has a quorum"
            return {"error_code": Code.UNKNOWN_TOPIC_OR_PARTITION, "error_message": message}
        quorum = await inventory.quorum(self._broker, self._admin)
        if quorum.leader is None:
            message = "the cluster has no controller; see `tinylog status`"
            return {"error_code": Code.LEADER_NOT_AVAILABLE, "error_message": message}
        members, now = self._cluster.state.members, int(time.time() * 1000)
        committed = max(quorum.applied.values())
        ends = quorum.applied | {quorum.leader: committed}

        def replica(node: NodeId) -> Fields:
            return {
                "replica_id": node,
                "log_end_offset": ends.get(node, -1),
                "last_fetch_timestamp": now if node in quorum.applied else -1,
                "last_caught_up_timestamp": now if ends.get(node) == committed else -1,
            }

        def endpoint(node: NodeId) -> Fields:
            host, port = split_address(members[node].address_for(client.is_external))
            return {"node_id": node, "listeners": [{"name": "NODE", "host": host, "port": port}]}

        partition = {
            "error_message": None,
            "leader_id": quorum.leader,
            "leader_epoch": quorum.term,
            "high_watermark": committed,
            "current_voters": [replica(node) for node in sorted(quorum.voters)],
            "observers": [replica(node) for node in sorted(members.keys() - quorum.voters)],
        }
        return {
            "error_message": None,
            "topics": [{"topic_name": _METADATA_LOG, "partitions": [partition]}],
            "nodes": [endpoint(node) for node in sorted(members.keys() & quorum.voters)],
        }

    async def topic_partitions(self, request: Any, version: int, client: RequestContext) -> Fields:
        await self._admin.wait_out_failover()
        cluster, cursor = self._cluster, request.cursor
        asked = {topic.name or "" for topic in request.topics}
        first, skipped = (cursor.topic_name or "", cursor.partition_index) if cursor else ("", 0)
        if skipped < 0 or (cursor and asked and first not in asked):
            refusal = {"error_code": Code.INVALID_REQUEST}
            return {"topics": [refusal | {"name": name} for name in sorted(asked)]}
        room = min(max(request.response_partition_limit, 1), _PAGE_PARTITIONS_MAX)
        topics: list[Fields] = []
        for name in sorted(name for name in asked or cluster.state.topics if name >= first):
            await client.budget.yield_if_spent()
            if not client.rights.allows("describe", "topic", name):
                if asked:
                    denial = client.rights.denial("describe", "topic", name)
                    topics.append({"name": name, "error_code": code_for(denial)})
                continue
            start = skipped if name == first else 0
            if not room:
                return {"topics": topics, "next_cursor": _cursor(name, start)}
            if topic := cluster.state.topics.get(name):
                page = topic.partition_ids[start : start + room]
                serving = set(cluster.brokers())
                partitions = [self._entry(cluster.state.partitions[key], serving) for key in page]
                about = {"topic_id": UUID(bytes=topic.uuid), "is_internal": is_internal(name)}
                allowed = operations.allowed_bits(client.rights, "topic", name)
                about |= {"topic_authorized_operations": allowed}
                topics.append({"name": name, "partitions": partitions} | about)
                room -= len(page)
                if start + len(page) < len(topic.partition_ids):
                    return {"topics": topics, "next_cursor": _cursor(name, start + len(page))}
            elif asked:
                topics.append({"name": name, "error_code": self._why_missing(name)})
                client.send_elsewhere()
        return {"topics": topics}

    def _entry(self, partition: Partition, serving: set[NodeId]) -> Fields:
        leader, epoch = self._cluster.leader_of(partition)
        return {
            "partition_index": partition.index,
            "leader_id": leader or -1,
            "leader_epoch": epoch,
            "replica_nodes": list(partition.replicas),
            "isr_nodes": list(partition.isr),
            "eligible_leader_replicas": list(partition.elr),
            "last_known_elr": [],
            "offline_replicas": [node for node in partition.replicas if node not in serving],
        }

    def _why_missing(self, name: str) -> Code:
        try:
            check_topic_name(name)
        except InvalidTopicError as error:
            return code_of(error)
        is_sure = self._cluster.knows_every_topic
        return Code.UNKNOWN_TOPIC_OR_PARTITION if is_sure else Code.LEADER_NOT_AVAILABLE


def _cursor(topic: str, index: int) -> Fields:
    return {"topic_name": topic, "partition_index": index}
