"""Comparing this node's disk with those of its peers."""

import logging
import math
from collections import deque

from tinylog_raft.core.metadata_log import MetadataLog
from tinylog_raft.metadata.liveness import DiskReport
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.context import Context
from tinylog_raft.replication.disk_times import DiskUse, Probe

logger = logging.getLogger(__name__)

# A probe's cost is its sync plus this many of its write, because a write blocks the event loop.
WRITE_WEIGHT = 20
SLOW_S = 0.2  # A disk is not slow unless its probes cost more than this.
# They must also cost this many times the peers'. A node has at most about ten syncs running, so
# they cannot explain that.
RATIO = 10
PROBES = 3  # This many in a row are compared.
SLOW_FOR_S = 2.0
DOUBT_S = 6.0  # The nodes probe for this long after a slow write or sync.
WAKES = 4  # A thread that is short of CPU may wait for one this often in a write or a sync.
# Any disk is allowed the time to write its data at this rate, in bytes a second.
LEAST_RATE = 20 << 20
BACKLOG_MAX_S = 30.0  # The kernel keeps no data unwritten for longer.
# A slow disk must be quick for the first of these. Each relapse doubles that, up to the second.
RECOVERY_S = (5.0, 160.0)
FORGOTTEN_AFTER_S = 600.0
SETBACK_S = 1.0  # A slow probe undoes this much of a recovery.
# A disk is reported as full once replicas have lacked space for this long. Each partition would
# otherwise find that out by itself, and a transaction would wait for them one after another.
FULL_AFTER_S = 1.0
FULL_FOR_S = 3.0  # The report outlasts the lack by this long, because a small write may still fit.


