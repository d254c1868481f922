"""The requests with which an operator looks at transactions and producers."""

from functools import partial
from typing import Any

from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.transactions import Transactions, matcher
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.outcomes import outcome
from tinylog_raft.kafka.schemas import ENTRIES_MAX, MalformedRequestError, few
from tinylog_raft.metadata.settings import check_topic_name, is_internal
from tinylog_raft.protocol import groups
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError
from tinylog_raft.protocol.transactions import STATES

_KAFKA_ONLY_STATES = "Dead", "PrepareEpochFence"


def apis(broker: Broker, transactions: Transactions) -> list[Api]:
    return [
        Api(61, "DescribeProducers", 0, 0, partial(_describe_producers, broker)),
        Api(65, "DescribeTransactions", 0, 0, partial(_describe, broker, transactions)),
        Api(66, "ListTransactions", 0, 2, partial(_list, transactions)),
    ]


async def _list(
    transactions: Transactions, request: Any, version: int, client: RequestContext
) -> Fields:
    states, producers = set(request.state_filters), set(request.producer_id_filters)
    try:
        matches = matcher(request.transactional_id_pattern)
        found = await transactions.list_here()
    except RefusedError as refusal:
        return {"error_code": refusal.code}
    listed = []
    for each in found:
        await client.budget.yield_if_spent()
        if (
            (not states or each.state in states)
            and (not producers or each.producer.id in producers)
            and (request.duration_filter < 0 or each.open_for_ms > request.duration_filter)
            and matches(each.transactional_id)
        ):
            listed.append(
                {
                    "transactional_id": each.transactional_id,
                    "producer_id": each.producer.id,
                    "transaction_state": each.state,
                }
            )
    unknown = sorted(state or "" for state in states - {*STATES, *_KAFKA_ONLY_STATES})
    return {"unknown_state_filters": unknown, "transaction_states": listed}


async def _describe(
    broker: Broker, transactions: Transactions, request: Any, version: int, client: RequestContext
) -> Fields:
    answers: list[Fields] = []
    entries = 0
    for name in dict.fromkeys(few(name or "" for name in request.transactional_ids)):
        await client.budget.yield_if_spent()
        try:
            found = await transactions.describe(name)
        except RefusedError as refusal:
            answers.append({"transactional_id": name, "error_code": refusal.code})
            continue
        entries = _within_limit(entries + len(found.partition_ids))
        topics: dict[str, list[int]] = {}
        for partition in map(broker.cluster.state.partitions.get, found.partition_ids):
            if partition and partition.topic != groups.TOPIC:
                topics.setdefault(partition.topic, []).append(partition.index)
        answers.append(
            {
                "transactional_id": name,
                "transaction_state": found.state,
                "transaction_timeout_ms": found.timeout_ms,
                "transaction_start_time_ms": found.started_ms,
                "producer_id": found.producer.id,
                "producer_epoch": found.producer.epoch,
                "topics": [{"topic": t, "partitions": sorted(p)} for t, p in topics.items()],
            }
        )
    return {"transaction_states": answers}


async def _describe_producers(
    broker: Broker, request: Any, version: int, client: RequestContext
) -> Fields:
    topics: dict[str, list[Fields]] = {}
    entries = 0
    for name, index in few((t.name or "", i) for t in request.topics for i in t.partition_indexes):
        await client.budget.yield_if_spent()
        answer: Fields = {"partition_index": index, "error_code": Code.NONE}
        try:
            if not is_internal(name):
                check_topic_name(name)
            producers = broker.query(broker.partitions.producers, name, index)
        except TinylogError as error:
            answer, producers = answer | outcome(error), []
        entries = _within_limit(entries + len(producers))
        answer["active_producers"] = [
            {
                "producer_id": producer.id,
                "producer_epoch": producer.epoch,
                "last_sequence": producer.last_sequence,
                "last_timestamp": producer.timestamp,
                "coordinator_epoch": -1,
                "current_txn_start_offset": producer.first_offset,
            }
            for producer in producers
        ]
        topics.setdefault(name, []).append(answer)
    return {"topics": [{"name": name, "partitions": each} for name, each in topics.items()]}


def _within_limit(entries: int) -> int:
    """A response is encoded in one step."""
    if entries > ENTRIES_MAX:
        raise MalformedRequestError(f"its answer has over {ENTRIES_MAX} entries; split it")
    return entries
