"""Kafka's error codes. Each tells a client whether to retry, and whether anything was written."""

import asyncio
from collections.abc import Awaitable

from tinylog_raft import errors
from tinylog_raft.kafka.apis import Fields

NONE = 0
UNKNOWN_TOPIC_OR_PARTITION = 3
LEADER_NOT_AVAILABLE = 5
NOT_LEADER_OR_FOLLOWER = 6
REQUEST_TIMED_OUT = 7
COORDINATOR_LOAD_IN_PROGRESS = 14
COORDINATOR_NOT_AVAILABLE = 15
NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
INVALID_REQUIRED_ACKS = 21
TOPIC_AUTHORIZATION_FAILED = 29
GROUP_AUTHORIZATION_FAILED = 30
CLUSTER_AUTHORIZATION_FAILED = 31
UNSUPPORTED_SASL_MECHANISM = 33
ILLEGAL_SASL_STATE = 34
UNSUPPORTED_VERSION = 35
INVALID_REPLICA_ASSIGNMENT = 39
POLICY_VIOLATION = 44
TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
SASL_AUTHENTICATION_FAILED = 58
OFFSET_NOT_AVAILABLE = 78
UNKNOWN_TOPIC_ID = 100
MISMATCHED_ENDPOINT_TYPE = 114

_BY_ERROR: dict[type, int] = {
    errors.OffsetOutOfRangeError: 1,
    errors.BadChecksumError: 2,
    errors.UnreadableError: 2,
    errors.UnknownTopicError: UNKNOWN_TOPIC_OR_PARTITION,
    errors.NotLeaderError: NOT_LEADER_OR_FOLLOWER,
    errors.UnknownOutcomeError: REQUEST_TIMED_OUT,
    errors.BatchTooLargeError: 10,
    errors.InvalidTopicError: 17,
    errors.NotEnoughReplicasError: 19,
    errors.TopicExistsError: 36,
    errors.InvalidPartitionsError: 37,
    errors.InvalidReplicasError: 38,
    errors.InvalidSettingError: 40,
    errors.UnavailableError: REQUEST_TIMED_OUT,
    errors.OutOfSequenceError: 45,
    errors.StaleProducerError: 47,
    errors.StorageError: 56,
    errors.UnknownProducerError: 59,
    errors.StaleEpochError: 74,
    errors.FutureEpochError: 75,
    errors.EndNotKnownError: OFFSET_NOT_AVAILABLE,
    errors.InvalidBatchError: 87,
    errors.TinylogError: 42,  # INVALID_REQUEST
}


def code_of(error: errors.TinylogError) -> int:
    return next(_BY_ERROR[kind] for kind in type(error).__mro__ if kind in _BY_ERROR)


def outcome(error: errors.TinylogError | None) -> Fields:
    if error is None:
        return {"error_code": NONE, "error_message": None}
    return {"error_code": code_of(error), "error_message": str(error)[:1000]}


async def attempt(change: Awaitable[None]) -> Fields:
    try:
        await change
    except errors.TinylogError as error:
        await asyncio.sleep(0)  # A long list of refusals would otherwise hold up the node.
        return outcome(error)
    return outcome(None)
