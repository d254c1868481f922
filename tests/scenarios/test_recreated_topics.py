"""A topic that is deleted, and created again under the same name."""

from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC
from tinylog_raft.metadata import commands


@in_both_modes
def test_a_recreated_topic_goes_on_from_the_deleted_epochs(seed, commit):
    """A client that remembers the old epoch would ignore a leader with a lower one."""
    sim = Stage(seed, commit=commit)
    sim.fail_over(to=sim.replicas()[1])
    node, old = sim.leader(), sim.partition()
    topic = node.core.state.topic(TOPIC)
    sim.command(commands.DeleteKeepingEpoch(TOPIC, topic.uuid))
    sim.command(commands.CreateTopic(TOPIC, b"n" * 16, topic.settings))
    sim.partition_ids = sim.checker.state.topic(TOPIC).partition_ids
    new = sim.partition()
    assert new.id != old.id
    require(new.epoch > old.epoch, "the epochs under one name never fall", new)
    sim.run_until(sim.is_healthy, "the new topic")
    assert sim.commit(b"first") == 0
    sim.fail_over(to=sim.replicas()[1])
    sim.ends_with(b"first")
