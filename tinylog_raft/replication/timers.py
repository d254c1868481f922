"""The replication timers that depend on each other, and the order that they must keep.

No timer bears on safety. One that is out of order causes needless failovers, and loses no record.
"""

from tinylog_raft.errors import invariant
from tinylog_raft.metadata.liveness import SILENCE_S

# Fetch sessions.

# A leader sends new records after this long, even if its last response is not acknowledged. A near
# follower answers sooner, so the writes that arrive meanwhile still share one response.
PIPELINE_S = 0.002
# A leader answers a waiting fetch after this long, even if it has nothing to send.
KEEPALIVE_S = 0.25
# A learner is admitted only if it has fetched this recently.
RECENT_FETCH_S = 2 * KEEPALIVE_S
# A follower opens a new session if no response comes in this time. The wait grows up to the second.
RESPONSE_TIMEOUT_S = 3 * KEEPALIVE_S
RESPONSE_TIMEOUT_MAX_S = 6.0
# A leader takes a follower for absent after this long without a fetch.
FETCH_TIMEOUT_S = 4 * KEEPALIVE_S

# Leadership transfer.

# A leader resigns after this long with a full disk, or with too few followers that fetch.
STUCK_S = 3.0
# The preferred leader must be in sync for this long before it gets the partition back.
SETTLED_S = 3.0
# A leader that a move removes waits this long for the target's preferred leader to get in sync,
# which saves a second transfer.
SUCCESSOR_WAIT_S = 0.75
# It waits at least this long for the steps of other moves to pass. Its resignation would otherwise
# queue behind them, and writes are refused meanwhile.
MOVE_STEPS_WAIT_S = 0.2
# A leader refuses writes for about this long at most, while it finishes the pending ones.
DRAIN_S = 1.0

invariant(
    PIPELINE_S < KEEPALIVE_S < RECENT_FETCH_S < RESPONSE_TIMEOUT_S < RESPONSE_TIMEOUT_MAX_S,
    "an idle session must count as recent, and must not time out",
)
invariant(
    RESPONSE_TIMEOUT_S < FETCH_TIMEOUT_S < STUCK_S,
    "a follower must have time to replace a lost response before its leader gives up on it",
)
invariant(
    SILENCE_S < STUCK_S,
    "the controller must tell a dead follower from a cut link before the leader resigns",
)
invariant(
    MOVE_STEPS_WAIT_S < SUCCESSOR_WAIT_S < SETTLED_S,
    "a move must transfer leadership soonest to the leader that its target prefers",
)
