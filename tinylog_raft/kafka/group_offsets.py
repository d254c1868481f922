"""The requests that commit, fetch and delete a group's offsets."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any
from uuid import UUID

from tinylog_raft.broker.groups import Groups
from tinylog_raft.broker.transactions import Transactions
from tinylog_raft.coordinators.groups.stored import Offset
from tinylog_raft.coordinators.groups.views import CommitResult
from tinylog_raft.core.api.cluster_view import ClusterView
from tinylog_raft.errors import TinylogError
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.groups import caller_of
from tinylog_raft.kafka.routing import Routing
from tinylog_raft.kafka.schemas import MalformedRequestError, few
from tinylog_raft.kafka.transactions import V2_SINCE, sender_of
from tinylog_raft.protocol.codes import Code
from tinylog_raft.protocol.groups import (
    Caller,
    Commit,
    NoSuchGroupError,
    RefusedError,
    TopicPartition,
)

_FETCHED_MAX = 100_000  # A response is encoded in one step.
_NO_OFFSET = Offset(0, -1, -1, "")
_TOPIC_IDS_SINCE = 10

# A partition as a request names it: its topic's name or id, and its index. The library gives None
# for the id that is all zeros.
_Named = tuple[str | UUID | None, int]


def apis(
    groups: Groups, transactions: Transactions, cluster: ClusterView, routing: Routing
) -> list[Api]:
    offsets = _GroupOffsets(groups, transactions, cluster, routing)
    return [
        Api(8, "OffsetCommit", 2, 10, offsets.commit),
        Api(9, "OffsetFetch", 1, 10, offsets.fetch),
        Api(28, "TxnOffsetCommit", 0, 6, offsets.commit_in_transaction),
        Api(47, "OffsetDelete", 0, 0, offsets.delete),
    ]


class _GroupOffsets:
    """The core knows topics by name, so this translates the ids of the newer requests."""

    def __init__(
        self, groups: Groups, transactions: Transactions, cluster: ClusterView, routing: Routing
    ) -> None:
        self._groups = groups
        self._transactions = transactions
        self._cluster = cluster
        self._routing = routing

    async def commit(self, request: Any, version: int, client: RequestContext) -> Fields:
        name = request.group_id or ""
        caller = caller_of(request, request.generation_id_or_member_epoch)
        commit = partial(self._groups.commit_offsets, name, caller)
        return await self._commit(request, commit, version >= _TOPIC_IDS_SINCE, version >= 9)

    async def commit_in_transaction(
        self, request: Any, version: int, client: RequestContext
    ) -> Fields:
        sender = sender_of(request, client, version >= V2_SINCE)
        caller = caller_of(request, request.generation_id)

        async def commit(commits: Mapping[TopicPartition, Commit]) -> CommitResult:
            name = request.group_id or ""
            codes, refusal = await self._transactions.commit_offsets(sender, name, caller, commits)
            told = {Code.INVALID_TXN_STATE: Code.TRANSACTION_ABORTABLE} if version >= 4 else {}
            told |= {Code.STALE_MEMBER_EPOCH: Code.ILLEGAL_GENERATION} if version < 6 else {}
            return CommitResult({at: told.get(code, code) for at, code in codes.items()}, refusal)

        return await self._commit(request, commit, version >= 6, version >= 6)

    async def _commit(
        self,
        request: Any,
        commit: Callable[[Mapping[TopicPartition, Commit]], Awaitable[CommitResult]],
        has_ids: bool,
        knows_missing_group: bool,
    ) -> Fields:
        entries = _entries(request, has_ids)
        places = self._places([named for named, _ in entries])
        commits = {places[named]: _commit_of(at) for named, at in entries if named in places}
        codes, refusal = await commit(commits)
        if knows_missing_group and isinstance(refusal, NoSuchGroupError):
            codes |= {at: Code.GROUP_ID_NOT_FOUND for at in codes if codes[at] is refusal.code}
        # A node that is not the coordinator may not know every topic.
        is_elsewhere = refusal is not None and refusal.code is Code.NOT_COORDINATOR
        unknown = Code.NOT_COORDINATOR if is_elsewhere else Code.UNKNOWN_TOPIC_ID
        return _outcomes(
            {named: codes[places[named]] if named in places else unknown for named, _ in entries}
        )

    async def fetch(self, request: Any, version: int, client: RequestContext) -> Fields:
        offsets_of = partial(self._offsets_of, version, request.require_stable)
        if version < 8:
            return await offsets_of(request, Caller())
        answers, entries = [], 0
        for name, asked in {each.group_id or "": each for each in few(request.groups)}.items():
            await client.budget.yield_if_spent()
            caller = Caller(asked.member_id or "", None, asked.member_epoch)
            answers.append({"group_id": name, **await offsets_of(asked, caller)})
            entries += sum(len(topic["partitions"]) for topic in answers[-1]["topics"])
            if entries > _FETCHED_MAX:
                raise MalformedRequestError(
                    f"its groups have over {_FETCHED_MAX} offsets; split it"
                )
        return {"groups": answers}

    async def _offsets_of(
        self, version: int, require_stable: bool, request: Any, caller: Caller
    ) -> Fields:
        name, code = request.group_id or "", Code.NONE
        try:
            offsets = await self._groups.fetch_offsets(name, caller, require_stable)
        except RefusedError as refusal:
            offsets, code = {}, refusal.code
        # A topic may have been recreated during the wait, and its new id has no offsets.
        state = self._cluster.state
        offsets = {
            p: at for p, at in offsets.items() if not (at and state.was_deleted(at.partition_id))
        }
        wanted: list[_Named]
        if request.topics is None and version >= _TOPIC_IDS_SINCE:
            known = (place for place in sorted(offsets) if place.topic in state.topics)
            wanted = [(UUID(bytes=state.topics[topic].uuid), index) for topic, index in known]
        elif request.topics is None:
            wanted = [*sorted(offsets)]
        elif code and version >= 2:  # The error has a field of its own.
            wanted = []
        else:
            wanted = few(
                (_key_of(topic, version >= _TOPIC_IDS_SINCE), index)
                for topic in request.topics
                for index in topic.partition_indexes
            )
        places = self._places(wanted)

        def describe(place: TopicPartition | None) -> Fields:
            at = offsets.get(place, _NO_OFFSET) if place else _NO_OFFSET
            at, own_code = (at, code) if at else (_NO_OFFSET, Code.UNSTABLE_OFFSET_COMMIT)
            return {
                "committed_offset": at.offset,
                "committed_leader_epoch": at.epoch,
                "metadata": at.metadata,
                "error_code": own_code if place else Code.UNKNOWN_TOPIC_ID,
            }

        entries = {named: describe(places.get(named)) for named in wanted}
        return {"error_code": code, "topics": _by_topic(entries)}

    async def delete(self, request: Any, version: int, client: RequestContext) -> Fields:
        places = self._places([named for named, _ in _entries(request, has_ids=False)])
        try:
            codes = await self._groups.delete_offsets(request.group_id or "", [*places.values()])
        except RefusedError as refusal:
            return {"error_code": refusal.code}
        return _outcomes({named: codes[place] for named, place in places.items()})

    def _places(self, partitions: list[_Named]) -> dict[_Named, TopicPartition]:
        """It leaves out the partitions whose topic id is unknown."""
        names = {key: self._name_of(key) for key in {key for key, _ in partitions}}
        return {
            (key, index): TopicPartition(name, index)
            for key, index in partitions
            if (name := names[key]) is not None
        }

    def _name_of(self, key: str | UUID | None) -> str | None:
        try:
            return self._routing.name_of(key.bytes) if isinstance(key, UUID) else key
        except TinylogError:
            return None


def _commit_of(at: Any) -> Commit:
    return Commit(at.committed_offset, at.committed_leader_epoch, at.committed_metadata or "")


def _key_of(topic: Any, has_ids: bool) -> str | UUID | None:
    key: str | UUID | None = topic.topic_id if has_ids else topic.name or ""
    return key


def _entries(request: Any, has_ids: bool) -> list[tuple[_Named, Any]]:
    return few(
        ((_key_of(topic, has_ids), entry.partition_index), entry)
        for topic in request.topics
        for entry in topic.partitions
    )


def _by_topic(entries: dict[_Named, Fields]) -> list[Fields]:
    topics: dict[str | UUID | None, list[Fields]] = {}
    for (key, index), fields in entries.items():
        topics.setdefault(key, []).append({"partition_index": index, **fields})
    return [
        {"name" if isinstance(key, str) else "topic_id": key, "partitions": partitions}
        for key, partitions in topics.items()
    ]


def _outcomes(outcomes: dict[_Named, Code]) -> Fields:
    return {"topics": _by_topic({named: {"error_code": code} for named, code in outcomes.items()})}
