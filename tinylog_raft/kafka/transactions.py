"""The requests of transactional producers, translated for `transactions`."""

from functools import partial
from typing import Any

from tinylog_raft.broker.transactions import Transactions
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import UnavailableError
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.schemas import few
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError, TopicPartition
from tinylog_raft.protocol.transactions import Producer, Sender

V2_SINCE = 5  # Of EndTxn and TxnOffsetCommit.
_NO_PRODUCER = Producer(-1, -1)


def apis(transactions: Transactions, cluster: ClusterView) -> list[Api]:
    return [
        Api(22, "InitProducerId", 0, 5, partial(_init, transactions, cluster)),
        # Its later versions are for Kafka's brokers.
        Api(24, "AddPartitionsToTxn", 0, 3, partial(_add_partitions, transactions)),
        Api(25, "AddOffsetsToTxn", 0, 4, partial(_add_offsets, transactions)),
        Api(26, "EndTxn", 0, 5, partial(_end, transactions)),
    ]


def sender_of(request: Any, client: RequestContext, is_v2: bool = False) -> Sender:
    producer = Producer(request.producer_id, request.producer_epoch)
    return Sender(request.transactional_id or "", producer, is_v2, client.connection)


def _code(refusal: RefusedError, knows_fenced: bool) -> Code:
    is_unknown = refusal.code is Code.PRODUCER_FENCED and not knows_fenced
    return Code.INVALID_PRODUCER_EPOCH if is_unknown else refusal.code


def _answer(producer: Producer, code: Code = Code.NONE) -> Fields:
    return {"error_code": code, "producer_id": producer.id, "producer_epoch": producer.epoch}


async def _init(
    transactions: Transactions,
    cluster: ClusterView,
    request: Any,
    version: int,
    client: RequestContext,
) -> Fields:
    name, given = request.transactional_id, Producer(request.producer_id, request.producer_epoch)
    if (given.id < 0) != (given.epoch < 0):
        return _answer(_NO_PRODUCER, Code.INVALID_REQUEST)
    try:
        if name is None:
            return _answer(Producer(cluster.new_producer_id(), 0))
        expected = None if given.id < 0 else given
        return _answer(await transactions.init(name, request.transaction_timeout_ms, expected))
    except UnavailableError:
        return _answer(_NO_PRODUCER, Code.COORDINATOR_LOAD_IN_PROGRESS)
    except RefusedError as refusal:
        return _answer(_NO_PRODUCER, _code(refusal, version >= 4))


async def _add_partitions(
    transactions: Transactions, request: Any, version: int, client: RequestContext
) -> Fields:
    producer = Producer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch)
    sender = Sender(request.v3_and_below_transactional_id or "", producer, False, client.connection)
    places = few(
        TopicPartition(topic.name or "", index)
        for topic in request.v3_and_below_topics
        for index in topic.partitions
    )
    try:
        codes = await transactions.add_partitions(sender, places)
    except RefusedError as refusal:
        codes = dict.fromkeys(places, _code(refusal, version >= 2))
    topics: dict[str, list[Fields]] = {}
    for (name, index), code in codes.items():
        topics.setdefault(name, []).append({"partition_index": index, "partition_error_code": code})
    results = [{"name": name, "results_by_partition": each} for name, each in topics.items()]
    return {"results_by_topic_v3_and_below": results}


async def _add_offsets(
    transactions: Transactions, request: Any, version: int, client: RequestContext
) -> Fields:
    try:
        await transactions.add_offsets(sender_of(request, client), request.group_id or "")
    except RefusedError as refusal:
        return {"error_code": _code(refusal, version >= 2)}
    return {"error_code": Code.NONE}


async def _end(
    transactions: Transactions, request: Any, version: int, client: RequestContext
) -> Fields:
    sender = sender_of(request, client, version >= V2_SINCE)
    try:
        return _answer(await transactions.end(sender, request.committed))
    except RefusedError as refusal:
        return _answer(_NO_PRODUCER, _code(refusal, version >= 2))
