"""The decisions of the Raft leader: which nodes are down, and who wins a comparison of logs.

The state machine checks every decision again when it applies it, so a stale controller does no
harm.
"""

from collections.abc import Iterator

from tinylog_raft.metadata.commands import Command, MarkDown, MarkUp
from tinylog_raft.metadata.elections import Elections
from tinylog_raft.metadata.liveness import Liveness
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.state import NodeState

_REPEAT_S = 0.5


class Controller:
    """Proposes commands that mark nodes up or down, and that appoint partition leaders."""

    def __init__(self, machine: MetadataStateMachine, liveness: Liveness) -> None:
        self._machine = machine
        self._liveness = liveness
        self.elections = Elections(machine, liveness.slow)
        self._proposed_at: dict[Command, float] = {}

    def decide(self, now: float, other_disks_are_quick: bool = False) -> list[Command]:
        """Return the commands to propose now, leaving out any that were proposed lately."""
        if self._proposed_at:
            recent = self._proposed_at.items()
            self._proposed_at = {command: at for command, at in recent if now - at < _REPEAT_S}
        wanted = [*self._mark_members(now, other_disks_are_quick), *self.elections.decide(now)]
        fresh = [command for command in wanted if command not in self._proposed_at]
        self._proposed_at.update(dict.fromkeys(fresh, now))
        return fresh

    def _mark_members(self, now: float, other_disks_are_quick: bool) -> Iterator[Command]:
        liveness = self._liveness
        for member in self._machine.state.members.values():
            is_fit = liveness.is_alive(member, now) and not liveness.is_cut_off(member, now)
            if liveness.has_stuck_disk(member, now):
                is_fit &= member.state is not NodeState.DOWN and not other_disks_are_quick
            if is_fit:
                if member.state is NodeState.DOWN and member.incarnation and not member.lost:
                    yield MarkUp(member.id, member.incarnation)
            elif member.state not in (NodeState.DOWN, NodeState.STOPPED):
                yield MarkDown(member.id, member.incarnation)
