"""A proxy that can cut the links between Apache Kafka's nodes."""

import asyncio
import re
from collections.abc import Mapping, Sequence

from tinylog_raft.testing.proxy import CLIENTS, Proxy

# A request begins with its size, API key, version, correlation id, and its client id's length.
_HEAD_BYTES = 14
# A node puts its own id first in the client id of each connection that it opens.
_NODE_ID = re.compile(rb"\d+")


class KafkaProxy(Proxy):
    """Learns which node is calling from the client id in a connection's first request."""

    def __init__(self, routes: Mapping[str, str], nodes: Sequence[str]) -> None:
        """`nodes` has the address that stands for each node as the source of a link."""
        super().__init__(routes)
        self._nodes = nodes

    async def _read_opening(self, reader: asyncio.StreamReader) -> tuple[str, bytes]:
        head = await reader.readexactly(_HEAD_BYTES)
        client_id = await reader.readexactly(max(0, int.from_bytes(head[-2:], signed=True)))
        node = _NODE_ID.search(client_id)
        return self._nodes[int(node[0])] if node else CLIENTS, head + client_id
