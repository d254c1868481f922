"""What the replication rules know of the node that they run on, and can ask of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tinylog_raft.metadata.liveness import Liveness
from tinylog_raft.metadata.machine import MetadataStateMachine
from tinylog_raft.metadata.requests import Requests
from tinylog_raft.metadata.state import NodeId
from tinylog_raft.replication.disk_times import DiskUse, Probe
from tinylog_raft.replication.loads import Loads
from tinylog_raft.replication.messages import Message
from tinylog_raft.replication.probation import Probation
from tinylog_raft.replication.sync_timer import SyncTimer


class ReplicationHost(Protocol):
    """Does the I/O that the replication rules ask for."""

    def send(self, to: NodeId, message: Message) -> None: ...
    def in_background(
        self, job: Callable[[], None], done: Callable[[OSError | None], None]
    ) -> None:
        """Run slow disk work elsewhere, then call `done` as a new input."""

    def after(self, delay_s: float, done: Callable[[float], None]) -> None:
        """Call `done` as a new input, with the time that passed. This is finer than a tick."""

    def clock_s(self) -> float:
        """A monotonic time. Unlike `Context.now`, it is exact, and includes the node's stalls."""

    def take_disk_use(self) -> DiskUse: ...
    def probe_disk(self, done: Callable[[Probe | None], None]) -> None:
        """Probe the disk elsewhere, then call `done` as a new input. None means that it failed."""


@dataclass(frozen=True, slots=True)
class NodeSettings:
    """The node's settings that bear on membership."""

    rack: str = ""
    external: str = ""
    rebuild_after_s: float = 600.0
    move_rate: int = 16 << 20  # It is in bytes a second.


@dataclass(slots=True)
class Context:
    """Holds the identity, metadata and clock that all the rules on one node share."""

    me: NodeId
    effects: ReplicationHost
    machine: MetadataStateMachine
    liveness: Liveness
    requests: Requests
    profile: NodeSettings = field(default_factory=NodeSettings)
    probation: Probation = field(default_factory=Probation)
    syncs: SyncTimer = field(default_factory=SyncTimer)
    loads: Loads = field(init=False)
    incarnation: int = 0
    now: float = 0.0  # It counts seconds of running, leaves out stalls, and never goes back.
    wall_ms: int = 0  # It is the date, for timestamps. It may be wrong, so no rule depends on it.
    stopping: bool = False
    is_cut_off: bool = False  # The cluster may have gone on without this node.

    def __post_init__(self) -> None:
        self.loads = Loads(self.effects, self.syncs, lambda: self.now)
