"""How a module tells a connection which requests it serves."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

Fields = dict[str, Any]


class Client(NamedTuple):
    id: str
    host: str


class Api(NamedTuple):
    key: int
    name: str  # Of kafka-python's classes, without "Request" or "Response".
    lowest: int
    highest: int
    # From the decoded request and its version. Cancelled if the client leaves first.
    handle: Callable[[Any, int, Client], Awaitable[Fields]]
