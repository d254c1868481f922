"""Changes to many partitions at once. The limits are lowered, so that 30 partitions are many."""

from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import patch

from tests.scenarios.group_stage import GroupStage
from tests.scenarios.stage import Stage, in_both_modes
from tests.simulation.checker import require
from tests.simulation.cluster import TOPIC
from tests.simulation.group_requests import GroupRequest
from tinylog_raft.metadata.commands import CreateTopic, DeleteTopic
from tinylog_raft.metadata.settings import Settings
from tinylog_raft.protocol.codes import Code
from tinylog_raft.replication.backlog import Backlog
from tinylog_raft.replication.messages import ReplicaFetchResponse

PARTITIONS = 30
LAST = PARTITIONS - 1
FEW = 2


@contextmanager
def many_partitions(seed, commit="isr", **settings):
    with (
        patch("tinylog_raft.replication.backlog.PARTITIONS_PER_STEP", FEW),
        patch("tinylog_raft.replication.sweep.PARTITIONS_PER_BEAT", FEW),
        patch("tinylog_raft.replication.fetch_session.REPLY_PARTITIONS", FEW),
    ):
        yield Stage(seed, nodes=3, partitions=PARTITIONS, commit=commit, **settings)


def most_in_one_step(sim, count, is_over):
    """Run until `is_over`, and return the largest change of `count()` in one step."""
    counts = [count()]
    sim.run_until(lambda: counts.append(count()) or is_over(), "the change to end")
    return max(abs(after - before) for before, after in pairwise(counts))


def test_logs_are_created_a_few_in_each_step(seed):
    with many_partitions(seed) as sim:
        node = sim.nodes[0]
        sim.submit(node, CreateTopic("other", b"o" * 16, Settings(partitions=PARTITIONS)))
        logs = node.store.logs
        most = most_in_one_step(sim, logs.__len__, lambda: len(logs) == 2 * PARTITIONS)
        require(most <= FEW, "a step does a bounded amount of work", most)


def test_a_deleted_topic_is_out_of_use_at_once_and_removed_a_few_logs_in_each_step(seed):
    with many_partitions(seed) as sim:
        node = sim.nodes[0]
        sim.submit(node, DeleteTopic(TOPIC, bytes(16)))
        sim.run_until(lambda: TOPIC not in node.core.state.topics, "the deletion")
        replicas, store = node.core.replicas, node.store
        require(not (replicas.leaders or replicas.followers), "only a new role may wait")
        require(not store.logs, "nothing works on the logs of a deleted topic")
        require(store.partition_ids, "a step does a bounded amount of work")
        sim.run_until(lambda: not node.disk.names("/data/logs"), "the removal of every log")


@in_both_modes
def test_a_partition_in_use_gets_its_new_leader_first(seed, commit):
    with many_partitions(seed, commit) as sim:
        sim.write(b"in use", LAST)
        old, new, _ = sim.replicas(LAST)
        led = len(new.core.replicas.leaders)
        old.crash()
        sim.run_until(lambda: len(new.core.replicas.leaders) > led, "a failover")
        require(sim.leadership(new, LAST), "partitions in use come first")
        sim.run_until(lambda: not new.core.replicas.backlog, "every new role")
        sim.settle()


def test_idle_leaders_take_turns_to_drop_a_dead_follower_and_a_write_does_not_wait(seed):
    with many_partitions(seed) as sim:
        leader, follower, _ = sim.replicas(LAST)
        sim.move_controller(leader)
        own = [index for index in range(PARTITIONS) if sim.leader(index) is leader]

        def waiting():
            return [index for index in own if follower.id in sim.partition(index).isr]

        sim.run(1)
        write = sim.send(leader, b"awaited", LAST)
        follower.crash()
        sim.run_until(lambda: len(waiting()) < len(own), "a smaller ISR")
        require(LAST not in waiting(), "partitions in use come first")
        require(waiting(), "a step does a bounded amount of work")
        require(sim.answer(write).error is None, "the write is acknowledged")
        sim.run_until(lambda: not waiting(), "every leader to drop it")


def test_a_follower_gets_records_for_a_few_partitions_in_each_response(seed):
    with many_partitions(seed) as sim:
        sizes = []

        def note(response):
            sizes.append(sum(bool(data.batches) for data in response.partitions))

        sim.network.block(None, None, ReplicaFetchResponse, note)
        writes = [sim.send(sim.leader(index), b"x", index) for index in range(PARTITIONS)]
        require(all(sim.answer(write).error is None for write in writes), "all are acknowledged")
        require(max(sizes) <= FEW, "a step does a bounded amount of work", sizes)


def test_groups_are_not_listed_while_their_coordinator_waits_for_its_role(seed):
    """An empty answer would pass for complete, and a backup would leave their offsets out."""
    sim = GroupStage(seed)
    old, new, _ = sim.replicas()
    sim.commit_offset()
    with (
        patch("tinylog_raft.replication.backlog.PARTITIONS_PER_STEP", 0),
        patch.object(Backlog, "add", autospec=True) as held,  # Its steps would stop the clock.
    ):
        old.crash()
        partition_id = sim.partition().id
        sim.run_until(lambda: new.core.state.partitions[partition_id].leader == new.id)
        listing = sim.begin(GroupRequest("list_here"), new)
    for call in held.call_args_list:
        Backlog.add(*call.args)
    is_refused = sim.finish(listing).code is Code.COORDINATOR_LOAD_IN_PROGRESS
    require(is_refused, "an incomplete list is refused", listing.result)
    sim.run(1.0)
    assert sim.succeed(GroupRequest("list_here"), new).result
