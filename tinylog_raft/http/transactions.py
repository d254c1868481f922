"""The routes that show transactions. Producers begin and end them through Kafka's protocol."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.broker.groups import GROUPS_AT_ONCE
from tinylog_raft.broker.rights import Rights
from tinylog_raft.broker.transactions import Transactions
from tinylog_raft.http.access import rights_of
from tinylog_raft.http.exchange import Node, json_reply
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.metadata.settings import is_internal
from tinylog_raft.metadata.state import NodeInfo
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import RefusedError
from tinylog_raft.protocol.transactions import TOPIC, TransactionDescription

_ROUTE = "/v1/transactions"
_UNKNOWN = "no such transactional id; see `tinylog transaction list`"


class TransactionRoutes:
    def __init__(self, node: Node, forwarder: Forwarder) -> None:
        self._node = node
        self._forwarder = forwarder

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(_ROUTE, self._list),
            web.get(_ROUTE + "/{transactional_id:[^/]+}", self._describe),
        ]

    def _transactions(self) -> Transactions:
        return Transactions(self._node.broker(), self._node.groups().requests)

    async def _list(self, request: web.Request) -> web.Response:
        here = partial(self._list_here, rights_of(request))
        return await self._forwarder.join_lists(request, TOPIC, "transactions", "id", here)

    async def _list_here(self, rights: Rights) -> list[dict[str, Any]]:
        transactions, listed = self._transactions(), []
        with _translated():
            found = await transactions.list_here()
        for count, each in enumerate(found, 1):
            if rights.allows("describe", "transactional_id", each.transactional_id):
                listed.append(_summary(each))
            if count % GROUPS_AT_ONCE == 0:
                await asyncio.sleep(0)
        return listed

    async def _describe(self, request: web.Request) -> web.Response:
        name, transactions = request.match_info["transactional_id"], self._transactions()
        # Looking for a coordinator would create the internal topic.
        is_unused = self._node.broker().cluster.knows_every_topic and not transactions.is_in_use
        if is_unused or name.encode(errors="replace").decode() != name:
            raise errors.UnknownTransactionError(_UNKNOWN)

        async def locate() -> NodeInfo:
            with _translated():
                return await transactions.find_coordinator(name)

        async def here() -> web.Response:
            with _translated():
                found = await transactions.describe(name)
            rights, known = rights_of(request), self._node.broker().cluster.state.partitions
            places = sorted((p.topic, p.index) for p in map(known.get, found.partition_ids) if p)
            shown = [
                {"topic": topic, "partition": index}
                for topic, index in places
                if not is_internal(topic) and rights.allows("describe", "topic", topic)
            ]
            has_offsets = any(is_internal(topic) for topic, _ in places)
            return json_reply(_summary(found) | {"has_offsets": has_offsets, "partitions": shown})

        async def there(member: NodeInfo) -> web.Response:
            return await self._forwarder.send(member, "GET", f"{_ROUTE}/{quote(name, safe='')}")

        return await self._forwarder.route(request, locate, here, there)


def _summary(found: TransactionDescription) -> dict[str, Any]:
    return {
        "id": found.transactional_id,
        "state": found.state,
        "producer_id": found.producer.id,
        "epoch": found.producer.epoch,
        "timeout_ms": found.timeout_ms,
        "open_for_ms": found.open_for_ms if found.open_for_ms >= 0 else None,
    }


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RefusedError as refusal:
        if refusal.code is Code.TRANSACTIONAL_ID_NOT_FOUND:
            raise errors.UnknownTransactionError(_UNKNOWN) from None
        reason = refusal.reason or "a transactional id has no coordinator; see `tinylog status`"
        raise errors.NotLeaderError(reason) from None