class DiskCheck:
    """Decides whether this node's disk is slow or full, and whether its peers' disks are quick.

    The times of real writes cannot be compared, since nodes have different loads, and an idle node
    has none. So a slow write or sync only raises a doubt. While any node has one, every node probes
    its disk at each heartbeat, and reports the cost.

    A disk is slow only if a majority of the members have far quicker ones. Replacing a node would
    not help otherwise, as when the disks are one device.
    """

    def __init__(self, context: Context, metadata_log: MetadataLog) -> None:
        self._context = context
        self._raft = metadata_log.raft
        self._now = context.effects.clock_s()  # It includes stalls, since slow writes cause them.
        self._doubt_until = -math.inf
        self._backlog_s = 0.0  # The time that the data written so far may still take.
        self._probe_began_at: float | None = None
        self._probe_ended_at = 0.0
        self._costs: deque[float] = deque(maxlen=PROBES)
        # These are the latest probes in a row that were slow, and that the backlog does not excuse.
        self._slow_costs: deque[float] = deque(maxlen=PROBES)
        self._slow_since = 0.0
        self._recovery_s = 0.0
        self._recovery_left_s = 0.0  # The disk is slow for as long as this is positive.
        self._recovered_at = -math.inf
        self._stuck_since: dict[NodeId, float] = {}  # When each began to report a stuck disk.
        self._had_space_at = context.now
        self._full_until = -math.inf

    @property
    def others_are_quick(self) -> bool:
        """Whether replacing a node whose disk is stuck would help.

        The longer that disk is stuck, the slower the others may be.
        """
        now = self._context.now
        stuck_s = now - max(self._stuck_since.values(), default=now)
        return self._majority_cost_s() < max(2 * SLOW_S, stuck_s / RATIO)

    @property
    def _is_slow(self) -> bool:
        return self._recovery_left_s > 0

    def reconcile(self, lacks_space: bool) -> None:
        context = self._context
        liveness, members = context.liveness, context.machine.state.members
        self._note_use(context.effects.take_disk_use())
        stuck = (node for node in members if liveness.has_stuck_disk(members[node], context.now))
        self._stuck_since = {node: self._stuck_since.get(node, context.now) for node in stuck}
        has_doubt = self._is_slow or (len(members) > 2 and self._now < self._doubt_until)
        peers = (member for member in members.values() if member.id != context.me)
        if has_doubt or any(liveness.disk(peer, context.now).has_doubt for peer in peers):
            if self._probe_began_at is None:
                self._probe_began_at = self._now
                context.effects.probe_disk(self._on_probed)
        else:
            self._costs.clear()
            self._slow_costs.clear()
        report = DiskReport(has_doubt, self._is_slow, self._worst_s(), self._is_full(lacks_space))
        liveness.reported_disk(context.me, report)
        if context.me in liveness.slow and self._raft.is_leader:  # An unsteady node does so too.
            self._raft.transfer_leadership(context.now, members.keys() - liveness.slow)

    def _is_full(self, lacks_space: bool) -> bool:
        now = self._context.now
        if not lacks_space:
            self._had_space_at = now
        elif now - self._had_space_at >= FULL_AFTER_S:
            self._full_until = now + FULL_FOR_S
        return now < self._full_until

    def _note_use(self, use: DiskUse) -> None:
        context = self._context
        last, self._now = self._now, context.effects.clock_s()
        backlog_s = self._backlog_s + use.written_bytes / LEAST_RATE - (self._now - last)
        self._backlog_s = min(max(backlog_s, 0.0), BACKLOG_MAX_S)
        sync_s = max(use.longest_sync_s, context.syncs.longest_s(context.now))
        is_late = _cost_s(use.longest_write_s, sync_s, self._backlog_s) > SLOW_S
        if is_late or context.syncs.is_stuck(context.now):
            self._doubt_until = self._now + DOUBT_S

    def _worst_s(self) -> float | None:
        """The worst of the latest probes. Unfinished work counts too, since it may never end."""
        if len(self._costs) < PROBES:
            return None
        probing_s = 0.0 if self._probe_began_at is None else self._now - self._probe_began_at
        return max(*self._costs, probing_s, self._context.syncs.longest_s(self._context.now))

    def _majority_cost_s(self, without: NodeId | None = None) -> float:
        """The cost that the disks of a majority of the members are known to stay within."""
        context, liveness = self._context, self._context.liveness
        members = context.machine.state.members
        costs = sorted(
            cost_s
            for member in members.values()
            if member.id != without
            and liveness.is_alive(member, context.now)
            and (cost_s := liveness.disk(member, context.now).cost_s) is not None
        )
        return costs[len(members) // 2] if 2 * len(costs) > len(members) else math.inf

    def _on_probed(self, probe: Probe | None) -> None:
        since_last_s = self._now - self._probe_ended_at
        began_at, self._probe_began_at = self._probe_began_at or 0.0, None
        self._probe_ended_at = self._now
        if probe is None:
            self._costs.clear()
            self._slow_costs.clear()
            return
        cpu_wait_s = WAKES * probe.wake_s
        cost_s = _cost_s(probe.write_s, probe.sync_s, cpu_wait_s)
        self._costs.append(cost_s)
        unexcused_s = _cost_s(probe.write_s, probe.sync_s, cpu_wait_s + self._backlog_s)
        if unexcused_s > SLOW_S:
            self._slow_since = self._slow_since if self._slow_costs else began_at
            self._slow_costs.append(unexcused_s)
        else:
            self._slow_costs.clear()
        if self._is_slow:
            self._recover(cost_s, since_last_s)
        elif self._is_far_slower():
            self._become_slow(probe)

    def _is_far_slower(self) -> bool:
        has_lasted = len(self._slow_costs) == PROBES and self._now - self._slow_since >= SLOW_FOR_S
        others_s = self._majority_cost_s(without=self._context.me)
        return has_lasted and min(self._slow_costs) > RATIO * others_s

    def _become_slow(self, probe: Probe) -> None:
        is_relapse = self._now - self._recovered_at < FORGOTTEN_AFTER_S
        self._recovery_s = min(2 * self._recovery_s, RECOVERY_S[1]) if is_relapse else RECOVERY_S[0]
        self._recovery_left_s = self._recovery_s
        logger.warning(
            "the disk is far slower than the other nodes' (%.0f ms for a small write, %.0f ms for "
            "a sync), so this node gives up leading",
            1000 * probe.write_s,
            1000 * probe.sync_s,
        )

    def _recover(self, cost_s: float, since_last_s: float) -> None:
        """A probe must be well within the limits, so that a disk near them does not flap."""
        others_s = self._majority_cost_s(without=self._context.me)
        if cost_s < SLOW_S / 2 or cost_s < 2 * others_s < math.inf:
            self._recovery_left_s -= min(since_last_s, SETBACK_S)
        else:
            self._recovery_left_s = min(self._recovery_left_s + SETBACK_S, self._recovery_s)
        if not self._is_slow:
            self._recovered_at = self._now
            logger.info("the disk is no longer far slower than the other nodes'")


def _cost_s(write_s: float, sync_s: float, excused_s: float) -> float:
    return WRITE_WEIGHT * max(write_s - excused_s, 0.0) + max(sync_s - excused_s, 0.0)
