"""Repairs of a batch that the log start lies in."""

from tests.scenarios.stage import Stage
from tests.scenarios.test_read_committed import delete_before
from tests.simulation.cluster import make_batch
from tests.simulation.history import require


def test_a_repair_keeps_the_rest_of_a_batch_that_is_deleted_in_part(seed):
    sim = Stage(seed)
    _, b, _ = sim.replicas()
    sim.answer(sim.send(sim.leader(), make_batch([b"deleted", b"kept"])))
    sim.commit_everywhere(b"next")
    delete_before(sim, 1)
    path = sim.log(b).segments[0].path
    sim.flip_bit(b, path, bytes(b.disk.read(path, 0, 1 << 20)).index(b"kept"))
    b.crash()
    sim.start(b)
    sim.run_until(lambda: sim.log(b) and not sim.log(b).damaged, "the repair")
    stored = bytes(b.disk.read(path, 0, 1 << 20))
    require(b"kept" in stored, "a repair loses no record")
