"""Tells a delayed request of the older transaction protocol from one of the present transaction.

That protocol does not name a request's transaction. But a client waits for each answer, and leaves
a connection for good when it gives up waiting. So only its newest connection has current requests.
"""

from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError
from tinylog_raft.protocol.transactions import OldConnectionError, Producer, Sender

_PRODUCERS_MAX = 20_000  # A producer that is forgotten only has to repeat one request.


class NewestConnections:
    """It belongs to one loaded state, so it does not know what earlier coordinators have heard."""

    def __init__(self) -> None:
        # Each producer's newest connection, and whether it is known to be in use since the load.
        self._newest: dict[Producer, tuple[int, bool]] = {}

    def check(self, sender: Sender, needs_proof: bool = False) -> None:
        """Refuse a request from an older connection.

        The first request after a load may have been on its way since before it. A second one on the
        same connection proves that the client was still there. So a request that `needs_proof`,
        because it could harm a later transaction, gets a retriable error until then.
        """
        if sender.is_v2:
            return
        newest, is_proven = self._newest.get(sender.producer, (-1, False))
        if sender.connection < newest:
            raise OldConnectionError
        is_proven = is_proven or sender.connection == newest
        self._newest.pop(sender.producer, None)
        self._newest[sender.producer] = sender.connection, is_proven
        if len(self._newest) > _PRODUCERS_MAX:
            del self._newest[next(iter(self._newest))]
        if needs_proof and not is_proven:
            raise RefusedError(Code.COORDINATOR_LOAD_IN_PROGRESS)
