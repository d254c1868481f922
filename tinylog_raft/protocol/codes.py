"""Kafka's error codes. Each tells a client whether to retry, and whether anything was written."""

from enum import IntEnum

from tinylog_raft import errors


class Code(IntEnum):
    NONE = 0
    OFFSET_OUT_OF_RANGE = 1
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    LEADER_NOT_AVAILABLE = 5
    NOT_LEADER_OR_FOLLOWER = 6
    REQUEST_TIMED_OUT = 7
    MESSAGE_TOO_LARGE = 10
    OFFSET_METADATA_TOO_LARGE = 12
    COORDINATOR_LOAD_IN_PROGRESS = 14
    COORDINATOR_NOT_AVAILABLE = 15
    NOT_COORDINATOR = 16
    INVALID_TOPIC_EXCEPTION = 17
    NOT_ENOUGH_REPLICAS = 19
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
    INVALID_REQUIRED_ACKS = 21
    ILLEGAL_GENERATION = 22
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    UNKNOWN_MEMBER_ID = 25
    INVALID_SESSION_TIMEOUT = 26
    REBALANCE_IN_PROGRESS = 27
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    UNSUPPORTED_SASL_MECHANISM = 33
    ILLEGAL_SASL_STATE = 34
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_REPLICA_ASSIGNMENT = 39
    INVALID_CONFIG = 40
    INVALID_REQUEST = 42
    POLICY_VIOLATION = 44
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    INVALID_PRODUCER_EPOCH = 47
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    KAFKA_STORAGE_ERROR = 56
    SASL_AUTHENTICATION_FAILED = 58
    UNKNOWN_PRODUCER_ID = 59
    NON_EMPTY_GROUP = 68
    GROUP_ID_NOT_FOUND = 69
    FENCED_LEADER_EPOCH = 74
    UNKNOWN_LEADER_EPOCH = 75
    OFFSET_NOT_AVAILABLE = 78
    MEMBER_ID_REQUIRED = 79
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    GROUP_SUBSCRIBED_TO_TOPIC = 86
    INVALID_RECORD = 87
    UNKNOWN_TOPIC_ID = 100
    MISMATCHED_ENDPOINT_TYPE = 114


_BY_ERROR: dict[type, Code] = {
    errors.OffsetOutOfRangeError: Code.OFFSET_OUT_OF_RANGE,
    errors.BadChecksumError: Code.CORRUPT_MESSAGE,
    errors.UnreadableError: Code.CORRUPT_MESSAGE,
    errors.UnknownTopicError: Code.UNKNOWN_TOPIC_OR_PARTITION,
    errors.NotLeaderError: Code.NOT_LEADER_OR_FOLLOWER,
    errors.UnknownOutcomeError: Code.REQUEST_TIMED_OUT,
    errors.BatchTooLargeError: Code.MESSAGE_TOO_LARGE,
    errors.InvalidTopicError: Code.INVALID_TOPIC_EXCEPTION,
    errors.NotEnoughReplicasError: Code.NOT_ENOUGH_REPLICAS,
    errors.TopicExistsError: Code.TOPIC_ALREADY_EXISTS,
    errors.InvalidPartitionsError: Code.INVALID_PARTITIONS,
    errors.InvalidReplicasError: Code.INVALID_REPLICATION_FACTOR,
    errors.InvalidSettingError: Code.INVALID_CONFIG,
    errors.UnavailableError: Code.REQUEST_TIMED_OUT,
    errors.OutOfSequenceError: Code.OUT_OF_ORDER_SEQUENCE_NUMBER,
    errors.StaleProducerError: Code.INVALID_PRODUCER_EPOCH,
    errors.StorageError: Code.KAFKA_STORAGE_ERROR,
    errors.UnknownProducerError: Code.UNKNOWN_PRODUCER_ID,
    errors.StaleEpochError: Code.FENCED_LEADER_EPOCH,
    errors.FutureEpochError: Code.UNKNOWN_LEADER_EPOCH,
    errors.EndNotKnownError: Code.OFFSET_NOT_AVAILABLE,
    errors.InvalidBatchError: Code.INVALID_RECORD,
    errors.TinylogError: Code.INVALID_REQUEST,
}


def code_of(error: errors.TinylogError) -> Code:
    return next(_BY_ERROR[kind] for kind in type(error).__mro__ if kind in _BY_ERROR)
