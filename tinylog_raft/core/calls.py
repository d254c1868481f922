"""Requests with an answer, from this node to the leader of a partition."""

from collections.abc import Callable
from typing import NamedTuple

from tinylog_raft.core.deferred import Deferred
from tinylog_raft.core.messages import Call, CallAnswer, CallRequest, CallResult
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.protocol.codes import Code
from tinylog_raft.replication.context import Context

CALL_WAIT_S = 2.0
_RELAY_FOR_S = 10.0
UNAVAILABLE = CallResult(Code.COORDINATOR_NOT_AVAILABLE)

Done = Callable[[CallResult], None]


class _Waiting(NamedTuple):
    partition_id: int
    node: NodeId
    deadline: float
    done: Done


class Calls:
    """A request may be lost, repeated or delayed, so each must be safe to serve at any time.

    A caller gets UNAVAILABLE if the partition has no leader, gets another, or is slow to answer.
    After a slow one, calls to that node also go through a third node, until it answers directly.
    One cut link would otherwise stop transactions for as long as it lasts.
    Both `serve` and each `done` run outside any change, so they may call the core.
    """

    def __init__(
        self, context: Context, deferred: Deferred, serve: Callable[[int, CallRequest, Done], None]
    ) -> None:
        self._context = context
        self._deferred = deferred
        self._serve = serve
        self._count = 0
        self._waiting: dict[tuple[int, int], _Waiting] = {}
        self._relay_until: dict[NodeId, float] = {}

    def ask(
        self, partition_id: int, request: CallRequest, done: Done, may_relay: bool = True
    ) -> None:
        context, node = self._context, self._leader_of(partition_id)
        if node is None:
            self._deferred.add(done, UNAVAILABLE)
            return
        self._count += 1
        call = Call((context.incarnation, self._count), partition_id, request)
        self._waiting[call.number] = _Waiting(partition_id, node, context.now + CALL_WAIT_S, done)
        self._send(node, call)
        if may_relay and context.now < self._relay_until.get(node, 0.0):
            state = context.machine.state
            others = [n for n in state.members if n not in (node, context.me) and state.is_up(n)]
            if others:
                relayed = Call(call.number, partition_id, request, is_to_relay=True)
                self._send(others[self._count % len(others)], relayed)

    def receive(self, sender: NodeId, message: Call | CallAnswer) -> None:
        if isinstance(message, Call):
            number = message.number

            def answer(result: CallResult) -> None:
                self._send(sender, CallAnswer(number, result))

            if message.is_to_relay:
                self.ask(message.partition_id, message.request, answer, may_relay=False)
            else:
                self._serve(message.partition_id, message.request, answer)
        elif waiting := self._waiting.get(message.number):
            is_relayed = sender != waiting.node
            if is_relayed and message.result == UNAVAILABLE:
                return  # The third node may be the one that is cut off.
            del self._waiting[message.number]
            self._relay_until[waiting.node] = self._context.now + _RELAY_FOR_S * is_relayed
            waiting.done(message.result)

    def give_up_on_lost(self) -> None:
        for number, waiting in list(self._waiting.items()):
            is_late = self._context.now > waiting.deadline
            if is_late and waiting.node != self._context.me:
                self._relay_until[waiting.node] = self._context.now + _RELAY_FOR_S
            if is_late or self._leader_of(waiting.partition_id) != waiting.node:
                self._deferred.add(self._waiting.pop(number).done, UNAVAILABLE)

    def _leader_of(self, partition_id: int) -> NodeId | None:
        partition = self._context.machine.state.partitions.get(partition_id)
        return partition.leader if partition else None

    def _send(self, node: NodeId, message: Call | CallAnswer) -> None:
        if node == self._context.me:
            self._deferred.add(self.receive, node, message)
        else:
            self._context.effects.send(node, message)
