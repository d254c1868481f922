"""The types with which a module declares the requests that it serves."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from tinylog_raft.broker.rights import Rights
from tinylog_raft.errors import TinylogError
from tinylog_raft.net.loop_budget import LoopBudget

Fields = dict[str, Any]


class RequestContext(NamedTuple):
    """What a handler knows about the client that sent a request."""

    id: str
    host: str
    rights: Rights
    is_external: bool
    budget: LoopBudget
    send_elsewhere: Callable[[], None]  # See `OrderedReplies.send_elsewhere`.
    connection: int  # A connection that was accepted later has a higher number.
    name_of: Callable[[bytes], str]  # See `Routing.name_of`.

    def topic_name(self, topic_id: bytes) -> str | None:
        try:
            return self.name_of(topic_id)
        except TinylogError:
            return None

    def shows_topic_id(self, topic_id: bytes) -> bool:
        """An id that no topic has gives nothing away."""
        name = self.topic_name(topic_id)
        return name is None or self.rights.shows_topic(name)


class Listed(Protocol):
    """A response that ends with one list. See `schemas.ListResponse`."""

    def add(self, item: Fields) -> None: ...
    def frame(self) -> bytes: ...


Response = Fields | Listed | bytes
# A handler takes the decoded request and its version, and returns the response's fields, or its
# whole frame. It is cancelled if the client disconnects first.
Handler = Callable[[Any, int, RequestContext], Awaitable[Response]]


class Api(NamedTuple):
    """One kind of request, with the versions that are served and its handler."""

    key: int
    name: str  # The name of kafka-python's classes, without "Request" or "Response".
    lowest: int
    highest: int
    handle: Handler
