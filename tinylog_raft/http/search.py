"""The route that searches a topic. It has each leader search, and merges what they find."""

import asyncio
import heapq
import re
import zlib
from collections import defaultdict
from urllib.parse import urlencode

import msgspec
from aiohttp import web

from tinylog_raft import errors
from tinylog_raft.broker.search import ANSWER_BYTES_ENOUGH, Match, Pace, Scan, Scanned, Search, Span
from tinylog_raft.http.connection import HttpConnection
from tinylog_raft.http.exchange import INT32_MAX, INT64_MAX, Node, Query, find_partition, json_reply
from tinylog_raft.http.forwarding import FORWARDED, Forwarder
from tinylog_raft.http.search_cursor import BEGUN_MAX, FINISHED, Cursor
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.records.matching import Filter

MATCHES_DEFAULT = 100
MATCHES_MAX = 500
PREVIEW_BYTES_MAX = 4096
RANGE = "([0-9]{1,9}):([0-9]{1,18}):([0-9]{1,18})"

_WANTED_BYTES_MAX = 2048  # With a cursor, they have to fit in the URL that a leader is sent.
_AT_ONCE = 4
_RESERVED_BYTES = 3 * ANSWER_BYTES_ENOUGH
_CONDITIONS = ("key", "text", "since", "until", "partition", "ranges")
_PARAMETERS = (*_CONDITIONS, "max", "preview")


class SearchRoutes:
    def __init__(self, node: Node, forwarder: Forwarder) -> None:
        self._node = node
        self._forwarder = forwarder
        self._pace = Pace()
        # Clients' requests wait for other nodes, so those of other nodes must not wait for them.
        self._clients, self._nodes = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_AT_ONCE)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/v1/topics/{topic}/search", self._search)]

    async def _search(self, request: web.Request) -> web.Response:
        topic, query = request.match_info["topic"], Query(request, *_PARAMETERS, "cursor")
        spans = self._spans(topic, query)
        cursor = self._cursor(topic, query, spans)
        most = query.integer("max", 1, MATCHES_MAX) or MATCHES_DEFAULT
        preview = query.integer("preview", 1, PREVIEW_BYTES_MAX)
        search = Search(topic, _filter(query), most, preview, cursor.is_for_late_records)
        connection, is_forwarded = HttpConnection.of(request), FORWARDED in request.headers

        def hold(size: int) -> None:
            connection.hold(_RESERVED_BYTES + size)

        async def here(indexes: list[int]) -> Scanned:
            scan = Scan(self._node.broker(), connection.pool.budget, self._pace, hold, search)
            return await scan.run([spans[i]._replace(end=cursor.ends[i]) for i in indexes])

        async def at(leader: NodeId | None, indexes: list[int]) -> Scanned:
            if leader == self._node.broker().cluster.me:
                return await here(indexes)
            return await self._there(leader, topic, query, cursor, indexes)

        async with self._nodes if is_forwarded else self._clients:
            await connection.reserve(_RESERVED_BYTES)
            if is_forwarded:
                return json_reply(await here(cursor.unfinished))
            asked = [asyncio.ensure_future(at(*each)) for each in self._by_leader(topic, cursor)]
            try:
                answers = await asyncio.gather(*asked)
            finally:
                for task in asked:
                    task.cancel()
                # A task that outlived the request would hold memory that nothing releases.
                await asyncio.gather(*asked, return_exceptions=True)
        return json_reply(_page(search, cursor, spans, answers))

    def _spans(self, topic: str, query: Query) -> dict[int, Span]:
        count = len(self._node.broker().cluster.topic(topic).partition_ids)
        only, ranges = query.integer("partition", 0, INT32_MAX), query.binary("ranges")
        if only is not None and ranges is not None:
            raise errors.InvalidRequestError("give partition or ranges, but not both")
        if ranges is not None:
            spans = _parse_ranges(ranges.decode(errors="replace"))
        else:
            spans = {i: Span(i, 0, None) for i in (range(count) if only is None else [only])}
        find_partition(self._node, topic, max(spans))
        return spans

    def _cursor(self, topic: str, query: Query, spans: dict[int, Span]) -> Cursor:
        conditions = [query.binary(name) for name in _CONDITIONS]
        topic_id = self._node.broker().cluster.topic(topic).uuid
        check = zlib.crc32(msgspec.msgpack.encode([topic_id, conditions]))
        if (text := query.binary("cursor")) is None:
            return Cursor(check, _first_ends(spans))
        cursor = Cursor.parse(text)
        if cursor.check != check or not spans.keys() >= set(cursor.unfinished):
            raise errors.ConflictError(
                f"the cursor is of another search, or {topic!r} was created again; start anew"
            )
        return cursor

    def _by_leader(self, topic: str, cursor: Cursor) -> list[tuple[NodeId | None, list[int]]]:
        cluster, led = self._node.broker().cluster, defaultdict(list)
        for index in cursor.due():
            led[cluster.leader_of(cluster.partition(topic, index))[0]].append(index)
        return list(led.items())

    async def _there(
        self, leader: NodeId | None, topic: str, query: Query, cursor: Cursor, indexes: list[int]
    ) -> Scanned:
        share = msgspec.structs.replace(cursor, ends=[FINISHED] * len(cursor.ends))
        for index in indexes:
            share.ends[index] = cursor.ends[index]
        given = [(name, text) for name in _PARAMETERS if (text := query.binary(name)) is not None]
        target = f"/v1/topics/{topic}/search?{urlencode([*given, ('cursor', share)], safe=':,')}"
        try:
            member = self._node.broker().cluster.state.members.get(leader or 0)
            if member is None:
                raise errors.NotLeaderError("it has no leader; see `tinylog status`")
            reply = await self._forwarder.send(member, "GET", target)
        except errors.UnavailableError as error:
            failure = errors.to_json(error)
        except (errors.UnknownTopicError, errors.UnknownOutcomeError):
            # The leader has yet to learn of the topic, or its release has no such route.
            failure = errors.to_json(errors.UnavailableError(f"node {leader} cannot search it yet"))
        else:
            assert isinstance(reply.body, bytes)
            return msgspec.json.decode(reply.body, type=Scanned)
        return Scanned(failures=dict.fromkeys(indexes, failure))


