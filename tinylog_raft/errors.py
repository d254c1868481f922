"""Refusals that a user can act on. Each front end translates them in one place."""


class TinylogError(Exception):
    """Its message is one line: what failed, and what to try."""

    code = "error"


class InvalidRequestError(TinylogError):
    code = "invalid_request"


class InvalidTopicError(InvalidRequestError):
    code = "invalid_topic"


class InvalidSettingError(InvalidRequestError):
    code = "invalid_setting"


class InvalidPartitionsError(InvalidRequestError):
    code = "invalid_partitions"


class InvalidReplicasError(InvalidRequestError):
    code = "invalid_replicas"


class InvalidAssignmentError(InvalidRequestError):
    code = "invalid_assignment"


class NoReassignmentError(InvalidRequestError):
    code = "no_reassignment"


class InvalidBatchError(InvalidRequestError):
    code = "invalid_batch"


class BadChecksumError(InvalidBatchError):
    code = "bad_checksum"


class BatchTooLargeError(InvalidBatchError):
    code = "batch_too_large"


class InvalidTimestampError(InvalidBatchError):
    """A timestamp is outside the topic's bounds. It has its base's code."""


class OutOfSequenceError(InvalidRequestError):
    code = "out_of_sequence"


class StaleProducerError(InvalidRequestError):
    code = "stale_producer"


class UnknownProducerError(InvalidRequestError):
    code = "unknown_producer"


class InvalidTransactionStateError(InvalidRequestError):
    """Only Kafka's clients get this and the next three. They have their base's code."""


class NotInTransactionError(InvalidTransactionStateError):
    pass


class UnknownTransactionalIdError(InvalidRequestError):
    pass


class TransactionLimitError(InvalidRequestError):
    pass


class OffsetOutOfRangeError(InvalidRequestError):
    code = "offset_out_of_range"
    log_start: int | None = None
    high_watermark: int | None = None


class UnknownTopicError(TinylogError):
    code = "unknown_topic"


class UnknownGroupError(TinylogError):
    code = "unknown_group"


class UnknownTransactionError(TinylogError):
    code = "unknown_transaction"


class UnknownNodeError(TinylogError):
    code = "unknown_node"


class UnknownUserError(TinylogError):
    code = "unknown_user"


class NoRecordError(TinylogError):
    code = "no_record"


class ConflictError(TinylogError):
    """The cluster is no longer in the state that the request assumed."""

    code = "conflict"


class TopicExistsError(ConflictError):
    code = "topic_exists"


class OffsetConflictError(ConflictError):
    """The log does not end at the expected offset, so nothing was appended."""

    code = "offset_conflict"
    high_watermark: int | None = None


class TransactionAbortedError(ConflictError):
    """Nothing of the transaction took effect, and the producer may begin another."""

    code = "transaction_aborted"


class ProducerFencedError(ConflictError):
    """A newer producer has taken over the transactional id, so this one has to stop."""

    code = "producer_fenced"


class UnavailableError(TinylogError):
    """Nothing was changed, and the same request may succeed later."""

    code = "unavailable"


class NotLeaderError(UnavailableError):
    code = "not_leader"


class CutOffError(NotLeaderError):
    """This node may have been replaced, so a client should ask another node for metadata."""


class StaleEpochError(NotLeaderError):
    code = "stale_epoch"


class FutureEpochError(NotLeaderError):
    code = "future_epoch"


class NotEnoughReplicasError(UnavailableError):
    code = "not_enough_replicas"


class EndNotKnownError(UnavailableError):
    code = "end_not_known"


class StorageError(UnavailableError):
    code = "storage_error"


class UnreadableError(TinylogError):
    """The only reachable copy of some records is damaged."""

    code = "unreadable"


class UnknownOutcomeError(TinylogError):
    """The change may or may not take effect."""

    code = "unknown_outcome"


class AccessDeniedError(TinylogError):
    """Nothing was changed, and asking again in the same way will not help."""

    code = "forbidden"


class UnauthenticatedError(AccessDeniedError):
    code = "unauthenticated"


class TlsRequiredError(AccessDeniedError):
    code = "tls_required"


class CrossOriginError(AccessDeniedError):
    code = "cross_origin"


class StartupError(TinylogError):
    code = "cannot_start"


_DETAILS = ("log_start", "high_watermark")
_MESSAGE_LENGTH_MAX = 1000


def to_json(error: TinylogError) -> dict[str, object]:
    line = " ".join(str(error)[:_MESSAGE_LENGTH_MAX].splitlines())
    details = {name: value for name, value in vars(error).items() if name in _DETAILS}
    return {"error": error.code, "message": line.encode(errors="replace").decode(), **details}


def from_json(fields: dict[str, object]) -> TinylogError | None:
    """None unless it is the code of one of these classes."""
    for kind in globals().values():
        is_error = isinstance(kind, type) and issubclass(kind, TinylogError)
        if is_error and kind.code == fields.get("error"):
            error: TinylogError = kind(fields.get("message"))
            vars(error).update({name: fields[name] for name in _DETAILS if name in fields})
            return error
    return None


def invariant(holds: bool, rule: str) -> None:
    """Stop on a bug of our own. Unlike `assert`, this survives `python -O`."""
    if not holds:
        raise AssertionError(rule)
