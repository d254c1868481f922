"""The faults of a verify run that destroy data.

No fault goes beyond what a topic promises to survive. So a disk is damaged only while every replica
is in sync, and never while another replica of that partition is still damaged.
"""

from collections.abc import Callable

from tinylog_raft.testing import damage
from tinylog_raft.testing.faults import kill_all, kill_one, pause
from tinylog_raft.testing.history import Fault
from tinylog_raft.testing.injection import Injection
from tinylog_raft.testing.network_faults import cut_from_peers, isolate
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for

LOST_BYTES_MAX = 1 << 17
_MEND_TIMEOUT_S = 1800.0  # Nodes scrub their logs at a megabyte a second.
_INTERRUPTIONS = [kill_one, kill_one, kill_all, pause, isolate, cut_from_peers]


def lose_tail(run: Injection) -> None:
    """Simulate a power cut on one node.

    Sometimes the others crash with it, and it is the first to return.
    """
    run.settle()
    node = run.victim()
    crashed = run.others(node) if run.rng.random() < 0.3 and not run.is_measured else []
    run.cluster.kill([node, *crashed])
    node.lose_power()
    lost = sum(
        damage.cut_tail(segment, int(LOST_BYTES_MAX ** run.rng.random()))
        for partition in _partitions_open_to_damage(run, node)
        for segment in node.segments(run.topic, partition)[-1:]
    )
    also = ", and the others are killed" if crashed else ""
    run.announce(Fault("lost tail", f"{node.name} loses {lost} bytes{also}"))
    node.start()
    if crashed:
        run.hold()
        run.cluster.start()
    run.settle()


def flip_bit(run: Injection) -> None:
    run.settle()
    node = run.victim()
    sizes = [
        (partition, segment, size)
        for partition in _partitions_open_to_damage(run, node)
        for segment in node.segments(run.topic, partition)
        if (size := segment.stat().st_size)
    ]
    if not sizes:
        return
    # Settle again, so that the other replicas hold every byte that was just measured.
    run.settle()
    partition, segment, size = run.rng.choice(sizes)
    position = run.rng.randrange(size)
    state = run.rng.choice(["running", "killed", "without power"])
    if state == "killed":
        node.kill()
    elif state == "without power":
        node.lose_power()
    if flip := damage.flip_bit(segment, position, run.rng.randrange(8)):
        run.flips.append((node, partition, flip))
        where = f"partition {partition}, byte {position} of {segment.name}"
        run.announce(Fault("flipped bit", f"{node.name} ({state}), {where}"))
    run.cluster.start()
    run.settle()


def replace(run: Injection) -> None:
    run.replacements.replace(_dispensable(run), run.rng, _interruption(run))


def wipe(run: Injection) -> None:
    run.replacements.wipe(_dispensable(run), run.rng, _interruption(run))


def _dispensable(run: Injection) -> Node:
    """Choose a node whose data the cluster can lose.

    If one node has a flipped bit, choose it, because losing another would be two faults at once.
    """

    def damaged() -> set[Node]:
        return {node for node, _, flip in run.flips if not flip.is_mended()}

    wait_for(lambda: len(damaged()) <= 1, "flipped bits to be mended", _MEND_TIMEOUT_S)
    found = damaged()
    run.settle()
    return found.pop() if found else run.victim()


def _interruption(run: Injection) -> Callable[[], None] | None:
    return None if run.is_measured else lambda: run.rng.choice(_INTERRUPTIONS)(run)


def _partitions_open_to_damage(run: Injection, node: Node) -> list[int]:
    # A node looks healthy until it has found a flipped bit, so only the file can tell.
    run.flips[:] = [entry for entry in run.flips if not entry[2].is_mended()]
    damaged = {partition for other, partition, _ in run.flips if other is not node}
    return [partition for partition in run.partitions if partition not in damaged]
