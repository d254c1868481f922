"""Leaves out of the metrics and the dashboard what a user may not describe."""

import asyncio
from typing import Any

from tinylog_raft.broker.metric_families import Family, Labels
from tinylog_raft.broker.rights import Rights
from tinylog_raft.security.acls import RESOURCES

_EVENTS_OF_NODES = ("controller", "member")


async def metrics(families: list[Family], rights: Rights) -> list[Family]:
    """A sample with no label that names a resource is about the cluster."""

    def is_shown(labels: Labels) -> bool:
        named = [kind for kind in RESOURCES if kind in labels]
        return all(rights.shows(k, labels[k]) for k in named) if named else rights.shows("cluster")

    if rights.is_admin:
        return families
    shown = []
    for family in families:
        shown.append(family._replace(samples=[s for s in family.samples if is_shown(s[1])]))
        await asyncio.sleep(0)  # A family may have a sample for every replica.
    return shown


def overview(seen: dict[str, Any], rights: Rights) -> dict[str, Any]:
    events = []
    for event in seen["events"]:
        if event["kind"] in _EVENTS_OF_NODES:
            events.append(event)
        elif names := [n for n in event["names"] if rights.shows_topic(n.rpartition("-")[0])]:
            events.append(event | {"names": names})
    partitions = [row for row in seen["partitions"] if rights.shows_topic(row["topic"])]
    return seen | {"partitions": partitions, "events": events}
