"""Waits for a change of members to finish, from outside the cluster."""

import time
from collections.abc import Callable, Iterator

from tinylog_raft.client.admin import AdminClient, Json
from tinylog_raft.errors import UnavailableError

Progress = Callable[[str], None]

POLL_INTERVAL_S = 0.2


def can_change_members(status: Json) -> bool:
    """Return False for a node of a version that cannot move replicas."""
    return "settled" in status


def wait_until_gone(admin: AdminClient, node_id: int, progress: Progress) -> None:
    for status in _statuses(admin):
        if status["nodes"] and all(node["id"] != node_id for node in status["nodes"]):
            return
        progress(f"Node {node_id} is leaving: {_what_is_left(status)}")


def wait_until_settled(admin: AdminClient, progress: Progress) -> None:
    for status in _statuses(admin):
        if not can_change_members(status) or status["settled"]:
            return
        progress(f"Waiting for the cluster to settle: {_what_is_left(status)}")


def _statuses(admin: AdminClient) -> Iterator[Json]:
    """Poll the status until the cluster stops answering.

    There is no other time limit, because a move takes as long as its data takes to copy.
    """
    heard_at = time.monotonic()
    while True:
        try:
            yield admin.status()
            heard_at = time.monotonic()
        except UnavailableError as error:
            if time.monotonic() - heard_at > admin.timeout_s:
                raise UnavailableError(f"the change may still be going on: {error}") from None
        time.sleep(POLL_INTERVAL_S)


def _what_is_left(status: Json) -> str:
    if status["problems"]:
        return str(status["problems"][0])
    if not (moves := status["moves"]):
        waiting = (line for line in status["warnings"] if "a reassignment waits" in line)
        return str(next(waiting, "changing the voters"))
    left = sum(max(move["total"] - move["copied"], 0) for move in moves)
    noun = "partition" if len(moves) == 1 else "partitions"
    return f"moving {len(moves):,} {noun}, {left:,} offsets to go"
