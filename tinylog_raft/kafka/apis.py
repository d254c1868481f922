"""The types with which a module declares the requests that it serves."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.security.roles import UserRole

Fields = dict[str, Any]


class RequestContext(NamedTuple):
    """What a handler knows about the client that sent a request."""

    id: str
    host: str
    role: UserRole
    is_external: bool
    budget: LoopBudget
    send_elsewhere: Callable[[], None]  # See `OrderedReplies.send_elsewhere`.
    connection: int  # A connection that was accepted later has a higher number.


class Api(NamedTuple):
    """One kind of request, with the versions that are served and its handler."""

    key: int
    name: str  # The name of kafka-python's classes, without "Request" or "Response".
    lowest: int
    highest: int
    # It takes the decoded request and its version, and returns the response's fields, or its whole
    # frame. It is cancelled if the client disconnects first.
    handle: Callable[[Any, int, RequestContext], Awaitable[Fields | bytes]]
