"""The route that restores a backup into a partition, at the records' original offsets."""

from aiohttp import web

from tinylog_raft.broker import records
from tinylog_raft.core.api.partitions import check_not_internal
from tinylog_raft.http.exchange import (
    INT32_MAX,
    Node,
    Query,
    json_reply,
    parse_integer,
    read_body,
)
from tinylog_raft.http.forwarding import Forwarder
from tinylog_raft.metadata.settings import BATCH_BYTES_MAX
from tinylog_raft.metadata.state import NodeInfo


def routes_of(node: Node, forwarder: Forwarder) -> list[web.RouteDef]:
    async def restore(request: web.Request) -> web.Response:
        topic, end = request.match_info["topic"], Query(request, "end").integer("end")
        index = parse_integer("partition", request.match_info["partition"], 0, INT32_MAX)
        check_not_internal(topic)
        body = await read_body(request, BATCH_BYTES_MAX)

        async def here() -> web.Response:
            return json_reply(
                {"end": await records.restore(node.broker(), topic, index, body, end)}
            )

        async def there(leader: NodeInfo) -> web.Response:
            target = f"/v1/topics/{topic}/partitions/{index}/restore"
            target += "" if end is None else f"?end={end}"
            return await forwarder.send(leader, "POST", target, body=body)

        return await forwarder.route(request, lambda: forwarder.leader(topic, index), here, there)

    return [web.post("/v1/topics/{topic}/partitions/{partition}/restore", restore)]
