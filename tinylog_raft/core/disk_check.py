"""The controller's check that a stuck disk is the fault of one node."""

from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.replication.context import Context

PROBE_S = 0.4  # Longer than a heartbeat, so that a node whose sync has just ended can say so.
QUICK_PROBES = 2


class DiskCheck:
    """Decides whether replacing a node whose disk is stuck would help.

    It would not if the other disks are as slow, as when they are one device. So most nodes must
    report no such trouble. But an idle node cannot tell how its disk is, so the controller also
    commits empty entries, which a quorum has to sync.
    """

    def __init__(self, context: Context, metadata_log: MetadataLog) -> None:
        self._context = context
        self._metadata_log = metadata_log
        self._probe: tuple[float, int] | None = None  # When it was proposed, and its index.
        self._quick_probes = 0  # In a row.

    @property
    def others_are_quick(self) -> bool:
        return self._quick_probes >= QUICK_PROBES

    def reconcile(self) -> None:
        context, log, now = self._context, self._metadata_log, self._context.now
        state, liveness = context.machine.state, context.liveness
        alive = [
            m for m in state.members.values() if state.is_up(m.id) and liveness.is_alive(m, now)
        ]
        stuck = sum(liveness.has_stuck_disk(member, now) for member in alive)
        is_needed = stuck and log.raft.is_settled and 2 * (len(alive) - stuck) > len(state.members)
        if not is_needed:
            self._probe, self._quick_probes = None, 0
        elif self._probe is None or now - self._probe[0] >= PROBE_S:
            was_quick = self._probe is not None and log.applied_index >= self._probe[1]
            self._quick_probes = self._quick_probes + 1 if was_quick else 0
            self._probe = now, log.raft.last_index + 1
            log.probe()
