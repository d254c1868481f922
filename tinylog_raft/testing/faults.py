"""The faults of a verify run that strike a node's process, its disk or its date."""

import time
from contextlib import suppress

from tinylog_raft.client.admin import AdminClient
from tinylog_raft.errors import TinylogError, UnavailableError, UnknownOutcomeError
from tinylog_raft.testing.history import Fault
from tinylog_raft.testing.injection import LOOKUP_TIMEOUT_S, Injection, names
from tinylog_raft.testing.launcher import Control
from tinylog_raft.testing.node import Node
from tinylog_raft.testing.waiting import wait_for

DISK_DELAY_MS = 50
DATE_STEP_DAYS = 30


def kill_one(run: Injection) -> None:
    _kill(run, "kill", [run.victim()])


def kill_several(run: Injection) -> None:
    first = run.victim()
    others = run.others(first)
    more = run.rng.randint(1, max(len(others) - 1, 1))
    _kill(run, "kill several", [first, *run.rng.sample(others, more)])


def kill_all(run: Injection) -> None:
    _kill(run, "kill all", run.cluster.nodes)


def terminate(run: Injection) -> None:
    node = run.victim()
    # A node has no signal handler until it has started.
    wait_for(node.admin.status, f"{node} to start")
    run.announce(Fault("terminate", node.name))
    if exit_code := node.stop():
        raise TinylogError(f"{node} exited with {exit_code} on SIGTERM")
    run.hold()
    node.start()


def pause(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("pause", node.name))
    node.pause()
    run.hold()
    node.resume()


def hang_syncs(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("hung syncs", node.name))
    with node.faulty(Control.SYNCS_HANG, 1):
        _cause_a_sync(run, node)
        run.hold()


def slow_disk(run: Injection) -> None:
    node = run.victim()
    run.announce(Fault("slow disk", f"{node.name}, {DISK_DELAY_MS} ms for each write and sync"))
    with node.faulty(Control.DISK_DELAY_MS, DISK_DELAY_MS):
        run.hold()


def step_date(run: Injection) -> None:
    """Step the date past the topic's retention. Undoing that is a step backwards."""
    node = run.victim()
    run.announce(Fault("stepped date", f"{node.name}, {DATE_STEP_DAYS} days ahead and back"))
    with node.faulty(Control.DATE_STEP_S, DATE_STEP_DAYS * 86_400):
        run.hold()


def _kill(run: Injection, kind: str, nodes: list[Node]) -> None:
    run.announce(Fault(kind, names(nodes)))
    run.cluster.kill(nodes)
    run.hold()
    for node in run.rng.sample(nodes, len(nodes)):
        node.start()
        time.sleep(run.rng.uniform(0, 0.5))


def _cause_a_sync(run: Injection, victim: Node) -> None:
    """Make every node sync the metadata log, because the topic itself may not sync.

    This changes a setting that has no effect on the topic, and does not need the answer.
    """
    admin = AdminClient([victim.listen], LOOKUP_TIMEOUT_S, victim.admin.credentials)
    with suppress(UnavailableError, UnknownOutcomeError):
        admin.alter_topic(run.topic, {"tombstone_retention": f"{run.rng.randint(1, 10**6)}s"})
