"""The error code and message that most of Kafka's responses carry for each item."""

import asyncio
from collections.abc import Awaitable

from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.apis import Fields
from tinylog_raft.protocol.codes import Code, code_of


def outcome(error: TinylogError | None) -> Fields:
    if error is None:
        return {"error_code": Code.NONE, "error_message": None}
    return {"error_code": code_of(error), "error_message": str(error)[:1000]}


async def attempt(change: Awaitable[None]) -> Fields:
    try:
        await change
    except TinylogError as error:
        await asyncio.sleep(0)  # Yield, or a long list of failures would block the event loop.
        return outcome(error)
    return outcome(None)
