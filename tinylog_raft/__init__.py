"""tinylog: a replicated log. Only the names exported here are public."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinylog_raft.client.asynchronous import AsyncClient
    from tinylog_raft.client.blocking import Client
    from tinylog_raft.client.subscription import AsyncSubscription, Subscription
    from tinylog_raft.client.transaction import AsyncTransaction, Transaction
    from tinylog_raft.client.values import Ack, ConsumerRecord, NewRecord
    from tinylog_raft.errors import (
        AccessDeniedError,
        BatchTooLargeError,
        ConflictError,
        InvalidRequestError,
        OffsetConflictError,
        OffsetOutOfRangeError,
        ProducerFencedError,
        TinylogError,
        TopicExistsError,
        TransactionAbortedError,
        UnavailableError,
        UnknownGroupError,
        UnknownOutcomeError,
        UnknownTopicError,
    )
    from tinylog_raft.node.embedded import EmbeddedNode
    from tinylog_raft.records.record import Record

__all__ = [
    "AccessDeniedError",
    "Ack",
    "AsyncClient",
    "AsyncSubscription",
    "AsyncTransaction",
    "BatchTooLargeError",
    "Client",
    "ConflictError",
    "ConsumerRecord",
    "EmbeddedNode",
    "InvalidRequestError",
    "NewRecord",
    "OffsetConflictError",
    "OffsetOutOfRangeError",
    "ProducerFencedError",
    "Record",
    "Subscription",
    "TinylogError",
    "TopicExistsError",
    "Transaction",
    "TransactionAbortedError",
    "UnavailableError",
    "UnknownGroupError",
    "UnknownOutcomeError",
    "UnknownTopicError",
]

_HOMES = {
    "AsyncClient": "client.asynchronous",
    "Client": "client.blocking",
    "AsyncSubscription": "client.subscription",
    "Subscription": "client.subscription",
    "AsyncTransaction": "client.transaction",
    "Transaction": "client.transaction",
    "ConsumerRecord": "client.values",
    "Ack": "client.values",
    "NewRecord": "client.values",
    "EmbeddedNode": "node.embedded",
    "Record": "records.record",
}


def __getattr__(name: str) -> object:
    # Every command imports this package, and aiohttp takes longer to load than most of them run.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
