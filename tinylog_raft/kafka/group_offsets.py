"""The requests that commit, fetch and delete a group's offsets."""

from functools import partial
from typing import Any

from tinylog_raft.broker.groups import Groups
from tinylog_raft.coordinators.groups.stored import Offset
from tinylog_raft.kafka.apis import Api, Fields, RequestContext
from tinylog_raft.kafka.groups import caller_of, few
from tinylog_raft.kafka.schemas import MalformedRequestError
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


def apis(groups: Groups) -> list[Api]:
    return [
        Api(8, "OffsetCommit", 2, 9, partial(_commit, groups)),
        Api(9, "OffsetFetch", 1, 9, partial(_fetch_offsets, groups)),
        Api(47, "OffsetDelete", 0, 0, partial(_delete_offsets, groups)),
    ]


def _named(request: Any) -> list[tuple[TopicPartition, Any]]:
    return few(
        (TopicPartition(topic.name or "", entry.partition_index), entry)
        for topic in request.topics
        for entry in topic.partitions
    )


def _by_topic(entries: dict[TopicPartition, Fields]) -> list[Fields]:
    topics: dict[str, list[Fields]] = {}
    for place, fields in entries.items():
        topics.setdefault(place.topic, []).append({"partition_index": place.partition, **fields})
    return [{"name": name, "partitions": partitions} for name, partitions in topics.items()]


def _outcomes(outcomes: dict[TopicPartition, Code]) -> Fields:
    return {"topics": _by_topic({place: {"error_code": code} for place, code in outcomes.items()})}


async def _commit(groups: Groups, request: Any, version: int, client: RequestContext) -> Fields:
    name, caller = request.group_id or "", caller_of(request, request.generation_id_or_member_epoch)
    commits = {
        place: Commit(at.committed_offset, at.committed_leader_epoch, at.committed_metadata or "")
        for place, at in _named(request)
    }
    codes, refusal = await groups.commit_offsets(name, caller, commits)
    if version >= 9 and isinstance(refusal, NoSuchGroupError):
        codes |= {place: Code.GROUP_ID_NOT_FOUND for place in codes if codes[place] is refusal.code}
    return _outcomes(codes)


async def _fetch_offsets(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> Fields:
    if version < 8:
        return await _offsets_of(groups, request, Caller(), version)
    answers, entries = [], 0
    for name, asked in {each.group_id or "": each for each in few(request.groups)}.items():
        await client.budget.yield_if_spent()
        caller = Caller(asked.member_id or "", None, asked.member_epoch)
        answers.append({"group_id": name, **await _offsets_of(groups, asked, caller, version)})
        entries += sum(len(topic["partitions"]) for topic in answers[-1]["topics"])
        if entries > _FETCHED_MAX:
            raise MalformedRequestError(f"its groups have over {_FETCHED_MAX} offsets; split it")
    return {"groups": answers}


async def _offsets_of(groups: Groups, request: Any, caller: Caller, version: int) -> Fields:
    name, code = request.group_id or "", Code.NONE
    try:
        offsets = await groups.fetch_offsets(name, caller)
    except RefusedError as refusal:
        offsets, code = {}, refusal.code
    if request.topics is None:
        wanted = sorted(offsets)
    elif code and version >= 2:  # The error has a field of its own.
        wanted = []
    else:
        wanted = few(
            TopicPartition(topic.name or "", index)
            for topic in request.topics
            for index in topic.partition_indexes
        )

    def describe(at: Offset) -> Fields:
        return {
            "committed_offset": at.offset,
            "committed_leader_epoch": at.epoch,
            "metadata": at.metadata,
            "error_code": code,
        }

    entries = {place: describe(offsets.get(place, _NO_OFFSET)) for place in wanted}
    return {"error_code": code, "topics": _by_topic(entries)}


async def _delete_offsets(
    groups: Groups, request: Any, version: int, client: RequestContext
) -> Fields:
    name, places = request.group_id or "", [place for place, _ in _named(request)]
    try:
        return _outcomes(await groups.delete_offsets(name, places))
    except RefusedError as refusal:
        return {"error_code": refusal.code}
