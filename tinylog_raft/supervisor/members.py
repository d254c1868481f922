"""Following a change of members from outside the cluster."""

import time
from collections.abc import Callable

from tinylog_raft.client.admin import Admin, Json
from tinylog_raft.errors import UnavailableError

Progress = Callable[[str], None]

POLL_INTERVAL_S = 0.2


def describe_moves(status: Json) -> str:
    moves = status["moves"]
    if not moves:
        return status["problems"][0] if status["problems"] else "changing the voters"
    left = sum(max(move["total"] - move["copied"], 0) for move in moves)
    noun = "partition" if len(moves) == 1 else "partitions"
    return f"moving {len(moves):,} {noun}, {left:,} offsets to go"


def wait_until_gone(admin: Admin, node_id: int, progress: Progress) -> None:
    """A drain takes as long as its data does, so only the cluster's silence ends the wait."""
    heard_at = time.monotonic()
    while True:
        try:
            status = admin.status()
        except UnavailableError as error:
            if time.monotonic() - heard_at > admin.timeout_s:
                raise UnavailableError(f"node {node_id} may still be leaving: {error}") from None
        else:
            heard_at = time.monotonic()
            if status["nodes"] and all(node["id"] != node_id for node in status["nodes"]):
                return
            progress(f"Node {node_id} is leaving: {describe_moves(status)}")
        time.sleep(POLL_INTERVAL_S)
