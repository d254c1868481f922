"""The error code and message that most of Kafka's responses carry for each item."""

import asyncio
from collections.abc import Awaitable

from tinylog_raft.broker.rights import NotAuthorizedError
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.apis import Fields
from tinylog_raft.protocol.codes import Code, code_of

_DENIED = {
    "topic": Code.TOPIC_AUTHORIZATION_FAILED,
    "group": Code.GROUP_AUTHORIZATION_FAILED,
    "cluster": Code.CLUSTER_AUTHORIZATION_FAILED,
    "transactional_id": Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


def code_for(error: TinylogError) -> Code:
    return _DENIED[error.resource] if isinstance(error, NotAuthorizedError) else code_of(error)


def outcome(error: TinylogError | None) -> Fields:
    if error is None:
        return {"error_code": Code.NONE, "error_message": None}
    return {"error_code": code_for(error), "error_message": str(error)[:1000]}


async def attempt(change: Awaitable[None]) -> Fields:
    try:
        await change
    except TinylogError as error:
        await asyncio.sleep(0)  # Yield, or a long list of failures would block the event loop.
        return outcome(error)
    return outcome(None)
