"""Collects the groups that this node coordinates, with their members and lag, for the dashboard."""

import asyncio
from typing import Any

from tinylog_raft.broker.admin import ClusterAdmin
from tinylog_raft.broker.broker import Broker
from tinylog_raft.broker.groups import GROUPS_AT_ONCE, Groups
from tinylog_raft.broker.overview import leaders_report
from tinylog_raft.broker.rights import Rights
from tinylog_raft.coordinators.groups.views import GroupDescription, GroupProgress
from tinylog_raft.protocol.groups import TopicPartition, group_lag
from tinylog_raft.protocol.subscriptions import CONSUMER, read_assignment

Json = dict[str, Any]


async def groups_here(
    broker: Broker, admin: ClusterAdmin, groups: Groups, rights: Rights, only: str | None
) -> list[Json]:
    """Summarize each group, or describe `only` one in full. It may raise RefusedError."""
    found: list[Json] = []
    for count, group in enumerate(await groups.progress_here(), 1):
        if only in (None, group.name) and rights.shows("group", group.name):
            description = await groups.describe(group.name) if group.members else None
            found.append(_described(group, description))
        if count % GROUPS_AT_ONCE == 0:
            await asyncio.sleep(0)
    state = broker.core.state
    names = {place.topic for group in found for place in group["partitions"]}
    ids = {
        TopicPartition(name, index): key
        for name in filter(rights.shows_topic, names & state.topics.keys())
        for index, key in enumerate(state.topics[name].partition_ids)
    }
    # The ends are fetched last, so that none is older than the commit that it is compared with.
    reports = await admin.reports(ids.values()) if ids else {}
    for count, each in enumerate(found, 1):
        rows = []
        for place, row in sorted(each.pop("partitions").items()):
            if partition := broker.core.state.partitions.get(ids.get(place, -1)):
                if report := leaders_report(partition, reports.get(partition.id, {})):
                    row["end"] = report.high_watermark.offset
                if report and row["offset"] is not None:
                    row["lag"] = group_lag(row["offset"], report.log_start, row["end"])
                rows.append(row | place._asdict())
        each["topics"] = _by_topic(rows)
        if only is None:
            del each["clients"]
        else:
            each["partitions"] = rows
        if count % GROUPS_AT_ONCE == 0:
            await asyncio.sleep(0)
    return found


def _described(group: GroupProgress, description: GroupDescription | None) -> Json:
    """A group's partitions are those that it has an offset for, and those that a member has."""
    members = description.members if description else []
    owners: dict[TopicPartition, str] = {}
    for member in members if description and description.protocol_type == CONSUMER else []:
        if assignment := read_assignment(member.assignment):
            owners |= dict.fromkeys(assignment.partitions, member.member_id)
    offsets = {place: at.offset for place, at in group.offsets.items()}
    return {
        "group": group.name,
        "type": group.type,
        "state": group.state,
        "members": group.members,
        "clients": [
            {"member": m.member_id, "client_id": m.client_id, "host": m.host.removeprefix("/")}
            for m in members
        ],
        "partitions": {
            at: {"offset": offsets.get(at), "end": None, "lag": None, "member": owners.get(at)}
            for at in offsets.keys() | owners.keys()
        },
    }


def _by_topic(rows: list[Json]) -> list[Json]:
    """`lag` adds up what is known, and `unknown` counts the offsets that have no known lag."""
    topics: dict[str, Json] = {}
    for row in rows:
        blank = {"topic": row["topic"], "partitions": 0, "committed": 0, "unknown": 0, "lag": 0}
        sums = topics.setdefault(row["topic"], blank)
        sums["partitions"] += 1
        sums["committed"] += row["offset"] is not None
        sums["unknown"] += row["offset"] is not None and row["lag"] is None
        sums["lag"] += row["lag"] or 0
    return list(topics.values())
