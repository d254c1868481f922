"""How a module tells a connection which requests it serves."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from tinylog_raft.net.loop_budget import LoopBudget
from tinylog_raft.security.roles import UserRole

if TYPE_CHECKING:
    from tinylog_raft.kafka.login import Login

Fields = dict[str, Any]


class RequestContext(NamedTuple):
    id: str
    host: str
    role: UserRole
    login: "Login | None"  # None on a node that has no users.
    is_external: bool
    budget: LoopBudget


class Api(NamedTuple):
    key: int
    name: str  # Of kafka-python's classes, without "Request" or "Response".
    lowest: int
    highest: int
    # From the decoded request and its version. Cancelled if the client leaves first.
    handle: Callable[[Any, int, RequestContext], Awaitable[Fields]]