def _filter(query: Query) -> Filter:
    key, text = query.binary("key"), query.binary("text")
    if len(key or b"") + len(text or b"") > _WANTED_BYTES_MAX:
        raise errors.InvalidRequestError(f"key and text have at most {_WANTED_BYTES_MAX} bytes")
    since, until = query.integer("since"), query.integer("until")
    if (since or 0) > (INT64_MAX if until is None else until):
        raise errors.InvalidRequestError("since is later than until")
    return Filter(key, text, since, until)


def _parse_ranges(text: str) -> dict[int, Span]:
    found = [re.fullmatch(RANGE, each) for each in text.split(",")]
    spans = {int(each[1]): Span(*map(int, each.groups())) for each in found if each}
    if not len(spans) == len(found) <= BEGUN_MAX or any(
        span.start > (span.end or 0) for span in spans.values()
    ):
        raise errors.InvalidRequestError(
            f"ranges is PARTITION:START:END for up to {BEGUN_MAX} partitions, like 0:10:20,3:0:5"
        )
    return spans


def _first_ends(spans: dict[int, Span]) -> list[int | None]:
    return [spans[i].end if i in spans else FINISHED for i in range(max(spans) + 1)]


def _page(
    search: Search, cursor: Cursor, spans: dict[int, Span], answers: list[Scanned]
) -> dict[str, object]:
    progress = {index: made for answer in answers for index, made in answer.progress.items()}
    failures = {index: error for answer in answers for index, error in answer.failures.items()}
    if failures and not progress:
        index = min(failures)
        error = errors.from_json(failures[index]) or errors.UnavailableError()
        raise type(error)(f"cannot search {search.topic}-{index}: {error}")
    taken, left = _merge(answers, search.most)
    for match in left:
        made = progress[match.partition]
        made.reached = max(made.reached, match.offset + 1)
    if cursor.total is None:
        cursor.total = sum(made.total for made in progress.values())
    cursor.advance(progress, {match.partition for match in taken}, _is_full(taken, search.most))
    if not (cursor.unfinished or search.filter.until is None or cursor.is_for_late_records):
        cursor.ends, cursor.is_for_late_records = _first_ends(spans), True
    return {
        "records": [match.record for match in taken],
        "cursor": str(cursor) if cursor.unfinished else None,
        "searched": min(cursor.searched, cursor.total) if cursor.unfinished else cursor.total,
        "total": cursor.total,
        "unavailable": sorted(failures),
    }


def _merge(answers: list[Scanned], most: int) -> tuple[list[Match], list[Match]]:
    """Return the matches of this page, and those that a later page has to find again.

    A match waits while another leader has newer records that it has not searched yet.
    """

    def with_horizon(answer: Scanned) -> list[tuple[int, Match | None]]:
        end = [] if answer.horizon is None else [(answer.horizon, None)]
        return [*((match.timestamp, match) for match in answer.matches), *end]

    taken: list[Match] = []
    merged = heapq.merge(*map(with_horizon, answers), key=lambda each: -each[0])
    for _, match in merged:
        if match is None or _is_full(taken, most):
            return taken, [each for each in (match, *(m for _, m in merged)) if each]
        taken.append(match)
    return taken, []


def _is_full(taken: list[Match], most: int) -> bool:
    return len(taken) >= most or sum(match.size for match in taken) >= ANSWER_BYTES_ENOUGH
