"""What the status says about reassignments."""

from tests.scenarios.test_moves import begin
from tests.scenarios.test_reassignments import reassign
from tests.simulation.cluster import TOPIC
from tinylog_raft.broker.status import status
from tinylog_raft.metadata.commands import Leave


def test_a_waiting_reassignment_is_explained_and_unsettles_unless_it_can_never_begin():
    sim, a, b, _, d = begin(0)

    def shown():
        report = status(a.core)
        return report["settled"], report["warnings"]

    sim.stop(d)
    sim.run_until(lambda: shown() == (True, []), "a settled cluster")
    reassign(sim, a, b, d)
    sim.run(2)
    assert shown() == (False, [f"{TOPIC}-0: a reassignment waits for node {d.id}"])
    sim.command(Leave(d.id, False))
    sim.run_until(lambda: shown()[0], "the removal")
    [warning] = shown()[1]
    assert f"names node {d.id}, which is leaving or has left; cancel" in warning
