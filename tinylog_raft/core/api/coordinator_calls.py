"""What a partition or a group coordinator asks of the transaction coordinator."""

import logging
from collections.abc import Callable

from tinylog_raft.core.calls import UNAVAILABLE, Calls, Done
from tinylog_raft.core.messages import CallResult, Resolve, Verify
from tinylog_raft.protocol.transactions import TOPIC, Decision, Producer
from tinylog_raft.replication.context import Context

logger = logging.getLogger(__name__)

ASK_EVERY_S = 5.0


class CoordinatorCalls:
    """A producer id shows its coordinator: see `Transactions._new_producer_id`."""

    def __init__(self, context: Context, calls: Calls) -> None:
        self.lost = 0  # How many transactions this node has aborted without knowing their outcome.
        self._context = context
        self._calls = calls

    def verify(self, request: Verify, done: Done) -> None:
        self._ask(request.sender.producer.id, request, done)

    def resolve(
        self,
        producer: Producer,
        partition_id: int,
        is_in_doubt: bool,
        end: Callable[[Decision | None], None],
    ) -> None:
        """Ask about an open transaction, and call `end` if it will get no marker otherwise.

        `end` gets None if the coordinator no longer knows the outcome.
        """

        def on_answer(result: CallResult) -> None:
            if result.decision or result.is_unknown:
                end(result.decision)

        self._ask(producer.id, Resolve(producer, partition_id, is_in_doubt), on_answer)

    def report_loss(self, name: str, producer_id: int) -> None:
        self.lost += 1
        logger.warning(
            "%s: aborted a transaction of producer %d whose marker was lost; if it had been "
            "committed, its part here is lost",
            name,
            producer_id,
        )

    def _ask(self, producer_id: int, request: Verify | Resolve, done: Done) -> None:
        topic = self._context.machine.state.topics.get(TOPIC)
        if topic is None:
            done(UNAVAILABLE)
        else:
            ids = topic.partition_ids
            self._calls.ask(ids[producer_id % len(ids)], request, done)
