"""Which error a producer gets for a batch that is refused, and when it gets it."""

from collections.abc import Callable
from functools import partial

from tinylog_raft.core.api.append_request import AppendRequest
from tinylog_raft.core.api.led_partition import LedPartition
from tinylog_raft.core.api.unknown_producers import UnknownProducers
from tinylog_raft.errors import (
    InvalidTimestampError,
    NotLeaderError,
    OutOfSequenceError,
    TinylogError,
    UnavailableError,
    UnknownOutcomeError,
    UnknownProducerError,
)
from tinylog_raft.records.batch import Buffer, read_header
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.leader import Leader

TRANSFER_WAIT_S = 0.1  # It is short because the connection's later answers wait too.


class Refusals:
    def __init__(self, context: Context) -> None:
        self.unknown_producers = UnknownProducers(context)
        self._context = context
        self._held: dict[Leader, list[Callable[[], None]]] = {}

    def refuse(
        self,
        request: AppendRequest,
        batch: Buffer,
        error: TinylogError,
        partition: LedPartition,
        leader: Leader,
    ) -> None:
        # The traceback's frames would keep the whole request in memory while the answer waits.
        error = request.choose_error(error.with_traceback(None))
        if isinstance(error, UnavailableError | UnknownOutcomeError):
            self.unknown_producers.on_retriable_refusal(read_header(batch), leader)
        if not request.acks:
            request.on_refused(error)
        elif isinstance(error, OutOfSequenceError | UnknownProducerError):
            # A leader that was replaced unawares lacks the batches that its successor took.
            partition.confirm_leadership(partial(_report, request, error))
        elif isinstance(error, InvalidTimestampError) and read_header(batch).producer_id >= 0:
            # Its successor may have taken this very batch, before the batch became too old.
            partition.confirm_leadership(partial(_report, request, error))
        elif isinstance(error, NotLeaderError) and leader.is_transferring:
            self._hold(leader, partial(request.on_refused, error))
        else:
            request.on_refused(error)

    def _hold(self, leader: Leader, refuse: Callable[[], None]) -> None:
        """Delay a refusal until the leadership transfer is over.

        A client asks for metadata as soon as it is refused. If that still named this node, the
        client would back off twice.
        """
        if leader in self._held:
            self._held[leader].append(refuse)
            return
        held = self._held[leader] = [refuse]

        def release(_: float = 0.0) -> None:
            if self._held.get(leader) is held:
                del self._held[leader], leader.watchers[check]
                for each in held:
                    each()

        def check() -> None:
            if not leader.is_transferring:
                release()

        leader.watchers[check] = None
        self._context.effects.after(TRANSFER_WAIT_S, release)


def _report(request: AppendRequest, error: TinylogError, doubt: TinylogError | None) -> None:
    request.on_refused(request.choose_error(doubt) if doubt else error)
